"""The CUDA driver: memory, copies, kernels and graphs, all in order on one stream."""

import ctypes
import weakref
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
from cuda.bindings import driver
from numpy.typing import DTypeLike

from kcvqg.errors import DeviceError
from kcvqg.gpu.compiler import compile_kernel
from kcvqg.gpu.status import call

TURING, HOPPER = 75, 90
ROUNDED_BYTES = 32 << 20  # smaller blocks are rounded up to a power of two, so that they can be reused


class _Block:
    """Stands for a block of device memory, which returns to the pool when no array refers to it."""


@dataclass(frozen=True, eq=False)
class Array:
    """A contiguous array on the GPU."""

    gpu: "Gpu"
    block: _Block
    pointer: int
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        return {"shape": self.shape, "typestr": self.dtype.str, "data": (self.pointer, False), "version": 2}

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: int | slice) -> "Array":
        rows = range(len(self))[index]
        first, kept = (rows, ()) if isinstance(rows, int) else (rows.start, (len(rows),))
        pointer = self.pointer + first * (self.nbytes // len(self))
        return Array(self.gpu, self.block, pointer, (*kept, *self.shape[1:]), self.dtype)

    def view(self, shape: tuple[int, ...]) -> "Array":
        """The start of the same memory."""
        if prod(shape) > prod(self.shape):
            raise DeviceError(f"a tensor of shape {shape} does not fit its buffer of {self.shape}")
        return replace(self, shape=shape)

    def copy(self) -> "Array":
        fresh = self.gpu.empty(self.shape, self.dtype)
        self.gpu.write(fresh, self)
        return fresh


def _bits(argument: Array | float) -> int:
    """A kernel's argument in 64 bits. They are little-endian, so 32 can be read from their start."""
    if isinstance(argument, Array):
        return argument.pointer
    return argument if isinstance(argument, int) else int(np.float32(argument).view(np.int32))


class Gpu:
    """The first visible GPU, for the thread that opens it."""

    def __init__(self) -> None:
        try:
            call(driver.cuInit, 0)
        except (RuntimeError, DeviceError) as error:
            raise DeviceError(f"there is no NVIDIA GPU with a working driver ({error})") from error
        device = call(driver.cuDeviceGet, 0)
        attributes = driver.CUdevice_attribute
        major = call(
            driver.cuDeviceGetAttribute, attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device
        )
        minor = call(
            driver.cuDeviceGetAttribute, attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device
        )
        self.architecture: int = 10 * major + minor
        self.name: str = call(driver.cuDeviceGetName, 256, device).partition(b"\0")[0].decode()
        self.memory: int = call(driver.cuDeviceTotalMem, device)
        if self.architecture < TURING:
            raise DeviceError(f"the {self.name} is too old: kcvqg needs a Turing GPU or a later one")
        # PyTorch, ONNX Runtime and TensorRT use the primary context too. It and the stream are never
        # released, because their objects may outlive this one.
        context = call(driver.cuDevicePrimaryCtxRetain, device)
        call(driver.cuCtxSetCurrent, context)
        self.stream = int(call(driver.cuStreamCreate, int(driver.CUstream_flags.CU_STREAM_NON_BLOCKING)))
        self._pool: dict[int, list[int]] = defaultdict(list)
        release = ExitStack()  # runs in reverse, in whichever thread drops this object
        release.callback(driver.cuCtxPopCurrent)
        self._cleanup = release.enter_context(ExitStack())
        release.callback(driver.cuStreamSynchronize, self.stream)
        release.callback(driver.cuCtxPushCurrent, context)
        self.release = weakref.finalize(self, release.close)
        self.release.atexit = False

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        dtype = np.dtype(dtype)
        size = max(prod(shape) * dtype.itemsize, 256)
        free = self._pool[size := size if size > ROUNDED_BYTES else 1 << (size - 1).bit_length()]
        pointer = free.pop() if free else int(self._own(driver.cuMemFree, call(driver.cuMemAlloc, size)))
        # No driver call, as this may run in any thread. One stream makes it safe to reuse the block at once.
        weakref.finalize(block := _Block(), free.append, pointer).atexit = False
        return Array(self, block, pointer, shape, dtype)

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        array = self.empty(shape, dtype)
        call(driver.cuMemsetD8Async, array.pointer, 0, array.nbytes, self.stream)
        return array

    def put(self, array: np.ndarray) -> Array:
        self.write(target := self.empty(array.shape, array.dtype), array)
        return target

    def write(self, target: Array, source: Array | np.ndarray) -> None:
        """An array in ordinary host memory has been read when this returns."""
        if (source.shape, source.dtype) != (target.shape, target.dtype):
            raise DeviceError(f"cannot write {source.dtype} {source.shape} to {target.dtype} {target.shape}")
        if isinstance(source, Array):
            call(driver.cuMemcpyDtoDAsync, target.pointer, source.pointer, source.nbytes, self.stream)
        else:
            source = np.ascontiguousarray(source)
            call(driver.cuMemcpyHtoDAsync, target.pointer, source.ctypes.data, source.nbytes, self.stream)

    def get(self, array: Array) -> np.ndarray:
        result = np.empty(array.shape, array.dtype)
        call(driver.cuMemcpyDtoHAsync, result.ctypes.data, array.pointer, array.nbytes, self.stream)
        self.wait()
        return result

    def wait(self) -> None:
        call(driver.cuStreamSynchronize, self.stream)

    def mailbox(self, size: int) -> "Mailbox":
        address = self._own(driver.cuMemFreeHost, call(driver.cuMemAllocHost, size))
        flags = int(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        return Mailbox(self, address, self._own(driver.cuEventDestroy, call(driver.cuEventCreate, flags)))

    def kernel(self, name: str) -> Callable[..., None]:
        """Called with the numbers of blocks and threads, then Arrays, addresses and 32-bit numbers."""
        cubin = compile_kernel(name, self.architecture)
        module = self._own(driver.cuModuleUnload, call(driver.cuModuleLoadData, cubin))
        function = call(driver.cuModuleGetFunction, module, name.encode())
        early = driver.CUlaunchAttribute()  # see await_inputs in common.cuh
        early.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        early.value.programmaticStreamSerializationAllowed = 1
        config = driver.CUlaunchConfig()
        config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1
        config.hStream, config.attrs, config.numAttrs = self.stream, [early], int(self.architecture >= HOPPER)

        def launch(blocks: int, threads: int, *arguments: Array | float) -> None:
            config.gridDimX, config.blockDimX = blocks, threads
            values = (ctypes.c_int64 * len(arguments))(*map(_bits, arguments))
            first = ctypes.addressof(values)
            places = (ctypes.c_int64 * len(arguments))(*range(first, first + 8 * len(arguments), 8))
            call(driver.cuLaunchKernelEx, config, function, ctypes.addressof(places), 0)

        return launch

    def capture(self, work: Callable[[], object]) -> Callable[[], None]:
        """What `work` puts on the stream, as a CUDA graph to launch any number of times."""
        call(
            driver.cuStreamBeginCapture,
            self.stream,
            driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED,
        )
        try:
            work()
        finally:
            graph = self._own(driver.cuGraphDestroy, call(driver.cuStreamEndCapture, self.stream))
        instance = self._own(driver.cuGraphExecDestroy, call(driver.cuGraphInstantiate, graph, 0))
        return _Replay(self, instance, work)

    def _own(self, release: Callable[[Any], object], handle: Any) -> Any:
        self._cleanup.callback(release, handle)
        return handle


@dataclass(frozen=True)
class _Replay:
    gpu: Gpu
    instance: object
    recorded: object  # keeps alive what the graph reads and writes

    def __call__(self) -> None:
        call(driver.cuGraphLaunch, self.instance, self.gpu.stream)


@dataclass
class Mailbox:
    """Pinned host memory, which the GPU fills when it gets there while the host goes on."""

    gpu: Gpu
    address: int
    event: object

    def post(self, array: Array) -> None:
        self._posted = array
        call(driver.cuMemcpyDtoHAsync, self.address, array.pointer, array.nbytes, self.gpu.stream)
        call(driver.cuEventRecord, self.event, self.gpu.stream)

    def read(self) -> np.ndarray:
        """Waits for what was posted, not for later work."""
        call(driver.cuEventSynchronize, self.event)
        data = ctypes.string_at(self.address, self._posted.nbytes)
        return np.frombuffer(data, self._posted.dtype).reshape(self._posted.shape)
