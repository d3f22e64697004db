"""From any picture to the vision tower's input."""

import os
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from PIL import ExifTags, Image

from kcvqg.bundle import ImageFormat
from kcvqg.colors import opaque, srgb
from kcvqg.engine import Frame
from kcvqg.errors import KcvqgError
from kcvqg.forks import fork_safe_lock
from kcvqg.image_files import check_size, decode, open_file
from kcvqg.quiet import warnings_ignored
from kcvqg.records import Picture

_Turn = Image.Transpose
SIDEWAYS = {5: _Turn.TRANSPOSE, 6: _Turn.ROTATE_270, 7: _Turn.TRANSVERSE, 8: _Turn.ROTATE_90}
TURNS = {2: _Turn.FLIP_LEFT_RIGHT, 3: _Turn.ROTATE_180, 4: _Turn.FLIP_TOP_BOTTOM} | SIDEWAYS  # by EXIF value

# Threads may share a Pillow image, which reads its pixels and its EXIF on first use and has no lock.
_first_use = fork_safe_lock()


def read_frame(picture: Picture, size: int, keep: int, *, bgr: bool = False) -> Frame:
    """The picture upright and in color. One of more than `keep` pixels is already squashed to `size`."""
    if isinstance(picture, np.ndarray):
        return _from_array(picture, size, keep, bgr)
    if bgr:
        raise KcvqgError("bgr=True is for NumPy arrays: leave it out for files and Pillow images")
    if not isinstance(picture, str | os.PathLike | bytes | Image.Image):
        raise KcvqgError(
            f"an image is a path, bytes, a Pillow image or a NumPy array, not {type(picture).__name__}"
        )
    try:
        with warnings_ignored():
            if isinstance(picture, Image.Image):
                check_size(*picture.size)
                with _first_use:
                    picture.load()
                    image, orientation = picture, _orientation(picture)
            else:
                with open_file(picture) as file:
                    image = decode(file, size)
                    orientation = _orientation(image)
            return Frame(_pixels(image, size, keep, orientation))
    except KcvqgError:
        raise
    except Exception as error:  # Pillow's errors share no narrower base
        name = "the image" if isinstance(picture, bytes | Image.Image) else os.fspath(picture)
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise KcvqgError(f"cannot read {name}: {cause}") from error


def read_picture(picture: Picture, size: int, *, bgr: bool = False) -> np.ndarray:
    """The picture upright, in RGB and squashed to a square: uint8 [size, size, 3]."""
    return squashed(read_frame(picture, size, 0, bgr=bgr), size)


def squashed(frame: Frame, size: int) -> np.ndarray:
    """In RGB: uint8 [size, size, 3]."""
    pixels = frame.pixels
    if pixels.shape[:2] != (size, size):
        pixels = _pixels(Image.fromarray(pixels), size, 0)
    return pixels[..., ::-1] if frame.bgr else pixels


def normalize(pictures: Sequence[np.ndarray], form: ImageFormat) -> np.ndarray:
    """uint8 [size, size, 3] each -> float32 [batch, 3, size, size]."""
    pixels = np.array([picture.transpose(2, 0, 1) for picture in pictures], np.float32, order="C")
    pixels -= 255 * np.array(form.mean, np.float32)[:, None, None]
    pixels /= 255 * np.array(form.std, np.float32)[:, None, None]
    return pixels


def _from_array(array: np.ndarray, size: int, keep: int, bgr: bool) -> Frame:
    channels = array.shape[2:]
    if array.dtype.str[1:] not in ("u1", "u2") or array.ndim < 2 or channels not in ((), (1,), (3,), (4,)):
        raise KcvqgError(
            "an image array is uint8 or uint16 with shape (height, width) or (height, width, 1, 3 or 4), "
            f"not {array.dtype} {array.shape}"
        )
    check_size(array.shape[1], array.shape[0])
    if array.itemsize == 2:
        array = (array >> 8).astype(np.uint8)
    if channels == (3,):
        if array.strides[2] < 0:  # frame[..., ::-1], which is slow to copy
            array, bgr = array[..., ::-1], not bgr
        if array.size <= 3 * keep:
            return Frame(array, bgr)
    return Frame(_pixels(Image.fromarray(array[..., 0] if channels == (1,) else array), size, keep), bgr)


def _orientation(image: Image.Image) -> int:
    with suppress(Exception):  # damaged EXIF is no reason to refuse a whole picture
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    return 1


def _pixels(image: Image.Image, size: int, keep: int, orientation: int = 1) -> np.ndarray:
    profile = image.info.get("icc_profile")
    image = opaque(image, profile)
    if image.width * image.height > keep:
        # Across the upright picture, then down, as the GPU does: the other order rounds otherwise.
        for shape in ((image.width, size) if orientation in SIDEWAYS else (size, image.height), (size, size)):
            image = image.resize(shape, Image.Resampling.BICUBIC)
    if orientation in TURNS:
        image = image.transpose(TURNS[orientation])
    return np.asarray(srgb(image, profile))
