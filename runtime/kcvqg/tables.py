"""CSV files as people and spreadsheets save them."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

from kcvqg.errors import KcvqgError

if TYPE_CHECKING:
    from _csv import Reader

DELIMITERS = ",;\t"
HEADER_ROWS = 20  # the header is among this many first rows
HEADER_LINES = 10 * HEADER_ROWS  # a cell may hold line breaks
_UNDECODED = re.compile("[\udc80-\udcff]")
# Where the locale has another delimiter, a spreadsheet also starts a cell after that one.
_CELL_START, _FORMULA = r"(?<![^,;])", r"""(?=['"]*[-=+@])"""
_TO_ESCAPE, _ESCAPE = re.compile(_CELL_START + _FORMULA), re.compile(f"{_CELL_START}'{_FORMULA}")


def escaped(cell: str) -> str:
    """With an apostrophe before whatever a spreadsheet would take for a formula."""
    return _TO_ESCAPE.sub("'", cell)


def unescaped(cell: str) -> str:
    return _ESCAPE.sub("", cell) if "'" in cell else cell


def text_lines(path: Path, what: str) -> Iterator[str]:
    try:
        with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
            for number, line in enumerate(file, 1):
                if not line.isascii() and _UNDECODED.search(line):
                    raise KcvqgError(
                        f"{path}, line {number}: it is not UTF-8 text: "
                        'save it as UTF-8, which a spreadsheet calls "CSV UTF-8"'
                    )
                yield line
    except OSError as error:
        raise KcvqgError(f"cannot read the {what} {path}: {error.strerror}") from error


class Table:
    """Has the columns `required` and perhaps `optional`. Its rows are read once, as they are taken."""

    def __init__(self, path: Path, what: str, required: Sequence[str], optional: Sequence[str]) -> None:
        self._path, self._names = path, (*required, *optional)
        lines = text_lines(path, what)
        head = list(islice(lines, HEADER_LINES))
        for self.delimiter in DELIMITERS:
            if found := self._header(head, required):
                break
        else:
            raise KcvqgError(
                f"{path} has no header with the columns {', '.join(required)}: add one as its first line"
            )
        self.columns, self._skipped = found
        if twice := [name for name in self._names if self.columns.count(name) > 1]:
            raise KcvqgError(f"{path}, line {self._skipped}: there are two {twice[0]} columns: keep one")
        header = head[self._skipped - 1]
        self.newline = header[len(header.rstrip("\r\n")) :] or "\r\n"
        self._body = chain(head[self._skipped :], lines)

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        """Each row that is not empty, with the line that it starts on."""
        reader, line = self._reader(self._body), self._skipped + 1
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    yield line, cells
                line = self._skipped + reader.line_num + 1
        except csv.Error as error:
            raise KcvqgError(f"{self._path}, line {line}: {error}: check the row's quotes") from error

    def named(self, cells: Sequence[str]) -> dict[str, str]:
        if any(map(str.strip, cells[len(self.columns) :])):
            raise KcvqgError(f"more cells than columns: put a text that holds {self.delimiter!r} in quotes")
        return dict.fromkeys(self._names, "") | dict(zip(self.columns, cells, strict=False))

    def _reader(self, lines: Iterable[str]) -> "Reader":
        return csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)

    def _header(self, lines: Sequence[str], required: Sequence[str]) -> tuple[list[str], int] | None:
        """The columns' names, and the line that they end on."""
        reader = self._reader(lines)
        for _ in range(HEADER_ROWS):
            try:
                names = [cell.strip().lower() for cell in next(reader, ())]
            except csv.Error:  # a title, or another delimiter
                continue
            if set(names) >= set(required):
                return names, reader.line_num
        return None
