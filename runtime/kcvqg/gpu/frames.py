"""A frame's one upload, and its resize and normalization on the GPU."""

from functools import lru_cache

import numpy as np

from kcvqg.bundle import ImageFormat
from kcvqg.engine import Frame
from kcvqg.gpu.cuda import Array, Gpu
from kcvqg.images import normalize
from kcvqg_kernels.prepare_frame import THREADS, resize_table

CACHED_SIDES = 64


def byte_levels(form: ImageFormat) -> np.ndarray:
    """float32 [3, 256]: what the CPU's normalization makes of each byte."""
    ramp = np.arange(256, dtype=np.uint8)[None, :, None].repeat(3, 2)
    return normalize([ramp], form)[0, :, 0]


class FramePreparer:
    def __init__(self, gpu: Gpu, form: ImageFormat) -> None:
        self._gpu, self._size = gpu, form.size
        self._kernel = gpu.kernel("prepare_frame")
        self._levels = gpu.put(byte_levels(form))
        self._table = lru_cache(CACHED_SIDES)(lambda side: gpu.put(resize_table(side, form.size)))

    def __call__(self, frame: Frame) -> Array:
        height, width, _ = frame.pixels.shape
        source, pixels = self._gpu.put(frame.pixels), self._gpu.empty((3, self._size, self._size), np.float32)
        columns, rows = self._table(width), self._table(height)
        tables = (columns, columns.shape[1], rows, rows.shape[1], self._levels)
        blocks = -(self._size**2 // -THREADS)
        self._kernel(blocks, THREADS, source, width, frame.bgr, *tables, self._size, pixels)
        return pixels
