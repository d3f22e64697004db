"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

from kcvqg.devices import Device
from kcvqg.generator import MAX_THREADS
from kcvqg.records import Knowledge

BundleOption = Annotated[Path | None, typer.Option(help="Default: $KCVQG_BUNDLE, else the data folder.")]
Photo = Annotated[Path, typer.Argument(help="The image file.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print every field as JSON.")]
DeviceOption = Annotated[Device, typer.Option(help="auto takes the best one that works.")]
ThreadsOption = Annotated[
    int | None, typer.Option(min=1, max=MAX_THREADS, help="Default: the cores this process may use.")
]
KnowledgeOption = Annotated[Knowledge, typer.Option(help="What the LLM's facts are about.")]
FactsOption = Annotated[Path | None, typer.Option(help="A CSV file of your own facts.")]
LlmOption = Annotated[Path | None, typer.Option(help="A GGUF file to use in place of the bundle's LLM.")]
NoLlmOption = Annotated[bool, typer.Option("--no-llm", help="Use no facts but those of --facts.")]
PersonalOption = Annotated[
    bool, typer.Option("--allow-personal", help="Allow questions on a pictured person's traits.")
]


def command_line() -> typer.Typer:
    return typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


def chosen_llm(llm: Path | None, no_llm: bool) -> Path | bool:
    """`load`'s `llm` argument."""
    if llm and no_llm:
        raise typer.BadParameter("--llm and --no-llm exclude each other")
    return llm or not no_llm
