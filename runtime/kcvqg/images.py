"""From any picture to the vision tower's input."""

import io
import os
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from kcvqg.bundle import ImageFormat
from kcvqg.engine import Frame
from kcvqg.errors import KcvqgError
from kcvqg.records import Picture

MAX_PIXELS, MAX_SIDE = 80_000_000, 65_535
# Left to itself Pillow also opens EPS, by running Ghostscript.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "PPM", "AVIF")


def read_frame(picture: Picture, size: int, keep: int, *, bgr: bool = False) -> Frame:
    """The picture upright and in color. One of more than `keep` pixels is already squashed to `size`."""
    if isinstance(picture, np.ndarray):
        _check_array(picture)
        if picture.shape[2:] == (3,) and picture.size <= 3 * keep:
            return Frame(picture, bgr)
        return _frame(_from_array(picture, bgr), size, keep)
    if bgr:
        raise KcvqgError("bgr=True is for NumPy arrays: leave it out for files and Pillow images")
    if not isinstance(picture, str | os.PathLike | bytes | Image.Image):
        raise KcvqgError(
            f"an image is a path, bytes, a Pillow image or a NumPy array, not {type(picture).__name__}"
        )
    name = "the image" if isinstance(picture, bytes | Image.Image) else os.fspath(picture)
    try:
        if isinstance(picture, Image.Image):
            return _frame(picture, size, keep)
        with Image.open(
            io.BytesIO(picture) if isinstance(picture, bytes) else picture, "r", FORMATS
        ) as image:
            _check_size(*image.size)
            # A large JPEG decodes at a fraction of its size, keeping twice the detail that the tower sees.
            image.draft(None, (2 * size, 2 * size))
            return _frame(image, size, keep)
    except UnidentifiedImageError as error:
        raise KcvqgError(f"cannot read {name}: it is not one of {', '.join(FORMATS)}") from error
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise KcvqgError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from error


def read_picture(picture: Picture, size: int, *, bgr: bool = False) -> np.ndarray:
    """The picture upright, in RGB and squashed to a square: uint8 [size, size, 3]."""
    return read_frame(picture, size, 0, bgr=bgr).pixels


def normalize(pictures: Sequence[np.ndarray], form: ImageFormat) -> np.ndarray:
    """uint8 [size, size, 3] each -> float32 [batch, 3, size, size]."""
    pixels = np.stack(pictures).transpose(0, 3, 1, 2).astype(np.float32, order="C")
    pixels -= 255 * np.array(form.mean, np.float32)[:, None, None]
    pixels /= 255 * np.array(form.std, np.float32)[:, None, None]
    return pixels


def _check_size(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise KcvqgError(
            f"the image is {width} x {height}: it must have 1 to {MAX_PIXELS:,} pixels, "
            f"and at most {MAX_SIDE:,} on a side"
        )


def _check_array(array: np.ndarray) -> None:
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,), (4,)):
        raise KcvqgError(
            "an image array is uint8 with shape (height, width) or (height, width, 1, 3 or 4), "
            f"not {array.dtype} {array.shape}"
        )
    _check_size(array.shape[1], array.shape[0])


def _from_array(array: np.ndarray, bgr: bool) -> Image.Image:
    image = Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
    if bgr and image.mode != "L":
        blue, green, red, *alpha = image.split()
        return Image.merge(image.mode, (red, green, blue, *alpha))
    return image


def _frame(image: Image.Image, size: int, keep: int) -> Frame:
    _check_size(*image.size)
    image = ImageOps.exif_transpose(image)
    if image.mode == "F":
        raise KcvqgError("a floating-point image has no fixed range: convert it to 8 bits")
    if image.mode.startswith("I"):  # 16-bit gray, which Pillow's convert would clip
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode != "RGB":
        image = image.convert("RGB")
    if image.width * image.height > keep:
        # Across, then down, as the GPU does. Left to choose, Pillow's versions differ and so round otherwise.
        for shape in ((size, image.height), (size, size)):
            image = image.resize(shape, Image.Resampling.BICUBIC)
    return Frame(np.asarray(image))
