"""The requests of a batch: a folder's photos, or the rows of a CSV or JSON Lines list."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from PIL import Image

from kcvqg.errors import KcvqgError
from kcvqg.image_files import FORMATS
from kcvqg.records import Request
from kcvqg.tables import Table, text_lines

FIELDS = ("image", "topic", "type", "answer")
TABLES, JSON_LINES = (".csv", ".tsv", ".txt"), (".jsonl", ".ndjson", ".json")
NO_IMAGE = "it has no image: give a photo's path under that name"


class Entry(NamedTuple):
    """A request as the input gives it."""

    image: str | None = None
    topic: str | None = None
    type: str | None = None
    answer: str | None = None
    problem: str | None = None  # why the row is no request
    line: int | None = None

    @property
    def refusal(self) -> str | None:
        return self.problem or (None if self.image else NO_IMAGE)

    def request(self, folder: Path) -> Request:
        assert self.image
        return Request(folder / self.image, self.topic or "", self.type, self.answer)


def photos_in(folder: Path) -> Iterator[Path]:
    """In subfolders too, by name, without hidden ones such as the ._x.jpg that macOS leaves."""
    suffixes = {suffix for suffix, name in Image.registered_extensions().items() if name in FORMATS}
    suffixes |= {".heic", ".heif"}  # a phone's photo that cannot be read gets an error; it is not passed over
    for parent, folders, names in os.walk(folder, onerror=_unreadable):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        paths = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        yield from (path for path in paths if path.suffix.lower() in suffixes)


def read_entries(source: Path, topic: str | None) -> Iterator[Entry]:
    """`topic` is for those that have none. Input without one whole request is refused, after its end."""
    usable, cause = False, f"{source} holds no photo and no request: check the path"
    for number, entry in enumerate(_entries(source, topic)):
        usable = usable or bool(entry.image and entry.topic)
        if not number:
            lack = entry.refusal or "it has no topic: add one, or give --topic"
            cause = f"{source} holds no whole request. Line {entry.line}: {lack}"
        yield entry
    if not usable:
        raise KcvqgError(cause)


def _entries(source: Path, topic: str | None) -> Iterator[Entry]:
    if source.is_dir():
        if not topic:
            raise KcvqgError("a folder's photos have no topic: give --topic")
        for path in photos_in(source):
            yield Entry(path.relative_to(source).as_posix(), topic)
    elif source.suffix.lower() in TABLES:
        required = 1 if topic else 2
        table = Table(source, "list", FIELDS[:required], FIELDS[required:])
        for line, cells in table:
            # A name that starts with a space is quoted, and so kept.
            yield _entry(line, partial(table.named, list(map(str.rstrip, cells))), topic)
    elif source.suffix.lower() in JSON_LINES:
        for line, text in enumerate(text_lines(source, "list"), 1):
            if text.strip():
                yield _entry(line, partial(_json_fields, text), topic)
    elif not source.exists():
        raise KcvqgError(f"there is no {source}: check the path")
    else:
        raise KcvqgError(f"{source} is neither a folder nor a list: give a folder, a .csv or a .jsonl file")


def _entry(line: int, read: Callable[[], Mapping[str, Any]], topic: str | None) -> Entry:
    try:
        fields = read()
        if odd := [name for name in FIELDS if not isinstance(fields.get(name), str | None)]:
            raise KcvqgError(f"the {odd[0]} must be text")
    except KcvqgError as error:
        return Entry(problem=str(error), line=line)
    image, own_topic, type, answer = (fields.get(name) or None for name in FIELDS)
    return Entry(image, own_topic if own_topic and own_topic.strip() else topic, type, answer, line=line)


def _json_fields(text: str) -> dict[str, Any]:
    try:
        # A number is a fine answer. In a column with gaps, pandas has 3.0 for 3 and NaN for a gap.
        fields = json.loads(
            text, parse_int=str, parse_float=lambda n: n.removesuffix(".0"), parse_constant=lambda _: None
        )
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise KcvqgError('the line is not a JSON object such as {"image": "cat.jpg", "topic": "art"}')
    return {name.strip().lower(): value for name, value in fields.items()}


def _unreadable(error: OSError) -> NoReturn:
    raise KcvqgError(f"cannot list {error.filename}: {error.strerror}") from error
