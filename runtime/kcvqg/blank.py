"""Telling a covered lens from a photo, however dim or plain."""

from functools import cache

import numpy as np

from kcvqg.engine import Frame
from kcvqg.errors import KcvqgError
from kcvqg.images import squashed

SIZE, FINE, COARSE = 224, 4, 16  # the square that is examined, and the sides of its blocks
SAMPLES = 32  # along each side, for the first glance
# In levels of 255:
VARIED = 24  # a standard deviation that neither noise nor a lens's shading reaches
GRAIN = 8.5  # the strongest noise that is left in the square. More is a texture
SPOT, SHAPE = 4, 0.5  # what rounding, compression and hot pixels can leave in a fine and in a coarse block


def refuse_blank(frame: Frame) -> None:
    height, width, _ = frame.pixels.shape
    glance = frame.pixels[:: height // SAMPLES + 1, :: width // SAMPLES + 1].reshape(-1, 3)
    if glance.std(0).max() < VARIED and all(map(_featureless, squashed(frame, SIZE).transpose(2, 0, 1))):
        raise KcvqgError("the image is blank: check that the lens is uncovered and that there is light")


def _featureless(channel: np.ndarray) -> bool:
    """Whether there is only smooth shading and noise, which, unlike a scene, averages out in blocks."""
    fine = _block_means(channel, FINE)
    shading = _smoothing(len(fine))
    fine -= shading @ fine @ shading
    noise = np.abs(np.diff(fine)).mean()  # 1.13 standard deviations of white noise
    return bool(
        np.abs(fine).max() < SPOT + 5 * noise
        and _block_means(fine, COARSE // FINE).std() < SHAPE + 0.3 * noise
        and np.diff(channel.astype(np.float32)).std() < GRAIN * 2**0.5
    )


def _block_means(levels: np.ndarray, side: int) -> np.ndarray:
    count = len(levels) // side
    return levels.reshape(count, side, -1).mean(1, np.float32).reshape(count, count, side).mean(2)


@cache
def _smoothing(length: int) -> np.ndarray:
    """The matrix that turns a row of `length` values into the nearest polynomial of degree four."""
    powers = np.vander(np.linspace(-1, 1, length), 5)
    return powers @ np.linalg.pinv(powers)
