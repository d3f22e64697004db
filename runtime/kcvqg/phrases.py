"""The text tower: a unit vector for a topic or an object's name."""

from collections.abc import Sequence

import numpy as np

from kcvqg.bundle import Bundle
from kcvqg.engine import Engine
from kcvqg.errors import KcvqgError
from kcvqg.tokens import Tokenizer, pad

BATCH = 8


class PhraseEncoder:
    def __init__(self, bundle: Bundle, engine: Engine) -> None:
        self._graph = engine.bind("text")
        self._tokenizer = Tokenizer(bundle.tokenizer("text"), framed=True)
        self._format = bundle.manifest.text

    def tokens(self, phrases: Sequence[str]) -> np.ndarray:
        rows = [self._tokenizer.encode(phrase) for phrase in phrases]
        for phrase, row in zip(phrases, rows, strict=True):
            if len(row) > self._format.length:
                raise KcvqgError(f"{phrase!r} is longer than {self._format.length} tokens: shorten it")
        return pad(rows, self._format.length, self._format.pad)

    def __call__(self, phrases: Sequence[str]) -> list[np.ndarray]:
        batches = (self.tokens(phrases[first : first + BATCH]) for first in range(0, len(phrases), BATCH))
        return [vector.copy() for tokens in batches for vector in self._graph(tokens=tokens)["vector"]]
