"""The `kcvqg-export` command."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from kcvqg.bundle import Target, bundle_path
from kcvqg.commands.options import command_line
from kcvqg.errors import KcvqgError, exit_on_error
from kcvqg.ort_engine import import_onnxruntime
from kcvqg_export import SHIPPED_WEIGHTS

app = command_line()


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Around the imports of a command that is installed even where its dependencies are not."""
    import_onnxruntime()  # before any library imports it with its telemetry on
    try:
        yield
    except ModuleNotFoundError as error:
        raise KcvqgError(f"{error.name} is not installed: install kcvqg with its `{extra}` extra") from error


@app.command()
def export(
    out: Annotated[Path | None, typer.Option(help="Default: $KCVQG_BUNDLE, else the data folder.")] = None,
    target: Annotated[Target, typer.Option(help="cpu writes int8 graphs, gpu fp16 ones.")] = "cpu",
    weights: Annotated[
        Path | None, typer.Option(help="A file from kcvqg-train. Default: the package's.")
    ] = None,
) -> None:
    """Download the base models and write a bundle: the one folder that a device needs."""
    with exit_on_error():
        with needs_extra("export"):
            from kcvqg.progress import console
            from kcvqg_export.model import Kcvqg
            from kcvqg_export.staging import staged
            from kcvqg_export.writer import vocabulary, write_bundle

        folder = bundle_path(out)
        with staged(folder) as stage:
            console.print("Loading the base models. The first time, this downloads 2.4 GB.")
            write_bundle(Kcvqg.load(weights or SHIPPED_WEIGHTS), stage, target, vocabulary())
    print(folder)
