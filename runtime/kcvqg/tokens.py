"""Text to token IDs and back."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
import tokenizers

from kcvqg.errors import KcvqgError

CACHED_WORDS = 1024  # the library's own 10,000 make memory creep up for a long time


class Codec(Protocol):
    def encode(self, text: str) -> list[int]: ...

    def decode(self, tokens: Sequence[int]) -> str:
        """The text. Special tokens have none."""


class Tokenizer:
    """A `tokenizer.json`. With `framed`, it adds the model's own start and end tokens."""

    def __init__(self, path: Path, *, framed: bool = False) -> None:
        try:
            self._tokenizer = tokenizers.Tokenizer.from_file(str(path))
        except Exception as error:  # the library raises the base class
            raise KcvqgError(f"cannot load {path} ({error}): export the bundle again") from error
        self._tokenizer.encode_special_tokens = True  # "<|endoftext|>" in a topic stays text
        if hasattr(model := self._tokenizer.model, "_resize_cache"):
            model._resize_cache(CACHED_WORDS)
        self._framed = framed

    def encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=self._framed).ids

    def decode(self, tokens: Sequence[int]) -> str:
        return self._tokenizer.decode(tokens)


def pad(rows: Sequence[Sequence[int]], length: int | None = None, value: int = 0) -> np.ndarray:
    """int64 [rows, length], filled on the right. The length defaults to the longest row's."""
    padded = np.full((len(rows), length or max(map(len, rows))), value, np.int64)
    for target, row in zip(padded, rows, strict=True):
        target[: len(row)] = row
    return padded


def last_positions(rows: Sequence[Sequence[int]]) -> np.ndarray:
    return np.array([len(row) - 1 for row in rows], np.int64)


def share_tokens(
    rows: Sequence[Sequence[int]], length: int | None = None, *, same_past: bool = True
) -> dict[str, np.ndarray]:
    """Graph inputs that spare it the padding and, with `same_past`, the beginnings that rows have in common.

    `kept` lists the places in the flattened `pad(rows, length)` to compute; `spread` indexes them by token.
    """
    length, kept = length or max(map(len, rows)), list[int]()
    spread, known = np.zeros((len(rows), length), np.int64), dict[tuple[int, int], int]()
    for number, row in enumerate(rows):
        index = -1 if same_past else -1 - number
        for place, token in enumerate(row):
            spread[number, place] = index = known.setdefault((index, token), len(kept))
            if index == len(kept):
                kept.append(number * length + place)
    return {"kept": np.array(kept, np.int64), "spread": spread}
