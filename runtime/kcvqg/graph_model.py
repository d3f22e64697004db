"""A language model graph on the host, with a KV cache that is allocated once and written in place."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from kcvqg.engine import Tensor
from kcvqg.host_model import HostModel
from kcvqg.tokens import last_positions, pad, share_tokens

if TYPE_CHECKING:
    from kcvqg.host_engine import HostEngine


class GraphModel(HostModel):
    def __init__(self, engine: "HostEngine", graph: str, length: int, prefix: Sequence[int]) -> None:
        self._engine, self._graph = engine, graph
        self.rows, self.room, self.kinds = (
            engine.rows(graph),
            length - len(prefix),
            engine.bundle.kinds(graph),
        )
        self._cache = engine.bundle.manifest.caches[graph].empty(engine, self.rows, length)
        self._shares = "kept" in engine.bundle.manifest.graphs[graph].inputs
        self._primed = 1  # rows that hold the prefix; the others' memory is untouched until they are needed
        self._offset = 0
        engine.bind(graph)  # loads it, so that the first request need not
        if prefix:
            self.reset(1, {})
            self.logits([0], [prefix], [0])
            self._offset = len(prefix)

    def reset(self, count: int, memory: Mapping[str, np.ndarray]) -> None:
        if count > self._primed:
            for tensor in self._cache.values():
                tensor[self._primed : count, :, : self._offset] = tensor[:1, :, : self._offset]
            self._primed = count
        # Copied, because rows move as sequences end.
        self._memory: dict[str, Tensor] = {
            name: self._engine.put(np.array(rows)) for name, rows in memory.items()
        }
        self._slots = list(range(count))  # the sequence in each row of the cache
        self._bind()

    def logits(
        self, sequences: Sequence[int], tokens: Sequence[Sequence[int]], starts: Sequence[int]
    ) -> np.ndarray:
        order, inputs = self._arranged(sequences, tokens, starts)
        logits = self._run(**inputs)["logits"]
        return logits if order == sorted(order) else logits[np.argsort(order)]

    def _arranged(
        self, sequences: Sequence[int], tokens: Sequence[Sequence[int]], starts: Sequence[int], least: int = 1
    ) -> tuple[list[int], dict[str, np.ndarray]]:
        """For each row of the cache its index in `sequences`, and the inputs, `least` tokens or wider."""
        if len(sequences) < len(self._slots):
            self._compact(dict(zip(sequences, starts, strict=True)))
        order = [sequences.index(sequence) for sequence in self._slots]
        rows = [tokens[index] for index in order]
        start = np.array([self._offset + starts[index] for index in order], np.int64)
        width = max(least, *map(len, rows))
        sharing = share_tokens(rows, width, same_past=not any(starts)) if self._shares else {}
        return order, {"tokens": pad(rows, width), "start": start, "last": last_positions(rows), **sharing}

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
