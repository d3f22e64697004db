"""A batch: which requests the output still lacks, and a row for each."""

import hashlib
import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby, tee
from pathlib import Path
from typing import Any

from kcvqg.batch.entries import Entry, read_entries
from kcvqg.bundle import Manifest
from kcvqg.commands.loader import Loader
from kcvqg.errors import KcvqgError
from kcvqg.generator import QuestionGenerator
from kcvqg.journal import open_journal
from kcvqg.progress import progress
from kcvqg.records import Question, json_fields

Row = dict[str, Any]


@dataclass(frozen=True)
class Job:
    """Its paths are absolute, so that a worker on another machine can follow them."""

    source: Path
    topic: str | None
    manifest: Manifest
    loader: Loader

    @property
    def folder(self) -> Path:
        """Where the photos' relative paths start."""
        return self.source if self.source.is_dir() else self.source.parent

    def fingerprint(self) -> str:
        """Of all that decides the questions. A job may go on with another device or on a cluster."""
        files = sorted((name, info.sha256) for name, info in self.manifest.files.items())
        loader = self.loader
        facts = _content(loader.facts) if loader.facts else None
        llm = _content(loader.llm) if loader.llm else not loader.no_llm
        return _digest(
            [str(self.source), self.topic, files, loader.knowledge, facts, llm, loader.allow_personal]
        )


class Backlog:
    """The entries without a row. They wait in a temporary database, so their number costs no memory."""

    def __init__(self, database: sqlite3.Connection, entries: Iterable[Entry]) -> None:
        self._database = database
        database.execute("CREATE TABLE waiting (request TEXT, entry TEXT)")
        database.executemany(
            "INSERT INTO waiting VALUES (?, ?)", ((_key(entry), json.dumps(entry)) for entry in entries)
        )
        database.execute("CREATE INDEX by_request ON waiting (request)")

    def strike(self, row: Row) -> bool:
        """Whether an entry was waiting for `row`. Of identical ones, each row stands for one."""
        first = "SELECT min(rowid) FROM waiting WHERE request = ?"
        struck = self._database.execute(f"DELETE FROM waiting WHERE rowid = ({first})", [row.get("request")])
        return struck.rowcount > 0

    def __len__(self) -> int:
        return self._database.execute("SELECT count(*) FROM waiting").fetchone()[0]

    def __iter__(self) -> Iterator[Entry]:
        for (entry,) in self._database.execute("SELECT entry FROM waiting ORDER BY rowid"):
            yield Entry(*json.loads(entry))


def run(job: Job, out: Path, answer: Callable[[Iterable[Entry]], Iterable[Row]]) -> tuple[int, int]:
    """Add the rows that `out` lacks. Returns how many it then has, and how many of them are errors."""
    foreign = (
        f"{out} is not the output of this job: choose another --out, "
        "or resume with the input, topic, bundle, facts and options that it was begun with"
    )
    rows = errors = 0
    with closing(sqlite3.connect("")) as database:
        backlog = Backlog(database, read_entries(job.source, job.topic))
        with open_journal(out, job.fingerprint(), foreign) as journal:
            for row in journal.records():
                rows, errors = rows + 1, errors + ("error" in row)
                # A folder may lose photos and a bad row may be mended, but other requests are another list.
                if not backlog.strike(row) and "error" not in row and row.get("line"):
                    raise KcvqgError(
                        f"{out} has a question on {row.get('image')} that {job.source} no longer asks for: "
                        "delete that row or choose another --out"
                    )
            for row in progress(answer(backlog), "Asking", len(backlog)) if backlog else ():
                journal.append(row)
                rows, errors = rows + 1, errors + ("error" in row)
    return rows, errors


def answered(generator: QuestionGenerator, entries: Iterable[Entry], folder: Path) -> Iterator[Row]:
    """A row for each entry, in order."""
    for refusal, group in groupby(entries, lambda entry: entry.refusal):
        if refusal:
            yield from (_row(entry, KcvqgError(refusal)) for entry in group)
        else:
            asked, ahead = tee(group)
            yield from map(_row, asked, generator.ask_each(entry.request(folder) for entry in ahead))


def _row(entry: Entry, result: Question | KcvqgError) -> Row:
    fields = json_fields(result) if isinstance(result, Question) else {"error": str(result)}
    asked = {"line": entry.line, "image": entry.image, "topic": entry.topic, "type": entry.type}
    return {"request": _key(entry), **asked, "answer": entry.answer, **fields}


def _key(entry: Entry) -> str:
    """It stays the same when the entry moves to another line."""
    return _digest(entry._replace(line=None))


def _digest(value: object) -> str:
    return hashlib.blake2b(json.dumps(value).encode(), digest_size=10).hexdigest()


def _content(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
