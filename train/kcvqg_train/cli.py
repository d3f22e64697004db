"""The `kcvqg-train` command."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from kcvqg.commands.options import command_line
from kcvqg.errors import KcvqgError, exit_on_error
from kcvqg_export import SHIPPED_WEIGHTS
from kcvqg_export.cli import needs_extra
from kcvqg_train.data import Label, Row, TextRow, read_records, written_examples

app = command_line()


@app.command()
def train(
    data: Annotated[
        Path, typer.Argument(help="JSON Lines: image, question, and optionally topic, answer, facts.")
    ],
    out: Annotated[Path, typer.Option(help="The weights file to write, for kcvqg-export --weights.")],
    val: Annotated[Path | None, typer.Option(help="Rows to report the loss on.")] = None,
    labels: Annotated[Path | None, typer.Option(help="JSON Lines: image, captions, objects.")] = None,
    text_only: Annotated[Path | None, typer.Option(help="Rows with `objects` in place of an image.")] = None,
    init: Annotated[Path | None, typer.Option(help="Weights to go on from. Default: the package's.")] = None,
    scratch: Annotated[
        Literal["siglip", "clip"] | None, typer.Option(help="Train all anew, on this vision model.")
    ] = None,
    epochs: Annotated[int, typer.Option(min=1)] = 2,
    seed: Annotated[int, typer.Option(min=0, max=2**32)] = 0,
    work: Annotated[Path | None, typer.Option(help="Caches and checkpoints. Default: OUT.work.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace OUT if it exists.")] = False,
) -> None:
    """Train weights on DATA. After an interruption, the same command resumes."""
    with exit_on_error():
        if init and scratch:
            raise KcvqgError("--init and --scratch exclude each other: give one")
        if out.is_dir() or (out.exists() and not overwrite):
            raise KcvqgError(f"{out} exists: choose another --out or, for a file, add --overwrite")
        rows = read_records(data, Row)
        validation = read_records(val, Row) if val else []
        captions = read_records(labels, Label) if labels else []
        unseen = read_records(text_only, TextRow) if text_only else []
        with needs_extra("train"):
            from kcvqg_export.recipe import VISION, Recipe, pinned
            from kcvqg_export.writer import vocabulary
            from kcvqg_train import run
            from kcvqg_train.work import Work

        out.parent.mkdir(parents=True, exist_ok=True)
        start = Recipe(vision=pinned(VISION[scratch])) if scratch else (init or SHIPPED_WEIGHTS).resolve()
        material = run.Data(rows, validation, captions, written_examples(), vocabulary(), unseen)
        run.train(
            material, start, out, Work(work or out.with_name(f"{out.name}.work")), epochs=epochs, seed=seed
        )
    print(out)
