"""`device="torch"`: the PyTorch modules in fp16, replayed as CUDA graphs."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from kcvqg.bundle import WEIGHTS, Bundle
from kcvqg.errors import DeviceError, KcvqgError
from kcvqg.gpu.cuda import Array, Gpu
from kcvqg.gpu.runner import Launch, Planner, Verify, first_working
from kcvqg_export.fused import Kernels, fuse
from kcvqg_export.lora import merge_adapters
from kcvqg_export.model import Kcvqg
from kcvqg_export.quantize import to_fp16
from kcvqg_export.torch_engine import arguments

# Not cuDNN's, which compiles a plan for each new shape while a request waits.
ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class Runner:
    memory = "cuda"

    def __init__(self, bundle: Bundle, gpu: Gpu) -> None:
        self.join_stream(gpu)
        try:
            self._model = Kcvqg.load(bundle.path / WEIGHTS, offline=True)
        except KcvqgError as error:
            raise DeviceError(f"torch reads the base models from Hugging Face's cache: {error}") from error
        merge_adapters(self._model)
        to_fp16(self._model)
        self.fuse(gpu)

    def fuse(self, gpu: Gpu) -> None:
        fuse(self._model, Kernels(gpu))

    def join_stream(self, gpu: Gpu) -> None:
        if not torch.cuda.is_available():
            raise DeviceError(f"PyTorch {torch.__version__} cannot use the GPU: install a CUDA build of it")
        self._pool = torch.cuda.graph_pool_handle()
        # A pool cannot be used again once all its graphs are gone.
        self._graphs: list[torch.cuda.CUDAGraph] = []
        torch.cuda.set_stream(torch.cuda.ExternalStream(gpu.stream))  # for this thread, the engine's own

    def tensor(self, array: Array) -> Tensor:
        """Over the same memory."""
        return torch.as_tensor(array, device=self.memory)

    def capture(self, run: Callable[[], None]) -> Launch:
        run()  # libraries set themselves up on their first call, which cannot be captured
        self._graphs.append(graph := torch.cuda.CUDAGraph())
        # Results are copied out and runs never overlap, so the graphs can share their memory in any order.
        # `torch.cuda.graph` would also stop the whole device and empty the application's memory cache.
        graph.capture_begin(self._pool, capture_error_mode="relaxed")
        try:
            run()
        finally:
            graph.capture_end()
        return graph.replay

    def load(self, graph: str, rows: int, verify: Verify) -> Planner:
        def attempt() -> Planner:
            return verify(partial(self._plan, self._model.get_submodule(graph).to(self.memory)))

        return first_working([attempt], f"PyTorch cannot run the {graph} graph on the GPU")

    def _plan(self, module: Any, arrays: Mapping[str, Array]) -> Launch:
        tensors = {name: self.tensor(array) for name, array in arrays.items()}
        outputs = [tensors.pop(name) for name in module.outputs]

        @torch.no_grad()
        @sdpa_kernel(ATTENTION)
        def run() -> None:
            for output, result in zip(outputs, module(**arguments(tensors)), strict=False):
                output.copy_(result)

        return self.capture(run)
