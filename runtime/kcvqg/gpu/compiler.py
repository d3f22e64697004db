"""Compiling a kernel with NVRTC, which comes as a Python package and needs no CUDA toolkit."""

from cuda.bindings import nvrtc

from kcvqg.errors import DeviceError
from kcvqg.gpu.status import call
from kcvqg_kernels import HEADER, SOURCES


def compile_kernel(name: str, architecture: int) -> bytes:
    """The cubin for a compute capability, such as 87."""
    source, header = SOURCES[name].read_bytes(), HEADER.read_bytes()
    try:
        program = call(nvrtc.nvrtcCreateProgram, source, name.encode(), 1, [header], [HEADER.name.encode()])
    except RuntimeError as error:
        raise DeviceError("NVRTC is not installed: install the nvidia-cuda-nvrtc package") from error
    try:
        options = [f"--gpu-architecture=sm_{architecture}".encode(), b"--std=c++17"]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status:
            log = bytearray(call(nvrtc.nvrtcGetProgramLogSize, program))
            call(nvrtc.nvrtcGetProgramLog, program, log)
            raise DeviceError(f"NVRTC cannot compile {name} for sm_{architecture}: {log[:-1].decode()}")
        cubin = bytearray(call(nvrtc.nvrtcGetCUBINSize, program))
        call(nvrtc.nvrtcGetCUBIN, program, cubin)
        return bytes(cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
