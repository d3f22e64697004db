"""The engine for every GPU device. They differ only in the runner that executes a graph."""

import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import numpy as np

from kcvqg.bundle import Bundle
from kcvqg.engine import Frame, LanguageModel, T
from kcvqg.errors import DeviceError, KcvqgError
from kcvqg.forks import refuse_forked
from kcvqg.gpu.cuda import Array, Gpu
from kcvqg.gpu.frames import FramePreparer
from kcvqg.gpu.graph import GpuGraph
from kcvqg.gpu.language_model import GpuModel
from kcvqg.gpu.runner import GraphRunner, Planner
from kcvqg.reference import TOLERANCE, reference_error
from kcvqg.tags import OBJECTS

# Requests in a batch. Each takes 25 MiB of the LLM's KV cache.
SMALL_BATCH, LARGE_BATCH, LARGE_MEMORY = 8, 64, 20 << 30


def graph_rows(graph: str, batch: int) -> int:
    return batch * OBJECTS if graph in ("llm", "fact_encoder") else batch


def _guarded(work: Callable[[], T]) -> T:
    try:
        return work()
    except (KcvqgError, ImportError):
        raise
    except Exception as error:  # the libraries' errors share no narrower base
        raise DeviceError(f"work on the GPU failed: {error!r}") from error


class GpuEngine:
    frame_pixels = 3840 * 2160

    def __init__(self, bundle: Bundle, device: str, runner: Callable[[Gpu], GraphRunner]) -> None:
        self._bundle, self.device = bundle, device
        self._planners: dict[str, Planner] = {}
        # CUDA's context, PyTorch's stream and ONNX Runtime's CUDA graphs all belong to a thread.
        self._thread, self._process = ThreadPoolExecutor(1, "kcvqg-gpu"), os.getpid()

        def start() -> None:
            self._gpu = Gpu()
            # A caller's Scene refers to the Gpu, and would keep all of its memory.
            weakref.finalize(self, self._gpu.release).atexit = False
            self._runner = runner(self._gpu)
            self._frames = FramePreparer(self._gpu, bundle.manifest.image)
            self._select = self._gpu.kernel("select_token")

        self.submit(start).result()

    def submit(self, work: Callable[[], T]) -> Future[T]:
        refuse_forked(self._process)
        return self._thread.submit(_guarded, work)

    def preloading(self, graphs: Sequence[str]) -> AbstractContextManager[None]:
        return nullcontext()

    def rows(self, graph: str) -> int:
        return graph_rows(graph, LARGE_BATCH if self._gpu.memory >= LARGE_MEMORY else SMALL_BATCH)

    def zeros(self, shape: tuple[int, ...], dtype: str) -> Array:
        return self._gpu.zeros(shape, dtype)

    def get(self, tensor: Array) -> np.ndarray:
        return self._gpu.get(tensor)

    def pixels(self, frame: Frame) -> Array:
        return self._frames(frame)

    def bind(self, graph: str, state: Mapping[str, Array] | None = None) -> GpuGraph:
        if graph not in self._planners:
            self._planners[graph] = self._runner.load(graph, self.rows(graph), partial(self._verify, graph))
        return self._graph(graph, self._planners[graph], state or {})

    def language_model(self, graph: str, length: int, prefix: Sequence[int] = ()) -> LanguageModel:
        cache = self._bundle.manifest.caches[graph].empty(self, self.rows(graph), length)
        return GpuModel(
            self._gpu, self.bind(graph, cache), self._select, self._bundle.kinds(graph), length, prefix
        )

    def _graph(self, graph: str, planner: Planner, state: Mapping[str, Array]) -> GpuGraph:
        return GpuGraph(self._gpu, planner, self._bundle.manifest.graphs[graph], self.rows(graph), state)

    def _verify(self, graph: str, planner: Planner) -> Planner:
        error = reference_error(self._bundle, graph, self, partial(self._graph, graph, planner))
        if not error <= TOLERANCE["gpu"]:  # also NaN
            raise DeviceError(f"its results differ from the bundle's references by {error:.1%}")
        return planner
