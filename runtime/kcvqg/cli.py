"""The `kcvqg` command."""

import json
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from kcvqg.devices import Device
from kcvqg.errors import exit_on_error
from kcvqg.gpu.engine_cache import cache_folder
from kcvqg.pipeline import QuestionGenerator
from kcvqg.records import Knowledge
from kcvqg.variety import MAX_COUNT


def command_line() -> typer.Typer:
    return typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


app = command_line()
BundleOption = Annotated[Path | None, typer.Option(help="Default: $KCVQG_BUNDLE, else the data folder.")]
Photo = Annotated[Path, typer.Argument(help="The image file.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print every field as JSON.")]
DeviceOption = Annotated[Device, typer.Option(help="auto takes the best one that works.")]
ThreadsOption = Annotated[int | None, typer.Option(help="Default: the cores this process may use.")]


@app.callback()
def main() -> None:
    """Look at a photo and ask a question about it, offline."""
    warnings.filterwarnings("ignore", module="PIL")  # a photo is either read or refused with one line


@app.command()
def ask(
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
    bundle: BundleOption = None,
    knowledge: Annotated[Knowledge, typer.Option(help="What the LLM's facts are about.")] = "objects",
    facts: Annotated[Path | None, typer.Option(help="A CSV file of your own facts.")] = None,
    llm: Annotated[Path | None, typer.Option(help="A GGUF file to use in place of the bundle's LLM.")] = None,
    no_llm: Annotated[bool, typer.Option("--no-llm", help="Use no facts but those of --facts.")] = False,
    allow_personal: Annotated[
        bool, typer.Option("--allow-personal", help="Allow questions on a pictured person's traits.")
    ] = False,
    device: DeviceOption = "auto",
    threads: ThreadsOption = None,
) -> None:
    """Ask a question about PHOTO."""
    if (topic is None) == (triplet is None):
        raise typer.BadParameter("give either --topic or --triplet")
    if triplet and (type or answer or count > 1):
        raise typer.BadParameter("--triplet goes with neither --type, --answer nor --count")
    if llm and no_llm:
        raise typer.BadParameter("--llm and --no-llm exclude each other")
    with exit_on_error():
        generator = QuestionGenerator.load(
            bundle,
            device=device,
            knowledge="none" if triplet else knowledge,
            facts=facts,
            llm=llm or not no_llm,
            threads=threads,
            allow_personal=allow_personal,
        )
        if triplet:
            questions = [generator.ask_for(photo, triplet)]
        else:
            questions = generator.suggest(photo, topic or "", count, type=type, answer=answer)
    for question in questions:
        fields = asdict(question) | {"attention": question.attention.tolist()}
        typer.echo(json.dumps(fields) if as_json else question.text)


@app.command()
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


@app.command()
def engines(bundle: BundleOption = None) -> None:
    """Build and check the TensorRT engines for this GPU now, so that no later start has to."""
    with exit_on_error():
        QuestionGenerator.load(bundle, device="tensorrt")
    typer.echo(cache_folder())
