"""Decoding an image file within limits, without touching the host program's Pillow settings."""

import io
import os
import re
import stat
from importlib import import_module
from operator import add
from pathlib import Path
from typing import Any

from PIL import Image, ImageFile
from PIL.ExifTags import Base as Tag

from kcvqg.errors import KcvqgError
from kcvqg.records import File

MAX_BYTES = 256 << 20
MAX_PIXELS, MAX_JPEG_PIXELS, MAX_SIDE = 110_000_000, 250_000_000, 65_535
HEADER_READS = 200_000  # Pillow skips junk in a header byte by byte

# Each format's first bytes and its class. `Image.open` would import every plugin, hold a JPEG's full size
# against the host's MAX_IMAGE_PIXELS, and know HEIC only if that were registered for the whole process.
FORMATS = {
    "JPEG": (rb"\xff\xd8\xff", "PIL.JpegImagePlugin", "JpegImageFile"),
    "PNG": (rb"\x89PNG", "PIL.PngImagePlugin", "PngImageFile"),
    "WEBP": (rb"RIFF....WEBP", "PIL.WebPImagePlugin", "WebPImageFile"),
    "GIF": (rb"GIF8[79]a", "PIL.GifImagePlugin", "GifImageFile"),
    "TIFF": (rb"II[*+]\0|MM\0[*+]", "PIL.TiffImagePlugin", "TiffImageFile"),
    "BMP": (rb"BM", "PIL.BmpImagePlugin", "BmpImageFile"),
    "PPM": (rb"P[1-6]\s", "PIL.PpmImagePlugin", "PpmImageFile"),
    "AVIF": (rb"....ftyp(....)*avi[fs]", "PIL.AvifImagePlugin", "AvifImageFile"),
    "HEIC": (rb"....ftyp(hei[cxms]|hev[cxms]|mif1|msf1)", "pillow_heif", "HeifImageFile"),
}


class _Reader(io.BufferedReader):
    """Raises where Pillow would go on: through endless junk or, with LOAD_TRUNCATED_IMAGES, past the end."""

    header_reads: int | None = 0  # None once the pixels are being read

    def read(self, size: int | None = -1) -> bytes:
        data = super().read(size)
        if self.header_reads is not None:
            self.header_reads += 1
            if self.header_reads > HEADER_READS:
                raise ValueError("the header does not end")
        elif size and not data and ImageFile.LOAD_TRUNCATED_IMAGES:
            raise EOFError
        return data


def check_size(width: int, height: int, limit: int = MAX_PIXELS) -> None:
    if not 0 < width * height <= limit or max(width, height) > MAX_SIDE:
        raise KcvqgError(
            f"the image is {width} x {height}: it must have 1 to {limit:,} pixels, "
            f"and at most {MAX_SIDE:,} on a side"
        )


def open_file(source: File | bytes) -> _Reader:
    if isinstance(source, bytes):
        length = len(source)
    elif stat.S_ISREG((status := Path(source).stat()).st_mode):
        length = status.st_size
    else:  # merely opening a pipe can block for ever
        raise ValueError("it is a directory, a pipe or a device, not a file")
    if not 0 < length <= MAX_BYTES:
        raise ValueError(f"it is larger than {MAX_BYTES >> 20} MiB" if length else "it is empty")
    raw: Any = io.BytesIO(source) if isinstance(source, bytes) else io.FileIO(source)
    return _Reader(raw)


def decode(file: _Reader, size: int) -> Image.Image:
    """The file's first or primary image. A large JPEG comes reduced, but still larger than `size`."""
    image_class = _image_class(file.peek()[:64])
    try:
        image = image_class(file)
        file.header_reads = None
        check_size(*image.size, MAX_JPEG_PIXELS if _single_scan(image, file) else MAX_PIXELS)
        # Up to 720p a JPEG gives exactly the pixels of the frame that it decodes to. Beyond, speed counts.
        if image.format == "JPEG" and min(image.size) >= 4 * size:
            image.draft(None, (3 * size // 2,) * 2)
        if image.format == "TIFF":
            _check_strips(image, file)
        image.load()
    except (KcvqgError, Image.DecompressionBombError, MemoryError):
        raise
    except Exception as error:  # on a damaged file, Pillow's plugins raise errors of every kind
        raise ValueError(f"it is a truncated or damaged {image_class.format} file, or a rare kind") from error
    return image


def _image_class(start: bytes) -> type[ImageFile.ImageFile]:
    for signature, module, name in FORMATS.values():
        if re.match(signature, start, re.DOTALL):
            try:
                return getattr(import_module(module), name)
            except ImportError as error:
                raise ValueError(f"{error}; HEIC needs kcvqg's `heic` extra") from error
    raise ValueError(f"it is not one of {', '.join(FORMATS)}")


def _single_scan(image: ImageFile.ImageFile, file: _Reader) -> bool:
    """Whether this is a JPEG as cameras write it. Any other is held whole in memory, even to be reduced."""
    if image.format != "JPEG" or image.info.get("progressive"):
        return False
    # Pillow has stopped after the first scan's header, which is this long if it lists every channel.
    file.seek(-8 - 2 * len(image.getbands()), os.SEEK_CUR)
    return file.read(2) == b"\xff\xda"


def _check_strips(image: Any, file: _Reader) -> None:
    """libtiff would find a cut too, but would say so on stderr."""
    length = file.seek(0, os.SEEK_END)
    for starts, sizes in ((Tag.StripOffsets, Tag.StripByteCounts), (Tag.TileOffsets, Tag.TileByteCounts)):
        if max(map(add, image.tag_v2.get(starts, ()), image.tag_v2.get(sizes, ())), default=0) > length:
            raise EOFError
