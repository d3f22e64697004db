"""What the engines share whose results are NumPy arrays: ONNX Runtime on the CPU, and eager PyTorch."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from kcvqg.bundle import Bundle
from kcvqg.engine import Frame, Graph, LanguageModel, T, Tensor
from kcvqg.forks import refuse_forked
from kcvqg.graph_model import GraphModel
from kcvqg.images import normalize, squashed

# One photo already fills the matrix products, so a batch of them would only cost memory.
ROWS = {"vision": 1, "text": 4, "llm": 40, "fact_encoder": 12}
OTHER_ROWS = 8


class HostEngine(ABC):
    device: str
    frame_pixels = 0

    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle
        self._lock, self._process = threading.Lock(), os.getpid()

    @abstractmethod
    def put(self, array: np.ndarray) -> Tensor:
        """The array as a state tensor, which is sliced and assigned as in NumPy."""

    @abstractmethod
    def bind(self, graph: str, state: Mapping[str, Tensor] | None = None) -> Graph: ...

    def submit(self, work: Callable[[], T]) -> Future[T]:
        """In the caller's thread: the graphs leave no core free for it to do anything else with."""
        refuse_forked(self._process)  # before the lock, which a child may have inherited locked
        done: Future[T] = Future()
        with self._lock:
            done.set_result(work())
        return done

    def preloading(self, graphs: Sequence[str]) -> AbstractContextManager[None]:
        return nullcontext()

    def rows(self, graph: str) -> int:
        return ROWS.get(graph, OTHER_ROWS)

    def zeros(self, shape: tuple[int, ...], dtype: str) -> Tensor:
        return self.put(np.zeros(shape, dtype))

    def get(self, tensor: np.ndarray) -> np.ndarray:
        return tensor

    def pixels(self, frame: Frame) -> np.ndarray:
        form = self.bundle.manifest.image
        return normalize([squashed(frame, form.size)], form)[0]

    def language_model(self, graph: str, length: int, prefix: Sequence[int] = ()) -> LanguageModel:
        return GraphModel(self, graph, length, prefix)
