"""Built TensorRT engines on disk, outside the bundle."""

import hashlib
import logging
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import platformdirs

from kcvqg.bundle import Bundle

DIGEST_BYTES = 32

log = logging.getLogger("kcvqg")


def cache_folder() -> Path:
    return (
        Path(os.environ.get("KCVQG_CACHE") or platformdirs.user_cache_path("kcvqg")).expanduser() / "engines"
    )


@dataclass(frozen=True)
class CachedEngine:
    path: Path

    @classmethod
    def of(cls, bundle: Bundle, graph: str, *settings: object) -> Self:
        """Named after the graph's files and `settings`, so that a stale engine is never found."""
        files = [info.sha256 for name, info in bundle.manifest.files.items() if name.startswith(f"{graph}.")]
        key = hashlib.sha256(repr((files, settings)).encode()).hexdigest()[:24]
        return cls(cache_folder() / f"{graph}-{key}.engine")

    def read(self) -> memoryview | None:
        """None if it is missing or damaged. TensorRT itself may crash on a damaged engine."""
        try:
            data = memoryview(self.path.read_bytes())
        except OSError:
            return None
        engine, digest = data[:-DIGEST_BYTES], data[-DIGEST_BYTES:]
        return engine if hashlib.sha256(engine).digest() == digest else None

    def write(self, engine: memoryview) -> None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.path.parent) as folder:
                with (partial := Path(folder) / self.path.name).open("wb") as file:
                    file.writelines([engine, hashlib.sha256(engine).digest()])
                partial.replace(self.path)
        except OSError as error:
            log.warning(
                "Cannot keep %s (%s): set KCVQG_CACHE to a writable folder", self.path, error.strerror
            )
