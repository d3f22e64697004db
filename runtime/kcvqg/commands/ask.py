"""`kcvqg ask` and `kcvqg parse`."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from kcvqg.commands.loader import Loader, with_loader
from kcvqg.commands.options import BundleOption, DeviceOption, JsonOption, Photo, ThreadsOption
from kcvqg.errors import exit_on_error
from kcvqg.generator import QuestionGenerator
from kcvqg.records import json_fields
from kcvqg.variety import MAX_COUNT


@with_loader
def ask(
    loader: Loader,
    photo: Photo,
    topic: Annotated[str | None, typer.Option(help="What to ask about, such as 'history'.")] = None,
    type: Annotated[str | None, typer.Option(help="The question's first word.")] = None,
    answer: Annotated[str | None, typer.Option(help="The answer that the question should have.")] = None,
    count: Annotated[int, typer.Option(min=1, max=MAX_COUNT, help="Different questions, one a line.")] = 1,
    triplet: Annotated[
        tuple[str, str, str] | None,
        typer.Option(
            metavar="HEAD RELATION TAIL", help="In place of --topic: ask for the end that is [MASK]."
        ),
    ] = None,
    as_json: JsonOption = False,
    explain: Annotated[
        Path | None,
        typer.Option(metavar="OUT.png", help="Draw the attention, the objects and the scored facts."),
    ] = None,
) -> None:
    """Ask a question about PHOTO."""
    if (topic is None) == (triplet is None):
        raise typer.BadParameter("give either --topic or --triplet")
    if triplet and (type or answer or count > 1):
        raise typer.BadParameter("--triplet goes with neither --type, --answer nor --count")
    with exit_on_error():
        if explain:
            from kcvqg.explain import check_destination, write_explanation

            check_destination(explain, photo)
        if triplet:
            questions = [replace(loader, knowledge="none").load().ask_for(photo, triplet)]
        else:
            questions = loader.load().suggest(photo, topic or "", count, type=type, answer=answer)
        if explain:
            request = f"Triplet: {' | '.join(triplet)}" if triplet else f"Topic: {topic}"
            write_explanation(explain, photo, request, questions)
    for question in questions:
        typer.echo(json.dumps(json_fields(question)) if as_json else question.text)


def parse(
    photo: Photo,
    question: Annotated[str, typer.Argument(help="Such as 'What is the tray used for?'.")],
    as_json: JsonOption = False,
    bundle: BundleOption = None,
    device: DeviceOption = "auto",
    threads: ThreadsOption = None,
) -> None:
    """Print the head, relation and tail that QUESTION asks about, with tabs between them."""
    with exit_on_error():
        generator = QuestionGenerator.load(bundle, device=device, knowledge="none", threads=threads)
        triplet = generator.parse(photo, question)
    typer.echo(json.dumps(triplet._asdict()) if as_json else "\t".join(triplet))
