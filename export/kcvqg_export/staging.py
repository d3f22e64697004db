"""Replacing a bundle so that a killed export leaves the previous one whole."""

import ctypes
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from kcvqg.bundle import MANIFEST, Manifest
from kcvqg.errors import KcvqgError


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """An empty folder beside `out`, which takes its place if the block ends without an error."""
    out = out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    stage, previous = out.with_name(f".{out.name}.partial"), out.with_name(f".{out.name}.previous")
    try:
        lock = FileLock(out.with_name(f".{out.name}.lock")).acquire(blocking=False)
    except Timeout as error:
        raise KcvqgError(f"another export is writing {out}: wait for it or choose another --out") from error
    with lock:
        if previous.exists() and not out.exists():  # killed between the two renames below
            previous.rename(out)
        _require_replaceable(out)
        for leftover in (stage, previous):
            shutil.rmtree(leftover, ignore_errors=True)
        stage.mkdir()
        try:
            yield stage
            _require_replaceable(out)
            if not out.exists():
                stage.rename(out)
            elif not _exchange(stage, out):
                out.rename(previous)
                stage.rename(out)
                shutil.rmtree(previous)
        finally:
            shutil.rmtree(stage, ignore_errors=True)


def files_in(folder: Path) -> dict[str, Path]:
    return {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}


def _require_replaceable(out: Path) -> None:
    """An export deletes nothing but what an earlier export wrote."""
    if out.is_file():
        raise KcvqgError(f"{out} is a file: give --out a folder")
    try:
        own = {MANIFEST, *Manifest.model_validate_json((out / MANIFEST).read_bytes()).files}
    except (OSError, ValueError):
        own = set()
    if foreign := sorted(files_in(out).keys() - own):
        raise KcvqgError(
            f"{out} holds {foreign[0]}, which no bundle's manifest there lists: "
            "move or delete it, or choose another --out"
        )


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step, where Linux and the file system can."""
    swap = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    current_folder, exchange = -100, 2  # AT_FDCWD, RENAME_EXCHANGE
    return swap is not None and not swap(
        current_folder, os.fsencode(first), current_folder, os.fsencode(second), exchange
    )
