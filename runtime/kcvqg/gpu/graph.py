"""A graph on buffers that never move, with a CUDA graph for each of a few rounded shapes."""

from collections.abc import Mapping

import numpy as np

from kcvqg.bundle import GPU_TOKENS, Signature
from kcvqg.engine import Tensor
from kcvqg.gpu.cuda import Array, Gpu
from kcvqg.gpu.runner import Launch, Planner

TOKEN_STEP = 8


class GpuGraph:
    def __init__(
        self, gpu: Gpu, planner: Planner, signature: Signature, rows: int, state: Mapping[str, Array]
    ) -> None:
        self._gpu, self._planner, self._signature, self._state = gpu, planner, signature, state
        self._rows = min([rows, *map(len, state.values())])
        self._specs = signature.inputs | signature.outputs
        self.buffers = {
            name: gpu.zeros(spec.full_shape(self._rows, GPU_TOKENS), spec.dtype)
            for name, spec in self._specs.items()
        }
        self._launches: dict[tuple[int, int], Launch] = {}

    def __call__(self, **inputs: Tensor) -> dict[str, Array]:
        rows, tokens = self.write(inputs)
        self.launch(rows, tokens)
        count = len(next(iter(inputs.values())))
        return {name: self.buffers[name][:count].copy() for name in self._signature.outputs}

    def write(self, inputs: Mapping[str, Tensor]) -> tuple[int, int]:
        """Fill the input buffers. Gives the rows and tokens to launch with, both rounded up."""
        count = len(next(iter(inputs.values())))
        rows = min(1 << (count - 1).bit_length(), self._rows)
        tokens = inputs["tokens"].shape[1] if self._signature.takes_any_length else 1
        if tokens > 1:
            start = int(inputs["start"].max()) if "start" in inputs else 0
            tokens = min(tokens + -tokens % TOKEN_STEP, GPU_TOKENS - start)
        for name, value in inputs.items():
            target = self._view(name, rows, tokens)
            if isinstance(value, np.ndarray):
                # Spare rows and tokens repeat the last ones, since stale positions could be out of range.
                for axis, size in enumerate(target.shape[:2]):
                    if size > value.shape[axis]:
                        value = value.take(np.arange(size), axis, mode="clip")
                self._gpu.write(target, value)
            else:
                self._write_rows(target[:count], value)
        return rows, tokens

    def launch(self, rows: int, tokens: int) -> None:
        if (rows, tokens) not in self._launches:
            tensors = {name: self._view(name, rows, tokens) for name in self._specs}
            state = {name: tensor[:rows] for name, tensor in self._state.items()}
            self._launches[rows, tokens] = self._planner(tensors | state)
        self._launches[rows, tokens]()

    def _view(self, name: str, rows: int, tokens: int) -> Array:
        return self.buffers[name].view(self._specs[name].full_shape(rows, tokens))

    def _write_rows(self, target: Array, value: Tensor) -> None:
        if isinstance(value, Array):
            self._gpu.write(target, value)
        else:
            for index, row in enumerate(value):
                self._write_rows(target[index], row)
