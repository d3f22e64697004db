"""`device="cuda"`: ONNX Runtime's CUDA provider, with IOBinding and its own CUDA graphs."""

import itertools
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from kcvqg.bundle import Bundle
from kcvqg.engine import UPDATED
from kcvqg.errors import DeviceError
from kcvqg.gpu.cuda import Array, Gpu
from kcvqg.gpu.runner import Launch, Planner, Verify, first_working
from kcvqg.ort_engine import import_onnxruntime

PROVIDER = "CUDAExecutionProvider"


class Runner:
    memory = "cuda"

    def __init__(self, bundle: Bundle, gpu: Gpu) -> None:
        self._bundle, self._gpu = bundle, gpu
        self._ort = import_onnxruntime("gpu")
        self._provider = self.provider()
        self._graph_ids = itertools.count(1)

    def provider(self) -> tuple[str, dict[str, str]]:
        if PROVIDER not in self._ort.get_available_providers():
            raise DeviceError(
                "this ONNX Runtime has no CUDA provider: uninstall onnxruntime, "
                "then install kcvqg with its `gpu` extra"
            )
        self._ort.preload_dlls()  # CUDA and cuDNN from their Python packages
        return PROVIDER, {"enable_cuda_graph": "1", "user_compute_stream": str(self._gpu.stream)}

    def load(self, graph: str, rows: int, verify: Verify) -> Planner:
        attempts = (partial(self._load, path, verify) for path in self._bundle.spellings(graph))
        return first_working(attempts, f"ONNX Runtime cannot run the {graph} graph on the GPU")

    def _load(self, path: Path, verify: Verify) -> Planner:
        options = self._ort.SessionOptions()
        options.intra_op_num_threads = 1  # the CPU only works out shapes
        options.log_severity_level = 4
        session = self._ort.InferenceSession(path, options, providers=[self._provider], enable_fallback=False)
        if session.get_providers()[0] != self._provider[0]:  # it falls back to the CPU without an error
            raise DeviceError("its CUDA provider did not start: are CUDA and cuDNN installed?")

        def plan(tensors: Mapping[str, Array]) -> Launch:
            binding = session.io_binding()
            for bind, nodes in (
                (binding.bind_input, session.get_inputs()),
                (binding.bind_output, session.get_outputs()),
            ):
                for node in nodes:
                    tensor = tensors[node.name.removesuffix(UPDATED)]
                    bind(node.name, self.memory, 0, tensor.dtype.type, tensor.shape, tensor.pointer)
            settings = self._ort.RunOptions()
            settings.add_run_config_entry("gpu_graph_id", str(next(self._graph_ids)))
            settings.add_run_config_entry("disable_synchronize_execution_providers", "1")
            return partial(session.run_with_iobinding, binding, settings)

        return verify(plan)
