"""A language model whose tokens are chosen on the host, so that finished sequences can be left out."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from kcvqg_kernels.select_token import LIVE, select_token


class HostModel(ABC):
    kinds: np.ndarray  # of each token

    @abstractmethod
    def reset(self, count: int, memory: Mapping[str, np.ndarray]) -> None:
        """Leave `count` sequences that hold the prefix alone."""

    @abstractmethod
    def logits(
        self, sequences: Sequence[int], tokens: Sequence[Sequence[int]], starts: Sequence[int]
    ) -> np.ndarray:
        """Write each sequence's tokens from its start, and give the next logits: [sequences, vocabulary].

        A sequence left out is over.
        """

    def begin(
        self, prompts: Sequence[Sequence[int]], sequences: np.ndarray, memory: Mapping[str, np.ndarray]
    ) -> None:
        self._sequences = sequences
        self.reset(len(prompts), memory)
        self._advance(list(range(len(prompts))), prompts, [0] * len(prompts))

    def step(self) -> None:
        live = np.flatnonzero(self._sequences["state"] == LIVE)
        rows = self._sequences[live]
        tokens = np.take_along_axis(rows["written"], rows["count"][:, None] - 1, 1)
        self._advance(live.tolist(), tokens.tolist(), rows["position"].tolist())

    def sequences(self) -> np.ndarray:
        return self._sequences

    def _advance(self, live: Sequence[int], tokens: Sequence[Sequence[int]], starts: Sequence[int]) -> None:
        for index, scores in zip(live, self.logits(live, tokens, starts), strict=True):
            select_token(scores, self.kinds, self._sequences[index])

    def _follow(self, index: int, scores: Iterable[np.ndarray], guesses: Sequence[int]) -> None:
        """Choose a token, and a further one for each right guess. So guesses change no text."""
        sequence = self._sequences[index]
        for row, guess in zip(scores, [*guesses, None], strict=False):
            select_token(row, self.kinds, sequence)
            if sequence["state"] != LIVE or sequence["written"][sequence["count"] - 1] != guess:
                break
