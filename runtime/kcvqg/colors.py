"""From any of Pillow's modes and color profiles to what a screen would show."""

import io
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from kcvqg.errors import KcvqgError

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform

CACHED_PROFILES = 4
# The mean change, in levels of 255, below which a profile is ignored. Display P3 and Adobe RGB make 7,
# which disturbs the vision tower about as much as saving a JPEG does. Ignoring them, as OpenCV does,
# gives a file and the frame decoded from it the same question.
SLIGHT = 10


def opaque(image: Image.Image, profile: bytes | None) -> Image.Image:
    """In 8 bits and over white, in a mode that can be resized: L, RGB or, with a profile for it, CMYK."""
    if image.mode == "F":
        raise KcvqgError("a floating-point image has no fixed range: convert it to 8 bits")
    if image.mode.startswith("I"):  # 16-bit gray, which Pillow's convert would clip
        levels = np.asarray(image)
        gray = (levels >> 8).clip(0, 255).astype(np.uint8)
        if "transparency" in image.info:
            gray[levels == image.info["transparency"]] = 255
        return Image.fromarray(gray)
    if image.has_transparency_data:
        image = image if image.mode == "RGBA" else image.convert("RGBA")
        (white := Image.new("RGB", image.size, "white")).paste(image, mask=image)
        return white
    if image.mode in ("L", "RGB") or (image.mode == "CMYK" and profile and _transform(profile, "CMYK")):
        return image
    return image.convert("RGB")


def srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Takes what `opaque` gives."""
    if image.mode == "L":
        return image.convert("RGB")
    transform = _transform(profile, image.mode) if profile else None
    return transform.apply(image) if transform else image


@lru_cache(CACHED_PROFILES)
def _transform(profile: bytes, mode: str) -> "ImageCmsTransform | None":
    from PIL import ImageCms

    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:  # damaged, or left over from another mode: viewers ignore it too
        return None
    if mode == "RGB":
        colors = (85 * np.indices((4, 4, 4), np.uint8)).T.reshape(8, 8, 3)
        if np.abs(np.asarray(transform.apply(Image.fromarray(colors)), int) - colors).mean() < SLIGHT:
            return None
    return transform
