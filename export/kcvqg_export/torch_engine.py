"""The PyTorch engine: the reference that exported graphs are held to."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from kcvqg.engine import Graph


def arguments(tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    """A graph's named tensors as its module's arguments, where the KV cache is one list."""
    cached = [name for name in tensors if name.startswith(("key_", "value_"))]
    others = {name: tensor for name, tensor in tensors.items() if name not in cached}
    return others | {"cache": [tensors[name] for name in cached]} if cached else others


class TorchEngine:
    device = "torch"

    def __init__(self, model: nn.Module) -> None:
        self._model = model

    def put(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(array))

    def bind(self, graph: str, state: Mapping[str, Tensor] | None = None) -> Graph:
        module: Any = self._model.get_submodule(graph)

        @torch.no_grad()
        def run(**inputs: np.ndarray) -> dict[str, np.ndarray]:
            tensors = {name: self.put(array) for name, array in inputs.items()} | dict(state or {})
            results = module(**arguments(tensors))
            return {name: result.numpy() for name, result in zip(module.outputs, results, strict=False)}

        return run
