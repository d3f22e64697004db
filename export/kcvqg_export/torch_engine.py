"""Eager PyTorch: the reference that exported graphs are held to."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from kcvqg.bundle import Bundle
from kcvqg.engine import Graph
from kcvqg.host_engine import HostEngine


def arguments(tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    """A graph's named tensors as its module's arguments, where the KV cache is one list."""
    cached = [name for name in tensors if name.startswith(("key_", "value_"))]
    others = {name: tensor for name, tensor in tensors.items() if name not in cached}
    return others | {"cache": [tensors[name] for name in cached]} if cached else others


def eager_graph(module: Any, state: Mapping[str, Tensor] | None = None) -> Graph:
    place = next(chain(module.parameters(), module.buffers())).device

    @torch.no_grad()
    def run(**inputs: Any) -> dict[str, np.ndarray]:
        tensors = {name: torch.tensor(np.asarray(rows), device=place) for name, rows in inputs.items()}
        results = module(**arguments(tensors | dict(state or {})))
        return {name: result.cpu().numpy() for name, result in zip(module.outputs, results, strict=False)}

    return run


class TorchEngine(HostEngine):
    """The model as it is, wherever it is, with its KV caches in fp32."""

    device = "eager"

    def __init__(self, bundle: Bundle, model: nn.Module) -> None:
        super().__init__(bundle)
        self._model, self._place = model, next(model.parameters()).device

    def put(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, dtype=torch.float32, device=self._place)

    def bind(self, graph: str, state: Mapping[str, Tensor] | None = None) -> Graph:
        return eager_graph(self._model.get_submodule(graph), state)
