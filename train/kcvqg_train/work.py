"""The folder of finished stages and checkpoints that lets a killed run resume."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch

T = TypeVar("T")


def save(value: object, path: Path) -> None:
    partial = path.with_suffix(".partial")
    torch.save(value, partial)
    partial.replace(path)


def load(path: Path) -> Any:
    return torch.load(path, weights_only=True, mmap=True)


@dataclass(frozen=True)
class Work:
    folder: Path

    def path(self, stage: str, *inputs: object) -> Path:
        """Named after the stage's inputs, so that changed data or settings never meet a stale result."""
        self.folder.mkdir(parents=True, exist_ok=True)
        return self.folder / f"{stage}-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]}"

    def cached(self, compute: Callable[[], T], stage: str, *inputs: object) -> T:
        path = self.path(stage, *inputs)
        if not path.exists():
            save(compute(), path)
        return load(path)


def file_stamp(path: Path) -> tuple[str, str]:
    """By content, so that copying the data again costs no result."""
    with path.open("rb") as file:
        return str(path), hashlib.file_digest(file, "sha256").hexdigest()
