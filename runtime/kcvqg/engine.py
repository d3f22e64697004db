"""What the pipeline needs from whatever runs the graphs."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

Tensor = Any  # an array on the engine's device, sliced and assigned as in NumPy

UPDATED = "_updated"  # the output `name + UPDATED` is the state tensor `name`, written in place


class Graph(Protocol):
    def __call__(self, **inputs: np.ndarray) -> dict[str, np.ndarray]: ...


class Engine(Protocol):
    device: str

    def put(self, array: np.ndarray) -> Tensor:
        """The array on the device."""

    def bind(self, graph: str, state: Mapping[str, Tensor] | None = None) -> Graph:
        """The graph, with the inputs in `state` staying on the device from call to call."""
