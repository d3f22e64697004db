"""CUDA's driver played by host memory and the kernels' host build.

It lets the GPU engine's own logic run anywhere: buffers, padding, the decode loop. It says nothing about a
GPU. Where there is no real driver, each call is first offered to the real binding, which checks the
arguments before it finds the driver missing.
"""

import ctypes
import re
import textwrap
from functools import cache

import numpy as np
import torch
from cuda.bindings import driver as real

from kcvqg.gpu import ort_runner
from kcvqg_export import torch_runner


@cache
def has_driver():
    try:
        real.cuInit(0)
    except RuntimeError:
        return False
    return True


class HostDriver:
    def __init__(self, library, memory=8 << 30):
        self.calls, self.blocks = [], {}
        self._kernels, self._memory = ctypes.CDLL(str(library)), memory
        self._names, self._checked, self._graphs, self._recording = [b""], set(), [None], None

    def __getattr__(self, name):
        binding = getattr(real, name)
        if not name.startswith("cu"):
            return binding
        # The docstring lists the status, then each value that comes with it.
        returned = len(
            re.findall(
                r"^\S", textwrap.dedent(re.split(r"Returns\s+-------\n|See Also", binding.__doc__)[1]), re.M
            )
        )

        def call(*arguments):
            if not has_driver() and (key := (name, *map(type, arguments))) not in self._checked:
                self._checked.add(key)
                try:
                    binding(*arguments)
                except RuntimeError as error:
                    assert "driver" in str(error).lower() or "libcuda" in str(error)
            self.calls.append((name, arguments))
            action = getattr(type(self), f"_{name}", lambda *_: None)
            if self._recording is not None and name.endswith("Async"):
                value = self._recording.append(lambda: action(self, *arguments))
            else:
                value = action(self, *arguments)
            result = (real.CUresult.CUDA_SUCCESS, *([] if value is None else [value]))
            assert len(result) == returned, name
            return result

        call.__name__ = name
        setattr(self, name, call)
        return call

    def _inside(self, pointer, size):
        assert any(0 <= pointer - first <= len(block) - size for first, block in list(self.blocks.items()))
        return pointer

    def _cuDeviceGet(self, index):
        return real.CUdevice(index)

    def _cuDeviceGetAttribute(self, attribute, device):
        return {"MAJOR": 8, "MINOR": 7}[attribute.name[-5:]]

    def _cuDeviceGetName(self, length, device):
        return b"host".ljust(length, b"\0")

    def _cuDeviceTotalMem(self, device):
        return self._memory

    def _cuDevicePrimaryCtxRetain(self, device):
        return real.CUcontext(1)

    def _cuCtxPopCurrent(self):
        return real.CUcontext(1)

    def _cuStreamCreate(self, flags):
        return real.CUstream(1)

    def _cuEventCreate(self, flags):
        return real.CUevent(len(self.calls))

    def _cuMemAllocHost(self, size):
        block = np.full(size, 0xFF, np.uint8)  # NaN, if it is read before it is written
        self.blocks[block.ctypes.data] = block
        return block.ctypes.data

    def _cuMemAlloc(self, size):
        return real.CUdeviceptr(self._cuMemAllocHost(size))

    def _cuMemFree(self, pointer):
        del self.blocks[int(pointer)]

    _cuMemFreeHost = _cuMemFree

    def _cuMemsetD8Async(self, pointer, value, size, stream):
        ctypes.memset(self._inside(pointer, size), value, size)

    def _cuMemcpyHtoDAsync(self, target, source, size, stream):
        ctypes.memmove(self._inside(target, size), source, size)

    def _cuMemcpyDtoHAsync(self, target, source, size, stream):
        ctypes.memmove(target, self._inside(source, size), size)

    def _cuMemcpyDtoDAsync(self, target, source, size, stream):
        ctypes.memmove(self._inside(target, size), self._inside(source, size), size)

    def _cuModuleLoadData(self, cubin):
        assert cubin.startswith(b"\x7fELF")
        self._cubin = cubin
        return real.CUmodule(1)

    def _cuModuleGetFunction(self, module, name):
        assert b".text." + name + b"\0" in self._cubin
        self._names.append(name)
        return real.CUfunction(len(self._names) - 1)

    def _cuLaunchKernelEx(self, config, function, arguments, extra):
        grid = config.gridDimX, config.blockDimX
        assert not self._kernels.launch(self._names[int(function)], *grid, ctypes.c_void_p(arguments))

    def _cuStreamBeginCapture(self, stream, mode):
        self._recording = []

    def _cuStreamEndCapture(self, stream):
        self._graphs.append(self._recording)
        self._recording = None
        return real.CUgraph(len(self._graphs) - 1)

    def _cuGraphInstantiate(self, graph, flags):
        return real.CUgraphExec(int(graph))

    def _cuGraphLaunch(self, instance, stream):
        for action in self._graphs[int(instance)]:
            action()


class OrtOnHost(ort_runner.Runner):
    memory = "cpu"

    def provider(self):
        return "CPUExecutionProvider", {}


class TorchOnHost(torch_runner.Runner):
    memory = "cpu"

    def join_stream(self, gpu):
        pass

    def fuse(self, gpu):
        """Whole photos would take the host's kernels minutes. test_fused.py runs them on less."""

    def tensor(self, array):
        data = (ctypes.c_char * array.nbytes).from_address(array.pointer)
        return torch.from_numpy(np.frombuffer(data, array.dtype).reshape(array.shape))

    def capture(self, run):
        run()
        return run
