"""The text tower: a unit vector for a topic or an object's name."""

from collections.abc import Sequence

import numpy as np

from kcvqg.bundle import Bundle
from kcvqg.engine import Engine, Tensor, batches
from kcvqg.errors import KcvqgError
from kcvqg.tokens import Tokenizer, pad


class PhraseEncoder:
    def __init__(self, bundle: Bundle, engine: Engine) -> None:
        self._graph, self._rows = engine.bind("text"), engine.rows("text")
        self._tokenizer = Tokenizer(bundle.tokenizer("text"), framed=True)
        self._format = bundle.manifest.text

    def tokens(self, phrases: Sequence[str]) -> np.ndarray:
        # A Unigram vocabulary holds "</s>" as an ordinary piece too, which the space keeps from matching.
        rows = [self._tokenizer.encode(phrase.replace("<", "< ")) for phrase in phrases]
        for phrase, row in zip(phrases, rows, strict=True):
            if len(row) > self._format.length:
                raise KcvqgError(f"{phrase!r} is longer than {self._format.length} tokens: shorten it")
        return pad(rows, self._format.length, self._format.pad)

    def __call__(self, phrases: Sequence[str]) -> list[Tensor]:
        found = (
            self._graph(tokens=self.tokens(phrases[batch])) for batch in batches(len(phrases), self._rows)
        )
        return [vector.copy() for each in found for vector in each["vector"]]
