"""Results by table and row, as text or as JSON."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, TypeAlias

from rich.console import Console
from rich.table import Table

if TYPE_CHECKING:  # the speed benchmarks run without the `train` extra
    from kcvqg_train.metrics import Estimate

Cell: TypeAlias = "Estimate | float | int"
Rows = dict[str, dict[str, Cell]]


def table(
    title: str, columns: Iterable[str], rows: Iterable[Iterable["Cell | str | None"]], digits: int = 1
) -> Table:
    made = Table(*columns, title=title)
    for row in rows:
        cells = ("" if cell is None else cell for cell in row)
        made.add_row(*(str(cell) if isinstance(cell, str | int) else f"{cell:.{digits}f}" for cell in cells))
    return made


def show(tables: Mapping[str, Rows], method: Mapping[str, object], *, as_json: bool, digits: int = 1) -> None:
    if as_json:
        print(json.dumps({**method, **tables}, default=asdict))
        return
    console = Console(width=200)
    for title, rows in tables.items():
        columns = list(dict.fromkeys(column for row in rows.values() for column in row))
        lines = ((name, *map(row.get, columns)) for name, row in rows.items())
        console.print(table(title, ("", *columns), lines, digits))
    console.print("; ".join(f"{key}: {value}" for key, value in method.items()), markup=False)
