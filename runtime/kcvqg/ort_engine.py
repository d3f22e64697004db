"""The ONNX Runtime engine, on the CPU."""

import mmap
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from math import prod
from types import ModuleType
from typing import Any

import numpy as np

from kcvqg.bundle import PROBE, PROBE_WIDTH, Bundle
from kcvqg.cores import available_cores
from kcvqg.engine import UPDATED, Graph, LanguageModel, Tensor
from kcvqg.errors import DeviceError, KcvqgError
from kcvqg.graph_model import GraphModel
from kcvqg.guessing_model import GuessingModel
from kcvqg.host_engine import HostEngine
from kcvqg.lookahead_model import LookaheadModel

# Each graph has its own threads. Spinning for long after a run, they would starve the next graph's.
BRIEF_SPIN = "session.intra_op.spin_duration_us", "300"
SETTINGS = (
    BRIEF_SPIN,
    # The fused operator takes ten times as long as the two that it replaces.
    ("optimization.disable_specified_optimizers", "SkipLayerNormFusion"),
)


def import_onnxruntime(extra: str = "cpu") -> ModuleType:
    """ONNX Runtime with its telemetry off. It reads the variable once, as it is imported."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        import onnxruntime
    except ImportError as error:
        raise DeviceError(f"ONNX Runtime is not installed: install kcvqg with its `{extra}` extra") from error
    onnxruntime.disable_telemetry_events()  # for a host program that imported it first
    return onnxruntime


class OrtEngine(HostEngine):
    device = "cpu"

    def __init__(self, bundle: Bundle, threads: int | None = None) -> None:
        super().__init__(bundle)
        self._ort = import_onnxruntime()
        self._sessions: dict[str, Any] = {}
        self._coming: dict[str, Future[Any]] = {}
        self._threads, self._settings = threads or available_cores(), dict(SETTINGS)
        if self._saturates():
            # Unsigned weights are exact everywhere, but take half as long again where signed ones are too.
            self._settings["session.x64quantprecision"] = "1"

    def _saturates(self) -> bool:
        """Whether sums of 8-bit products overflow 16 bits on this CPU, as on x86 without VNNI."""
        largest = np.full((4, PROBE_WIDTH), 255, np.uint8)
        return bool((self.bind(PROBE)(rows=largest)["sums"] != PROBE_WIDTH * 255 * 127).any())

    @contextmanager
    def preloading(self, graphs: Sequence[str]) -> Iterator[None]:
        """ONNX Runtime loads without the GIL, so the block can parse its tokenizers on another core."""
        pool = ThreadPoolExecutor(1)
        try:
            if self._threads > 1:
                self._coming = {
                    each: pool.submit(self._load, each) for each in graphs if each not in self._sessions
                }
            yield
        finally:
            pool.shutdown(cancel_futures=True)
            self._coming = {}

    def put(self, array: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(array)

    def zeros(self, shape: tuple[int, ...], dtype: str) -> np.ndarray:
        # NumPy would ask for huge pages, and a KV cache's unused slots would then take memory too.
        pages = mmap.mmap(-1, prod(shape) * np.dtype(dtype).itemsize, access=mmap.ACCESS_COPY)
        return np.frombuffer(pages, dtype).reshape(shape)

    def language_model(self, graph: str, length: int, prefix: Sequence[int] = ()) -> LanguageModel:
        inputs = self.bundle.manifest.graphs[graph].inputs
        kind = LookaheadModel if "scored" in inputs else GuessingModel if "extra" in inputs else GraphModel
        return kind(self, graph, length, prefix)

    def bind(self, graph: str, state: Mapping[str, np.ndarray] | None = None) -> Graph:
        session = self._session(graph)
        binding = session.io_binding()
        held = {name: self._ort.OrtValue.ortvalue_from_numpy(array) for name, array in (state or {}).items()}
        outputs = [output.name for output in session.get_outputs()]
        results = [name for name in outputs if not name.endswith(UPDATED)]
        for name in results:  # bound first, so that they lead the list of outputs
            binding.bind_output(name)
        for name, value in held.items():
            binding.bind_ortvalue_input(name, value)
            if name + UPDATED in outputs:
                binding.bind_ortvalue_output(name + UPDATED, value)

        def run(**inputs: Tensor) -> dict[str, np.ndarray]:
            # The binding keeps only pointers, so the arrays behind them must be referenced from here.
            held.update({name: np.ascontiguousarray(array) for name, array in inputs.items()})
            for name in inputs:
                binding.bind_cpu_input(name, held[name])
            for name in results:  # a fresh buffer each time: shapes change, and callers keep results
                binding.bind_output(name)
            session.run_with_iobinding(binding)
            values = binding.get_outputs_as_ortvaluevector()
            return {name: np.array(values[index].numpy()) for index, name in enumerate(results)}

        return run

    def _session(self, graph: str) -> Any:
        if graph not in self._sessions:
            coming = self._coming.get(graph)
            self._sessions[graph] = coming.result() if coming else self._load(graph)
        return self._sessions[graph]

    def _load(self, graph: str) -> Any:
        path, options = self.bundle.graph(graph), self._ort.SessionOptions()
        # The lookahead runs between the LLM's passes, whose threads still hold the other cores.
        options.intra_op_num_threads = 1 if graph == "lookahead" else self._threads
        options.log_severity_level = 4  # errors reach the caller as exceptions
        # An arena keeps the most memory that its graph ever needed. Only the LLM's many small steps gain.
        options.enable_cpu_mem_arena = options.enable_mem_pattern = graph == "llm"
        if graph == "llm":  # it saves a fifth of the start, but its threads' heaps outlast `close`
            options.add_session_config_entry("session.prepack.enable_parallel", "1")
        for setting in self._settings.items():
            options.add_session_config_entry(*setting)
        try:
            return self._ort.InferenceSession(
                path, options, providers=["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise KcvqgError(f"cannot load {path} ({error}): export the bundle again") from error
