"""Results by table and row, as text or as JSON."""

import json
from collections.abc import Mapping
from dataclasses import asdict

from rich.console import Console
from rich.table import Table

from kcvqg_train.metrics import Estimate

Cell = Estimate | float | int
Rows = dict[str, dict[str, Cell]]


def show(tables: Mapping[str, Rows], method: Mapping[str, object], *, as_json: bool, digits: int = 1) -> None:
    if as_json:
        print(json.dumps({**method, **tables}, default=asdict))
        return
    console = Console(width=200)
    for title, rows in tables.items():
        columns = list(dict.fromkeys(column for row in rows.values() for column in row))
        table = Table("", *columns, title=title)
        for name, row in rows.items():
            cells = (row.get(column, "") for column in columns)
            table.add_row(name, *(str(c) if isinstance(c, str | int) else f"{c:.{digits}f}" for c in cells))
        console.print(table)
    console.print("; ".join(f"{key}: {value}" for key, value in method.items()), markup=False)
