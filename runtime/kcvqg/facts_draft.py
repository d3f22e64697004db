"""The LLM's facts, added to a facts file for the operator to review."""

import csv
import io
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from kcvqg.briefs import Intake
from kcvqg.errors import KcvqgError
from kcvqg.facts_file import OPTIONAL, REQUIRED, FactsFile, Subject, facts_table
from kcvqg.journal import Journal, open_journal, require_regular
from kcvqg.knowledge import Prompts, fact_prompts
from kcvqg.records import Fact
from kcvqg.sources import Sources
from kcvqg.tables import escaped
from kcvqg.words import name_key

PROMPTS = 120  # between two writes to the file: a multiple of the LLM's rows

Pair = tuple[str, str]  # an object's name and a topic


def drafted(pairs: Sequence[Pair], count: int, sources: Sources, intake: Intake) -> list[list[Fact]]:
    """Up to `count` facts for each pair. One that gets none is tried with the other kinds of prompt."""

    def write(requests: Sequence[Prompts]) -> list[list[Fact]]:
        return [[fact for fact in facts if _loads(fact, intake)] for facts in sources.written(requests)]

    prompts = [fact_prompts([name], topic) for name, topic in pairs]
    found = write([each[:count] for each in prompts])
    empty = [row for row, facts in enumerate(found) if not facts and prompts[row][count:]]
    for row, facts in zip(empty, write([prompts[row][count:] for row in empty]), strict=True):
        found[row] = facts[:count]
    return found


def _loads(fact: Fact, intake: Intake) -> bool:
    """One fact with a control character, say, would have the whole file refused."""
    try:
        intake.required("fact", fact.text)
    except KcvqgError:
        return False
    return True


class Draft:
    """Only ever appends to the facts file.

    The journal lists what has been drafted, so that a row which the operator deletes stays deleted. It also
    holds each addition until that is complete, which tells a row cut by a kill from an operator's last line.
    """

    def __init__(self, path: Path, journal: Journal, intake: Intake) -> None:
        self._path, self._journal = path, journal
        self._settled: set[Subject] = set()
        last = {}
        for last in journal.records():
            self._settled.update(map(tuple, last.get("settled", ())))
        if not _has_content(path):
            journal.clear()
            self._settled.clear()
            delimiter = "\t" if path.suffix.lower() == ".tsv" else ","
            # Excel reads UTF-8 only after a BOM.
            path.write_bytes((delimiter.join(REQUIRED + OPTIONAL) + "\r\n").encode("utf-8-sig"))
        elif "adding" in last:
            self._complete(last["at"], last["adding"].encode())
        self.file = FactsFile(path, intake)
        self._settle(self.file.subjects - self._settled)

    def missing(self, names: Iterable[str], topics: Sequence[str]) -> list[Pair]:
        found: dict[Subject, Pair] = {}
        for name in names:
            for topic in topics:
                found.setdefault((name_key(name), topic), (name, topic))
        return [pair for subject, pair in found.items() if subject not in self._settled]

    def add(self, pairs: Sequence[Pair], facts: Sequence[Sequence[Fact]]) -> None:
        table, text = facts_table(self._path), io.StringIO()  # it may have been saved anew since the start
        writer = csv.writer(text, delimiter=table.delimiter, lineterminator=table.newline)
        with self._path.open("a+b") as file:
            end = file.seek(-1, os.SEEK_END) + 1
            if file.read(1) not in b"\r\n":
                text.write(table.newline)
            for (name, topic), found in zip(pairs, facts, strict=True):
                for fact in found:
                    row = {"object": name, "topic": topic, "fact": fact.text, "aim": fact.aim or ""}
                    writer.writerow(escaped(row.get(column, "")) for column in table.columns)
            self._journal.append({"at": end, "adding": text.getvalue()}, sync=True)
            file.write(text.getvalue().encode())
            file.flush()
            os.fsync(file.fileno())
        self._settle({(name_key(name), topic) for name, topic in pairs})

    def _complete(self, start: int, addition: bytes) -> None:
        with self._path.open("a+b") as file:
            file.seek(start)
            if (written := file.read()) and addition.startswith(written):
                file.write(addition[len(written) :])

    def _settle(self, subjects: set[Subject]) -> None:
        self._journal.append({"settled": sorted(subjects)})
        self._settled |= subjects


def journal_path(path: Path) -> Path:
    return Path(f"{path.resolve()}.drafted")


@contextmanager
def open_draft(path: Path, intake: Intake) -> Iterator[Draft]:
    require_regular(path)
    log = journal_path(path)
    if _has_content(path) and not log.exists():
        facts_table(path)  # no journal is made beside a file of another kind
    refusal = f"{log} is not the record of `kcvqg facts`: move it away or choose another --out"
    with open_journal(log, "facts", refusal) as journal:
        yield Draft(path, journal, intake)


def _has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0
