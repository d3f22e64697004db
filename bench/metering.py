"""Counting a run's tokens and graph passes or, for random weights, holding it to a real run's lengths."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice
from typing import Any, NamedTuple

import numpy as np

from kcvqg.engine import Engine, Graph, LanguageModel, Tensor
from kcvqg.tokens import share_tokens
from kcvqg_kernels.select_token import CUT, ENDED, LIVE, MAX_TOKENS

PLAIN_WORDS = 700  # in a random bundle's tokenizer, object names follow from here

Lengths = dict[str, list[int]]  # by graph, the tokens written for each sequence in turn


class Pass(NamedTuple):
    graph: str
    rows: int
    tokens: int  # in all rows, without padding


@dataclass
class Tally:
    read: int = 0  # prompt tokens
    written: Lengths = field(default_factory=lambda: defaultdict(list))
    passes: list[Pass] = field(default_factory=list)

    def computed(self, graph: str) -> int:
        """The photos, topics, facts or questions that went through a graph."""
        if graph in self.written:
            return len(self.written[graph])
        return sum(each.rows for each in self.passes if each.graph == graph)


class Meter:
    """An Engine that passes everything on. With `pace`, sequences end after just that many tokens."""

    def __init__(self, engine: Engine, pace: Lengths | None = None) -> None:
        self._engine, self._pace = engine, pace or {}
        self.reset()

    def reset(self) -> None:
        self.tally = Tally()
        self.limits: dict[str, Iterator[int]] = {graph: cycle(each) for graph, each in self._pace.items()}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    def bind(self, graph: str, state: Mapping[str, Tensor] | None = None) -> Graph:
        bound = self._engine.bind(graph, state)

        def run(**inputs: Tensor) -> dict[str, Tensor]:
            rows = len(next(iter(inputs.values())))
            tokens = (
                rows + int(inputs["last"].sum()) if "last" in inputs else np.size(inputs.get("tokens", ()))
            )
            self.tally.passes.append(Pass(graph, rows, tokens or rows))
            return bound(**inputs)

        return run

    def language_model(self, graph: str, length: int, prefix: Sequence[int] = ()) -> LanguageModel:
        return _MeteredModel(self, graph, self._engine.language_model(graph, length, prefix))


class _MeteredModel:
    def __init__(self, meter: Meter, graph: str, model: LanguageModel) -> None:
        self._meter, self._graph, self._model = meter, graph, model
        self.rows, self.room = model.rows, model.room

    def begin(
        self, prompts: Sequence[Sequence[int]], sequences: np.ndarray, memory: Mapping[str, Tensor]
    ) -> None:
        tally, read = self._meter.tally, sum(map(len, prompts))
        tally.read += read
        if not memory:  # prompts that begin alike need that part computed only once
            read = len(share_tokens(prompts)["kept"])
        tally.passes.append(Pass(self._graph, len(prompts), read))
        self._begun = sequences["count"].copy()  # tokens that came with the prompt
        self._counts: np.ndarray | None = None
        if limits := self._meter.limits.get(self._graph):
            paced = self._begun + list(islice(limits, len(prompts)))
            sequences["limit"] = np.minimum(sequences["limit"], paced)
            sequences["ends"] = 0
        self._model.begin(prompts, sequences, memory)

    def step(self) -> None:
        self._model.step()

    def sequences(self) -> np.ndarray:
        sequences, tally = self._model.sequences(), self._meter.tally
        if self._counts is not None:  # after a step, which may give a sequence several tokens
            gained = sequences["count"] - self._counts
            tally.passes.append(Pass(self._graph, int(np.count_nonzero(gained)), int(gained.sum())))
        self._counts = sequences["count"].copy()
        if LIVE not in sequences["state"]:
            tally.written[self._graph] += (sequences["count"] - self._begun).tolist()
            if self._graph in self._meter.limits:  # or the pipeline would drop them as cut off
                sequences = sequences.copy()
                sequences["state"][sequences["state"] == CUT] = ENDED
                if self._graph == "decoder":  # random text repeats its words, and would be drafted again
                    sequences["written"] = PLAIN_WORDS + np.arange(MAX_TOKENS)
        return sequences
