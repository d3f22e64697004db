"""From a device's name to its engine."""

import logging
from collections.abc import Callable
from importlib import import_module
from typing import Literal, get_args

from kcvqg.bundle import Bundle
from kcvqg.engine import Engine, T
from kcvqg.errors import DeviceError, KcvqgError
from kcvqg.ort_engine import OrtEngine

Device = Literal["auto", "tensorrt", "cuda", "torch", "cpu"]

# Best first: the module with its `Runner`, and what to install for it. They are imported
# by name because each needs its own libraries, and PyTorch's is no part of the runtime.
GPU_DEVICES = {
    "tensorrt": ("kcvqg.gpu.tensorrt_runner", "kcvqg's `tensorrt` extra"),
    "cuda": ("kcvqg.gpu.ort_runner", "kcvqg's `gpu` extra"),
    "torch": ("kcvqg_export.torch_runner", "kcvqg's `export` extra with a CUDA build of PyTorch"),
}

log = logging.getLogger("kcvqg")


def on_device(device: str, bundle: Bundle, threads: int | None, load: Callable[[Engine], T]) -> T:
    """`load` on the device's engine or, for "auto", on the best one where it succeeds."""
    if device not in get_args(Device):
        raise KcvqgError(f"device is one of {', '.join(get_args(Device))}, not {device!r}")
    if device in GPU_DEVICES:
        return load(gpu_engine(device, bundle))
    if device == "auto" and bundle.manifest.target == "gpu":
        reasons = []
        for name in GPU_DEVICES:
            try:
                return load(gpu_engine(name, bundle))
            except DeviceError as error:
                log.info("not using %s: %s", name, error)
                reasons.append(str(error))
        log.warning(
            "This bundle is for a GPU but runs on the CPU, slowly: %s", "; ".join(dict.fromkeys(reasons))
        )
    return load(OrtEngine(bundle, threads))


def gpu_engine(device: str, bundle: Bundle) -> Engine:
    if bundle.manifest.target != "gpu":
        raise DeviceError(
            f"{bundle.path} is a bundle for a CPU: for {device}, make one with `kcvqg-export --target gpu`"
        )
    module, packages = GPU_DEVICES[device]
    try:
        from kcvqg.gpu.engine import GpuEngine

        return GpuEngine(bundle, device, lambda gpu: import_module(module).Runner(bundle, gpu))
    except ImportError as error:
        raise DeviceError(f"{device} cannot start ({error}): install {packages}") from error
