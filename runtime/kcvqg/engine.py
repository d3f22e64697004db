"""What the pipeline needs from whatever runs the graphs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

T = TypeVar("T")
Tensor = Any  # an array on the engine's device. It has `copy`, and its first axis can be indexed and sliced.

UPDATED = "_updated"  # the output `name + UPDATED` is the state tensor `name`, written in place


@dataclass(frozen=True)
class Frame:
    pixels: np.ndarray  # uint8 [height, width, 3]
    bgr: bool = False


class Graph(Protocol):
    def __call__(self, **inputs: Tensor) -> dict[str, Tensor]:
        """An input is a NumPy array, a Tensor, or a list of its rows as Tensors or lists in turn."""


class LanguageModel(Protocol):
    """Continues several sequences together. They are arrays of `kcvqg_kernels.select_token.SEQUENCE`."""

    rows: int  # sequences at once
    room: int  # tokens that a sequence can hold

    def begin(
        self, prompts: Sequence[Sequence[int]], sequences: np.ndarray, memory: Mapping[str, Tensor]
    ) -> None:
        """Read the prompts and choose each first token. `memory` holds further inputs of the graph."""

    def step(self) -> None:
        """Choose each live sequence's next token."""

    def sequences(self) -> np.ndarray:
        """As they stand. A GPU is already at work on the next step."""


class Engine(Protocol):
    device: str
    frame_pixels: int  # the largest frame that `pixels` resizes faster than Pillow

    def submit(self, work: Callable[[], T]) -> Future[T]:
        """Run `work` when no other is running. The methods below are for such work alone."""

    def preloading(self, graphs: Sequence[str]) -> AbstractContextManager[None]:
        """A block that will bind these graphs, in this order. The engine may load them meanwhile."""

    def rows(self, graph: str) -> int:
        """The most rows to give a graph at once."""

    def zeros(self, shape: tuple[int, ...], dtype: str) -> Tensor: ...

    def get(self, tensor: Tensor) -> np.ndarray: ...

    def pixels(self, frame: Frame) -> Tensor:
        """The vision tower's input: [3, size, size]."""

    def bind(self, graph: str, state: Mapping[str, Tensor] | None = None) -> Graph:
        """The graph, with the inputs in `state`, from `zeros`, staying as they are from call to call."""

    def language_model(self, graph: str, length: int, prefix: Sequence[int] = ()) -> LanguageModel:
        """With a KV cache of `length` tokens. `prefix` comes before each prompt, and is computed once."""


def batches(count: int, size: int) -> Iterator[slice]:
    return (slice(first, first + size) for first in range(0, count, size))
