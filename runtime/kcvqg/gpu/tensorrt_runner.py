"""`device="tensorrt"`: engines from the cache or built on first use, replayed as CUDA graphs."""

import logging
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from kcvqg.bundle import Bundle
from kcvqg.engine import UPDATED
from kcvqg.gpu.cuda import Array, Gpu
from kcvqg.gpu.engine_cache import CachedEngine
from kcvqg.gpu.runner import Launch, Planner, Verify, first_working
from kcvqg.gpu.tensorrt_library import LOG, PROMPT, RTX, STEP, VERSION, build, profiles, trt

OWN_MEMORY = trt.ExecutionContextAllocationStrategy.USER_MANAGED

log = logging.getLogger("kcvqg")


class Runner:
    def __init__(self, bundle: Bundle, gpu: Gpu) -> None:
        self._bundle, self._gpu = bundle, gpu

    def load(self, graph: str, rows: int, verify: Verify) -> Planner:
        shapes = profiles(self._bundle, graph, rows)
        cached = CachedEngine.of(self._bundle, graph, shapes, VERSION, self._gpu.name, self._gpu.architecture)

        def from_cache(engine: memoryview) -> Planner:
            return verify(self.planner(engine))

        def from_graph(path: Path) -> Planner:
            # A warning, so that it shows where the program has not set up logging.
            log.warning(
                "Building a TensorRT engine for %s. This happens once and may take minutes.", path.name
            )
            start, engine = time.monotonic(), build(path, shapes)
            planner = verify(self.planner(engine))
            cached.write(engine)
            log.warning("Built and checked %s in %.0f s.", path.name, time.monotonic() - start)
            return planner

        attempts = [partial(from_graph, path) for path in self._bundle.spellings(graph)]
        if (stored := cached.read()) is not None:
            attempts.insert(0, partial(from_cache, stored))
        return first_working(attempts, f"TensorRT cannot run the {graph} graph")

    def planner(self, engine: memoryview) -> Planner:
        return _Engine(self._gpu, engine)


class _Engine:
    def __init__(self, gpu: Gpu, serialized: memoryview) -> None:
        self._gpu, self._runtime = gpu, trt.Runtime(LOG)
        self._engine = self._runtime.deserialize_cuda_engine(serialized)
        LOG.require(self._engine is not None, "load the engine")
        # Runs follow each other on one stream, so all contexts can share their working memory.
        self._scratch = gpu.empty((self._engine.device_memory_size_v2,), "uint8")
        self._spares: dict[str, Array] = {}
        if RTX:
            # TensorRT-RTX swaps in faster kernels as it runs, so it must capture its graphs itself.
            self._settings = self._engine.create_runtime_config()
            self._settings.set_execution_context_allocation_strategy(OWN_MEMORY)
            self._settings.cuda_graph_strategy = trt.CudaGraphStrategy.WHOLE_GRAPH_CAPTURE

    def __call__(self, tensors: Mapping[str, Array]) -> Launch:
        """A context for each set of shapes, since a captured graph depends on its context's state."""
        context, stream = self._context(), self._gpu.stream
        stepping = self._engine.num_optimization_profiles > STEP and tensors["tokens"].shape[1] == 1
        LOG.require(
            context.set_optimization_profile_async(STEP if stepping else PROMPT, stream), "set a profile"
        )
        context.set_device_memory(self._scratch.pointer, self._scratch.nbytes)
        copies = []
        for index in range(self._engine.num_io_tensors):
            name = self._engine.get_tensor_name(index)
            tensor = tensors[name.removesuffix(UPDATED)]
            if self._engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT:
                LOG.require(context.set_input_shape(name, trt.Dims(list(tensor.shape))), f"take {name}")
            elif name.endswith(UPDATED) and not self._in_place(name):
                cache, tensor = tensor, self._spare(name, tensor)
                copies.append((cache, tensor))
            LOG.require(context.set_tensor_address(name, tensor.pointer), f"take {name}")

        def run() -> None:
            LOG.require(context.execute_async_v3(stream), "run the engine")
            for cache, spare in copies:
                self._gpu.write(cache, spare)

        if RTX:
            return run
        run()  # the first run after a change of shapes does work that cannot be captured
        return self._gpu.capture(run)

    def _context(self) -> trt.IExecutionContext:
        if RTX:
            context = self._engine.create_execution_context(self._settings)
        else:
            context = self._engine.create_execution_context(OWN_MEMORY)
        LOG.require(context is not None, "create an execution context")
        return context

    def _in_place(self, name: str) -> bool:
        """False where the cache is updated by a plain scatter, whose output must not be its input."""
        return hasattr(self._engine, "get_aliased_input_tensor") and bool(
            self._engine.get_aliased_input_tensor(name)
        )

    def _spare(self, name: str, like: Array) -> Array:
        if name not in self._spares or self._spares[name].nbytes < like.nbytes:
            self._spares[name] = self._gpu.empty(like.shape, like.dtype)
        return self._spares[name].view(like.shape)
