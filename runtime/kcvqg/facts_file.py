"""The operator's own facts: a CSV file with the columns object, topic, fact and optionally answer."""

import csv
import io
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from kcvqg.briefs import Intake
from kcvqg.errors import KcvqgError
from kcvqg.prompts import sentence
from kcvqg.records import Fact
from kcvqg.words import name_key

REQUIRED, OPTIONAL = ("object", "topic", "fact"), ("answer",)
DELIMITERS = ",;\t"
HEADER_LINES = 20  # the header is among this many first rows


class FactsFile:
    def __init__(self, path: str | os.PathLike[str], intake: Intake) -> None:
        self._facts: dict[tuple[str, str], dict[Fact, None]] = defaultdict(dict)
        self.objects: dict[str, str] = {}  # by name_key, as first spelled
        for line, row in _rows(Path(path)):
            try:
                name, topic = intake.name("object", row["object"]), intake.name("topic", row["topic"])
                text = sentence(intake.required("fact", row["fact"]), ".")
                fact = Fact(text, intake.optional("answer", row.get("answer")), reviewed=True)
            except KcvqgError as error:
                raise KcvqgError(f"{path}, line {line}: {error}") from error
            self.objects.setdefault(key := name_key(name), name)
            self._facts[key, topic][fact] = None

    def about(self, objects: Sequence[str], topic: str) -> Iterator[Fact]:
        """The first object's first, in the file's order."""
        for name in objects:
            yield from self._facts.get((name_key(name), topic), ())


def _rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row that is not empty, with the line that it ends on."""
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise KcvqgError(f"cannot read the facts file {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise KcvqgError(f'{path}, line {line}: it is not UTF-8 text: save it as "CSV UTF-8"') from error
    for delimiter in DELIMITERS:
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True
        )
        if not (header := _header(reader)):
            continue
        if twice := [name for name in REQUIRED + OPTIONAL if header.count(name) > 1]:
            raise KcvqgError(f"{path}, line {reader.line_num}: there are two {twice[0]} columns: keep one")
        try:
            for cells in reader:
                if any(map(str.strip, cells[len(header) :])):
                    raise csv.Error(f"more cells than columns: put a text that holds {delimiter!r} in quotes")
                if any(map(str.strip, cells)):
                    yield (
                        reader.line_num,
                        dict.fromkeys(REQUIRED, "") | dict(zip(header, cells, strict=False)),
                    )
        except csv.Error as error:
            raise KcvqgError(f"{path}, line {reader.line_num}: {error}") from error
        return
    raise KcvqgError(
        f"{path} has no header with the columns {', '.join(REQUIRED)}: add one as its first line"
    )


def _header(reader: Iterator[list[str]]) -> list[str] | None:
    for _ in range(HEADER_LINES):
        try:
            names = [cell.strip().lower() for cell in next(reader, ())]
        except csv.Error:  # a title, or another delimiter
            continue
        if set(names) >= set(REQUIRED):
            return names
    return None
