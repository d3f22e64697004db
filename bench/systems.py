"""What both benchmarks need: the PyTorch reference for a bundle, and a line naming the machine."""

import platform
import re
from importlib.metadata import version
from pathlib import Path

from kcvqg import KcvqgError, QuestionGenerator
from kcvqg.bundle import Bundle
from kcvqg.ort_engine import available_cores
from kcvqg.records import Knowledge


def eager(bundle: Bundle, weights: Path, knowledge: Knowledge = "objects") -> QuestionGenerator:
    """The same pipeline, caches included, on the PyTorch modules in fp32 with their adapters merged."""
    import torch

    from kcvqg_export.lora import merge_adapters
    from kcvqg_export.model import Kcvqg
    from kcvqg_export.torch_engine import TorchEngine

    if bundle.manifest.target != "cpu":
        raise KcvqgError("the benchmarks need a bundle exported with --target cpu")
    torch.set_num_threads(available_cores())
    model = Kcvqg.load(weights)
    merge_adapters(model)
    return QuestionGenerator(bundle, TorchEngine(model), knowledge)


def machine() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    libraries = ", ".join(f"{name} {version(name)}" for name in ("onnxruntime", "torch"))
    return f"{named[1] if named else platform.machine()}, {available_cores()} cores; {libraries}"
