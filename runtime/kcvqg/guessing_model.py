"""The decoder on a CPU. Reading its weights costs far more than a token, so each pass also checks guesses."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from kcvqg.bundle import LEXICON
from kcvqg.graph_model import GraphModel
from kcvqg.guesses import GUESSES, Guesser, Lexicon
from kcvqg.tokens import pad

if TYPE_CHECKING:
    from kcvqg.host_engine import HostEngine

LEAST_EXTRA = 2  # one column alone would be summed in another order than in a batch


class GuessingModel(GraphModel):
    def __init__(self, engine: "HostEngine", graph: str, length: int, prefix: Sequence[int]) -> None:
        super().__init__(engine, graph, length + GUESSES, prefix)
        self.room -= GUESSES
        self._lexicon = Lexicon(**engine.bundle.arrays(LEXICON))
        self._unlisted = np.delete(np.arange(len(self.kinds)), self._lexicon.shortlist)
        self._unlisted_families = self._lexicon.family[self._unlisted].astype(np.intp)

    def begin(
        self, prompts: Sequence[Sequence[int]], sequences: np.ndarray, memory: Mapping[str, np.ndarray]
    ) -> None:
        self._guessers = [Guesser(self._lexicon, self.kinds, prompt) for prompt in prompts]
        self._begun = sequences["count"].tolist()
        extras = list(map(self._relatives, prompts))
        self._columns = [np.append(self._lexicon.shortlist, np.array(extra, np.intp)) for extra in extras]
        super().begin(
            prompts, sequences, {**memory, "extra": pad(extras, max(LEAST_EXTRA, *map(len, extras)))}
        )

    def _relatives(self, prompt: Sequence[int]) -> list[int]:
        """The forms of the prompt's words that the shortlist lacks."""
        present = np.zeros(len(self.kinds), bool)
        present[self._lexicon.family[prompt]] = True
        return self._unlisted[present[self._unlisted_families]].tolist()

    def _advance(self, live: Sequence[int], tokens: Sequence[Sequence[int]], starts: Sequence[int]) -> None:
        sequences = [self._sequences[index] for index in live]
        guesses = [
            self._guessers[index](sequence["written"][self._begun[index] : sequence["count"]].tolist())
            for index, sequence in zip(live, sequences, strict=True)
        ]
        logits = self.logits(live, [[*row, *more] for row, more in zip(tokens, guesses, strict=True)], starts)
        for index, guessed, rows in zip(live, guesses, logits, strict=True):
            self._follow(index, self._by_token(rows, self._columns[index]), guessed)

    def _by_token(self, rows: np.ndarray, columns: np.ndarray) -> Iterator[np.ndarray]:
        scores = np.full(len(self.kinds), -np.inf, np.float32)
        for row in rows:
            scores[columns] = row[: len(columns)]
            yield scores
