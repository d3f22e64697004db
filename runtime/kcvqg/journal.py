"""A JSON Lines file that one process at a time adds to, and that a kill does not spoil."""

import fcntl
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from kcvqg.errors import KcvqgError


class Journal:
    """Each record starts with the field `job`, which tells its own lines from all others."""

    def __init__(self, file: BinaryIO, job: str, refusal: str) -> None:
        self._file, self._job, self._refusal = file, job, refusal

    def records(self) -> Iterator[dict[str, Any]]:
        """Read these to the end before any `append`: that drops a half-written last line."""
        self._file.seek(0)
        opening, own, line = self._line({})[:-2], False, b"\n"
        for line in self._file:
            if line.isspace():
                continue
            try:
                record = json.loads(line)
            except ValueError:
                # A power cut can leave zeros.
                begun = line[0] in b"{\0" if own else opening.startswith(line[: len(opening)])
                if line.endswith(b"\n") or not begun:
                    raise KcvqgError(self._refusal) from None
                self._file.truncate(self._file.tell() - len(line))
                return
            if not isinstance(record, dict) or record.get("job") != self._job:
                raise KcvqgError(self._refusal)
            own = True
            yield record
        if not line.endswith(b"\n"):
            self._file.write(b"\n")

    def append(self, record: Mapping[str, Any], *, sync: bool = False) -> None:
        self._file.write(self._line(record))
        self._file.flush()
        if sync:
            os.fsync(self._file.fileno())

    def clear(self) -> None:
        self._file.truncate(0)

    def _line(self, record: Mapping[str, Any]) -> bytes:
        return json.dumps({"job": self._job, **record}).encode() + b"\n"


def require_regular(path: Path) -> None:
    if path.exists() and not path.is_file():
        raise KcvqgError(f"{path} is not a regular file: choose another --out")


@contextmanager
def open_journal(path: Path, job: str, refusal: str) -> Iterator[Journal]:
    """`refusal` is the error for a file that holds anything but this job's records."""
    require_regular(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise KcvqgError(f"another run is writing {path}: wait for it or choose another --out") from error
        yield Journal(file, job, refusal)
