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


def command_line() -> typer.Typer:
    return typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


app = command_line()
BundleOption = Annotated[Path | None, typer.Option(help="Default: $KCVQG_BUNDLE, else the data folder.")]


@app.callback()
def main() -> None:
    """Look at a photo and ask a question about it, offline."""
    warnings.filterwarnings("ignore", module="PIL")  # a photo is either read or refused with one line


@app.command()
def ask(
    photo: Annotated[Path, typer.Argument(help="The image file.")],
    topic: Annotated[str, typer.Option(help="What to ask about, such as 'history'.")],
    type: Annotated[str | None, typer.Option(help="The question's first word.")] = None,
    answer: Annotated[str | None, typer.Option(help="The answer that the question should have.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every field as JSON.")] = False,
    bundle: BundleOption = None,
    knowledge: Annotated[Knowledge, typer.Option(help="What the LLM's facts are about.")] = "objects",
    llm: Annotated[Path | None, typer.Option(help="A GGUF file to use in place of the bundle's LLM.")] = None,
    device: Annotated[Device, typer.Option(help="auto takes the best one that works.")] = "auto",
    threads: Annotated[int | None, typer.Option(help="Default: the cores this process may use.")] = None,
) -> None:
    """Ask a question about PHOTO."""
    with exit_on_error():
        generator = QuestionGenerator.load(
            bundle, device=device, knowledge=knowledge, llm=llm or True, threads=threads
        )
        question = generator.ask(photo, topic, type=type, answer=answer)
    typer.echo(
        json.dumps(asdict(question) | {"attention": question.attention.tolist()})
        if as_json
        else question.text
    )


@app.command()
def engines(bundle: BundleOption = None) -> None:
    """Build and check the TensorRT engines for this GPU now, so that no later start has to."""
    with exit_on_error():
        QuestionGenerator.load(bundle, device="tensorrt")
    typer.echo(cache_folder())
