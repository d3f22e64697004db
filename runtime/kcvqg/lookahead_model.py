"""The LLM on a CPU. Each pass also checks the tokens that the bundle's lookahead network expects next."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from kcvqg.bundle import LOOKAHEAD_TOKENS
from kcvqg.graph_model import GraphModel
from kcvqg.guesses import GUESSES
from kcvqg_kernels.select_token import MAX_TOKENS

if TYPE_CHECKING:
    from kcvqg.host_engine import HostEngine

PASS_COST = 10  # in tokens: what a pass costs however few it has. From 6 to 20 is about as fast
LEAST_WIDTH = 2  # attention sums a row's lone token in another order, so a fact would depend on its guesses


class LookaheadModel(GraphModel):
    def __init__(self, engine: "HostEngine", graph: str, length: int, prefix: Sequence[int]) -> None:
        super().__init__(engine, graph, length + GUESSES, prefix)
        self.room -= GUESSES
        bundle = engine.bundle
        shape = bundle.manifest.graphs[graph].outputs["states"].full_shape(MAX_TOKENS, 0)
        self.states = engine.zeros((self.rows, *shape), "float32")  # from which each token was chosen
        self._lookahead = None
        if bundle.graph("lookahead").name in bundle.manifest.files:
            self._lookahead = engine.bind("lookahead")
            self._common = bundle.arrays(LOOKAHEAD_TOKENS)["tokens"]

    def logits(
        self, sequences: Sequence[int], tokens: Sequence[Sequence[int]], starts: Sequence[int]
    ) -> np.ndarray:
        return self._check(sequences, tokens, [()] * len(sequences), starts)["logits"]

    def _check(
        self,
        sequences: Sequence[int],
        tokens: Sequence[Sequence[int]],
        guesses: Sequence[Sequence[int]],
        starts: Sequence[int],
    ) -> dict[str, np.ndarray]:
        """The graph's outputs after each sequence's last token and after each of its guesses, in turn."""
        rows = [[*row, *more] for row, more in zip(tokens, guesses, strict=True)]
        order, inputs = self._arranged(sequences, rows, starts, LEAST_WIDTH)
        inputs["last"] = np.maximum(inputs["last"], LEAST_WIDTH - 1)
        firsts = np.argsort(order) * inputs["tokens"].shape[1]
        places = zip(firsts, tokens, rows, strict=True)
        scored = [first + place for first, sure, row in places for place in range(len(sure) - 1, len(row))]
        return self._run(**inputs, scored=np.array(scored, np.int64))

    def _advance(self, live: Sequence[int], tokens: Sequence[Sequence[int]], starts: Sequence[int]) -> None:
        guesses = self._guesses(live) if any(starts) else [[] for _ in live]
        found, first = self._check(live, tokens, guesses, starts), 0
        counts = self._sequences["count"]
        for index, guessed in zip(live, guesses, strict=True):
            before = counts[index]
            self._follow(index, found["logits"][first:], guessed)
            self.states[index, before : counts[index]] = found["states"][first:][: counts[index] - before]
            first += len(guessed) + 1

    def _guesses(self, live: Sequence[int]) -> list[list[int]]:
        """As many for each sequence as are likely enough to repay their cost: more, as fewer share a pass."""
        guesses: list[list[int]] = [[] for _ in live]
        sequences, first = self._sequences[live], self.states[live, 0]
        going, odds = np.arange(len(live)), np.ones(len(live))
        last = sequences["count"] - 1
        states, tokens = self.states[live, last], sequences["written"][going, last]
        while self._lookahead and len(going) and len(guesses[going[0]]) < GUESSES:
            found = self._lookahead(states=states, tokens=tokens.astype(np.int64), first=first[going])
            logits = found["logits"]
            tokens = self._common[logits.argmax(1)]
            odds /= np.exp(logits - logits.max(1, keepdims=True)).sum(1)
            worth = odds > len(live) / (len(live) + PASS_COST)
            worth &= self.kinds[tokens] & sequences["ends"][going] == 0  # no pass reads the last token
            going, odds, states, tokens = going[worth], odds[worth], found["following"][worth], tokens[worth]
            for row, token in zip(going, tokens.tolist(), strict=True):
                guesses[row].append(token)
        return guesses
