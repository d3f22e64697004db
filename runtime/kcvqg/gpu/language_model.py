"""Decoding on the GPU. A kernel feeds each step from the last, so the host only learns when to stop."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from kcvqg.gpu.cuda import Array, Gpu
from kcvqg.gpu.graph import GpuGraph
from kcvqg.tokens import last_positions, pad
from kcvqg_kernels.select_token import CUT, SEQUENCE, THREADS


class GpuModel:
    def __init__(
        self,
        gpu: Gpu,
        graph: GpuGraph,
        select: Callable[..., None],
        kinds: np.ndarray,
        length: int,
        prefix: Sequence[int],
    ) -> None:
        self._gpu, self._graph, self._select, self._kinds = gpu, graph, select, gpu.put(kinds)
        self.rows, self.room = len(graph.buffers["start"]), length - len(prefix)
        self._sequences = gpu.empty((self.rows,), SEQUENCE)
        self._older, self._newer = (gpu.mailbox(self._sequences.nbytes) for _ in range(2))
        self._offset = 0
        if prefix:
            self._read([prefix] * self.rows, {})
            self._offset = len(prefix)

    def begin(
        self, prompts: Sequence[Sequence[int]], sequences: np.ndarray, memory: Mapping[str, Array]
    ) -> None:
        self._count, self._padded = len(prompts), self._read(prompts, memory)
        padded = np.zeros(self._padded, SEQUENCE)
        padded[: self._count] = sequences
        padded["state"][self._count :] = CUT
        padded["position"] += self._offset
        self._gpu.write(self._sequences[: self._padded], padded)
        self._choose()
        self.step()  # one ahead, so that the GPU has work while the host reads

    def step(self) -> None:
        self._graph.launch(self._padded, 1)
        self._choose()

    def sequences(self) -> np.ndarray:
        return self._older.read()

    def _read(self, prompts: Sequence[Sequence[int]], memory: Mapping[str, Array]) -> int:
        start = np.full(len(prompts), self._offset, np.int64)
        rows, tokens = self._graph.write(
            {"tokens": pad(prompts), "start": start, "last": last_positions(prompts), **memory}
        )
        self._graph.launch(rows, tokens)
        return rows

    def _choose(self) -> None:
        logits, *feed = (self._graph.buffers[name] for name in ("logits", "tokens", "start", "last"))
        self._select(self._padded, THREADS, logits, self._kinds, len(self._kinds), self._sequences, *feed)
        self._older, self._newer = self._newer, self._older
        self._newer.post(self._sequences[: self._count])
