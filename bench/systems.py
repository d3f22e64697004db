"""What both benchmarks need: the PyTorch reference for a bundle, and the names of the hardware."""

import platform
import re
from importlib.metadata import distributions
from pathlib import Path

from kcvqg.bundle import WEIGHTS, Bundle
from kcvqg.cores import available_cores
from kcvqg.engine import Engine
from kcvqg.errors import KcvqgError

LIBRARIES = ("onnxruntime", "onnxruntime-gpu", "torch", "tensorrt", "tensorrt_rtx_cu13", "llama_cpp_python")


def eager_engine(bundle: Bundle, *, on_gpu: bool = False) -> Engine:
    """The bundle's modules in fp32 PyTorch, with their adapters merged."""
    import torch

    from kcvqg_export.lora import merge_adapters
    from kcvqg_export.model import Kcvqg
    from kcvqg_export.torch_engine import TorchEngine

    if on_gpu and not torch.cuda.is_available():
        raise KcvqgError("eager PyTorch on the same GPU needs a CUDA build of PyTorch: install one")
    torch.set_num_threads(available_cores())
    model = Kcvqg.load(bundle.path / WEIGHTS)
    merge_adapters(model)
    return TorchEngine(bundle, model.to("cuda" if on_gpu else "cpu"))


def hardware(*, on_gpu: bool = False) -> str:
    if on_gpu:
        from kcvqg.gpu.cuda import Gpu

        return Gpu().name
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{named[1] if named else platform.machine()}, {available_cores()} cores"


def machine() -> str:
    versions = sorted({f"{each.name} {each.version}" for each in distributions() if each.name in LIBRARIES})
    return f"{hardware()}; {', '.join(versions)}"
