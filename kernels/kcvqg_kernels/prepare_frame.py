"""Pillow's antialiased bicubic resize as tables of whole numbers, and the reference for prepare_frame.cu."""

import numpy as np

BITS = 22  # Pillow's fixed point
THREADS = 128  # in each of the kernel's blocks, one for each output pixel


def resize_table(source: int, size: int) -> np.ndarray:
    """int32 [size, 2 + taps]: for each output pixel its first source pixel, how many, and their weights."""
    scale = source / size
    stretch = max(scale, 1.0)
    centres = (np.arange(size) + 0.5) * scale
    first = (centres - 2 * stretch + 0.5).astype(int).clip(0)
    count = (centres + 2 * stretch + 0.5).astype(int).clip(max=source) - first
    taps = np.arange(count.max())
    x = np.abs((taps + first[:, None] - centres[:, None] + 0.5) * (1 / stretch))
    weights = np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, (((x - 5) * x + 8) * x - 4) * -0.5)
    weights *= (x < 2) & (taps < count[:, None])
    weights /= weights.cumsum(1)[:, -1:]  # summed in order, as Pillow does
    fixed = np.trunc(weights * 2**BITS + np.copysign(0.5, weights))
    return np.column_stack([first, count, fixed]).astype(np.int32)


def prepare_frame(frame: np.ndarray, bgr: bool, size: int, levels: np.ndarray) -> np.ndarray:
    """uint8 [height, width, 3] -> float32 [3, size, size]. `levels` [3, 256] has each byte normalized."""

    def resize(rows: np.ndarray) -> np.ndarray:
        sums = [
            np.tensordot(weights[:count], rows[first : first + count].astype(np.int64), 1)
            for first, count, *weights in resize_table(len(rows), size)
        ]
        return ((np.stack(sums) + 2 ** (BITS - 1)) >> BITS).clip(0, 255)

    small = resize(resize(frame.swapaxes(0, 1)).swapaxes(0, 1))
    return np.stack([levels[channel, small[..., 2 - channel if bgr else channel]] for channel in range(3)])
