"""What both benchmarks need: the PyTorch reference for a bundle, and the names of the hardware."""

import platform
import re
import sys
from importlib.metadata import distributions
from pathlib import Path

from kcvqg.bundle import WEIGHTS, Bundle
from kcvqg.cores import available_cores
from kcvqg.engine import Engine

LIBRARIES = {"onnxruntime", "onnxruntime-gpu", "torch", "transformers"}
LIBRARIES |= {"tensorrt", "tensorrt_rtx_cu13", "llama_cpp_python"}


def eager_engine(bundle: Bundle) -> Engine:
    """The bundle's own modules in fp32 PyTorch, with their adapters merged."""
    import torch

    from kcvqg_export.lora import merge_adapters
    from kcvqg_export.model import Kcvqg
    from kcvqg_export.torch_engine import TorchEngine

    torch.set_num_threads(available_cores())
    model = Kcvqg.load(bundle.path / WEIGHTS)
    merge_adapters(model)
    return TorchEngine(bundle, model)


def hardware(*, on_gpu: bool = False) -> str:
    if on_gpu:
        from kcvqg.gpu.cuda import Gpu

        return Gpu().name
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{named[1] if named else platform.machine()}, {available_cores()} cores"


def machine(*sites: Path) -> str:
    """`sites` are further folders of packages."""
    installed = distributions(path=[*map(str, sites), *sys.path])
    versions = sorted({f"{each.name} {each.version}" for each in installed if each.name in LIBRARIES})
    return f"{hardware()}; {', '.join(versions)}"
