"""A language model graph with its KV cache, which is allocated once and written in place."""

from collections.abc import Mapping, Sequence

import numpy as np

from kcvqg.bundle import CacheShape
from kcvqg.decode import Completion, complete
from kcvqg.engine import Engine, Tensor
from kcvqg.tokens import Codec, last_positions, pad


def cache_names(shape: CacheShape) -> list[str]:
    return [f"{kind}_{layer}" for layer in range(shape.layers) for kind in ("key", "value")]


def empty_cache(engine: Engine, shape: CacheShape, rows: int, length: int) -> dict[str, Tensor]:
    size = (rows, shape.heads, shape.length or length, shape.head_width)
    return {name: engine.put(np.zeros(size, shape.dtype)) for name in cache_names(shape)}


class GraphModel:
    """Decodes up to `rows` sequences together. `prefix` comes before each, and is computed once."""

    def __init__(
        self,
        engine: Engine,
        graph: str,
        shape: CacheShape,
        codec: Codec,
        rows: int,
        length: int,
        prefix: str = "",
    ) -> None:
        self._engine, self._graph, self._codec, self._rows = engine, graph, codec, rows
        self._cache = empty_cache(engine, shape, rows, length)
        self._memory: dict[str, Tensor] = {}
        self._slots = [0]  # the sequence in each row of the cache
        self._bind()
        self._offset = 0
        if prefix:
            tokens = codec.encode(prefix)
            self.step([0], [tokens], [0])
            self._offset = len(tokens)
        self._primed = 1  # rows that hold the prefix; the others' memory is untouched until they are needed
        self.room = length - self._offset

    def complete(
        self, prompts: Sequence[str], end: str, limit: int, memory: Mapping[str, np.ndarray] | None = None
    ) -> list[Completion]:
        """`memory` holds further inputs of the graph, with a row for each prompt."""
        completions = []
        for first in range(0, len(prompts), self._rows):
            chunk = slice(first, first + self._rows)
            count = len(prompts[chunk])
            if count > self._primed:
                for tensor in self._cache.values():
                    tensor[self._primed : count, :, : self._offset] = tensor[:1, :, : self._offset]
                self._primed = count
            # Copied, because rows move as sequences end.
            self._memory = {
                name: self._engine.put(rows[chunk].copy()) for name, rows in (memory or {}).items()
            }
            self._slots = list(range(count))
            self._bind()
            completions += complete(self, self._codec, prompts[chunk], end, limit)
        return completions

    def step(
        self, sequences: Sequence[int], tokens: Sequence[Sequence[int]], starts: Sequence[int]
    ) -> np.ndarray:
        if len(sequences) < len(self._slots):
            self._compact(dict(zip(sequences, starts, strict=True)))
        order = [sequences.index(sequence) for sequence in self._slots]
        rows = [tokens[index] for index in order]
        start = np.array([self._offset + starts[index] for index in order], np.int64)
        logits = self._run(tokens=pad(rows), start=start, last=last_positions(rows))["logits"]
        return logits if order == sorted(order) else logits[np.argsort(order)]

    def _compact(self, lengths: Mapping[int, int]) -> None:
        """Move the sequences that go on into the first rows, so that finished ones cost nothing."""
        count = len(lengths)
        holes = [row for row in range(count) if self._slots[row] not in lengths]
        movers = [row for row in range(count, len(self._slots)) if self._slots[row] in lengths]
        for hole, mover in zip(holes, movers, strict=True):
            self._slots[hole] = self._slots[mover]
            used = slice(self._offset, self._offset + lengths[self._slots[hole]])
            for tensor in self._cache.values():
                tensor[hole, :, used] = tensor[mover, :, used]
            for tensor in self._memory.values():
                tensor[hole] = tensor[mover]
        del self._slots[count:]
        self._bind()

    def _bind(self) -> None:
        state = {name: tensor[: len(self._slots)] for name, tensor in (self._cache | self._memory).items()}
        self._run = self._engine.bind(self._graph, state)
