"""Counting the tokens that a run reads and writes or, for random weights, holding it to a real run's."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle, islice
from typing import Any

import numpy as np

from kcvqg.engine import Engine, LanguageModel, Tensor
from kcvqg_kernels.select_token import CUT, ENDED, LIVE, MAX_TOKENS

PLAIN_WORDS = 700  # in a random bundle's tokenizer, object names follow from here

Lengths = dict[str, list[int]]  # by graph, the tokens written for each sequence in turn


class Meter:
    """An Engine that passes everything on. With `pace`, sequences end after just that many tokens."""

    def __init__(self, engine: Engine, pace: Lengths | None = None) -> None:
        self._engine, self._pace = engine, pace or {}
        self.reset()

    def reset(self) -> None:
        self.read = 0
        self.written: Lengths = defaultdict(list)
        self.limits: dict[str, Iterator[int]] = {graph: cycle(each) for graph, each in self._pace.items()}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    def language_model(self, graph: str, length: int, prefix: Sequence[int] = ()) -> LanguageModel:
        return _MeteredModel(self, graph, self._engine.language_model(graph, length, prefix))


class _MeteredModel:
    def __init__(self, meter: Meter, graph: str, model: LanguageModel) -> None:
        self._meter, self._graph, self._model = meter, graph, model
        self.rows, self.room = model.rows, model.room

    def begin(
        self, prompts: Sequence[Sequence[int]], sequences: np.ndarray, memory: Mapping[str, Tensor]
    ) -> None:
        self._meter.read += sum(map(len, prompts))
        self._begun = sequences["count"].copy()  # tokens that came with the prompt
        if limits := self._meter.limits.get(self._graph):
            paced = self._begun + list(islice(limits, len(prompts)))
            sequences["limit"] = np.minimum(sequences["limit"], paced)
            sequences["ends"] = 0
        self._model.begin(prompts, sequences, memory)

    def step(self) -> None:
        self._model.step()

    def sequences(self) -> np.ndarray:
        sequences = self._model.sequences()
        if LIVE not in sequences["state"]:
            self._meter.written[self._graph] += (sequences["count"] - self._begun).tolist()
            if self._graph in self._meter.limits:  # or the pipeline would drop them as cut off
                sequences = sequences.copy()
                sequences["state"][sequences["state"] == CUT] = ENDED
                if self._graph == "decoder":  # random text repeats its words, and would be drafted again
                    sequences["written"] = PLAIN_WORDS + np.arange(MAX_TOKENS)
        return sequences
