"""Compiling a kernel with NVRTC, which comes as a Python package and needs no CUDA toolkit."""

from typing import Any

from cuda.bindings import nvrtc

from kcvqg.errors import DeviceError
from kcvqg_kernels import SOURCES


def compile_kernel(name: str, architecture: int) -> bytes:
    """The cubin for a compute capability, such as 87."""
    try:
        program = _checked(nvrtc.nvrtcCreateProgram(SOURCES[name].read_bytes(), name.encode(), 0, [], []))
    except RuntimeError as error:
        raise DeviceError("NVRTC is not installed: install the nvidia-cuda-nvrtc package") from error
    try:
        options = [f"--gpu-architecture=sm_{architecture}".encode(), b"--std=c++17"]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status:
            log = bytearray(_checked(nvrtc.nvrtcGetProgramLogSize(program)))
            _checked(nvrtc.nvrtcGetProgramLog(program, log))
            raise DeviceError(f"NVRTC cannot compile {name} for sm_{architecture}: {log[:-1].decode()}")
        cubin = bytearray(_checked(nvrtc.nvrtcGetCUBINSize(program)))
        _checked(nvrtc.nvrtcGetCUBIN(program, cubin))
        return bytes(cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _checked(result: tuple[Any, ...]) -> Any:
    if result[0]:
        raise DeviceError(f"NVRTC failed with {result[0].name}")
    return result[-1]
