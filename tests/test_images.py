import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from kcvqg import KcvqgError
from kcvqg.bundle import ImageFormat
from kcvqg.images import normalize, read_picture
from kcvqg_export import SAMPLE_PHOTO


def saved(image, form="PNG", **options):
    image.save(buffer := io.BytesIO(), form, **options)
    return buffer.getvalue()


def read(picture, **options):
    return read_picture(picture, 32, **options)


@pytest.fixture
def frame(frames):
    return frames[0]


def test_every_kind_of_input_gives_the_same_pixels(frame, tmp_path):
    image, path = Image.fromarray(frame), tmp_path / "é photo.png"
    image.save(path)
    pictures = [
        path,
        str(path),
        image,
        np.asfortranarray(frame),
        image.convert("RGBA"),
        image.convert("CMYK"),
    ]
    pictures += [
        saved(image, "TIFF"),
        saved(image, "BMP"),
        saved(image, "WEBP", lossless=True),
        saved(image, "GIF"),
    ]
    for picture in pictures:
        assert np.array_equal(read(picture), read(frame))
    assert np.array_equal(read(frame[..., ::-1], bgr=True), read(frame))


@pytest.mark.parametrize("form", ["PNG", "TIFF", "WEBP"])
def test_exif_rotation(frame, form):
    exif = Image.Exif()
    exif[0x0112] = 6
    assert np.array_equal(
        read(saved(Image.fromarray(np.rot90(frame)), form, exif=exif, lossless=True)), read(frame)
    )


def test_transparency_is_over_white():
    assert (read(saved(Image.new("RGBA", (9, 9), (0, 0, 0, 0)))) == 255).all()


def test_sixteen_bits_are_scaled(frame):
    gray = frame[..., 0]
    assert np.array_equal(read(saved(Image.fromarray(gray.astype(np.uint16) * 257))), read(gray))


def test_a_large_jpeg_reads_like_a_small_one():
    image = Image.open(SAMPLE_PHOTO)
    large = read_picture(saved(image.resize((4000, 3000)), "JPEG", quality=95), 224)
    assert np.abs(large.astype(int) - read_picture(image, 224)).mean() < 2


def test_normalize():
    form = ImageFormat(size=1, mean=(0.5, 0.0, 1.0), std=(0.5, 1.0, 0.25))
    pixels = normalize([np.array([[[255, 51, 0]]], np.uint8)], form)
    assert pixels.shape == (1, 3, 1, 1) and pixels.ravel() == pytest.approx([1, 0.2, -4])


@pytest.mark.parametrize(
    ("picture", "cause"),
    [
        ("no/such/photo.jpg", "No such file"),
        (".", "directory"),
        ("nul\0.jpg", "null"),
        (b"", "not one of"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not one of"),
        (SAMPLE_PHOTO.read_bytes()[:4000], "truncated"),
        (b"P5 9000 9000 255 ", "80,000,000"),
        (b"P5 1 70000 255 ", "65,535"),
        (b"P5 90000 90000 255 ", "exceeds limit"),
        (np.zeros((4, 4, 3)), "uint8"),
        (np.zeros((3, 9, 9), np.uint8), "shape"),
        (np.zeros((0, 4, 3), np.uint8), "pixels"),
        (None, "not NoneType"),
    ],
    ids=range(13),
)
def test_bad_pictures_name_the_cause(picture, cause):
    with pytest.raises(KcvqgError, match=cause):
        read(picture)


@pytest.mark.filterwarnings("ignore:::PIL")
@given(
    st.sampled_from(["JPEG", "PNG", "WEBP", "GIF", "TIFF"]),
    st.integers(0, 300),
    st.binary(min_size=1, max_size=4),
)
def test_a_damaged_file_is_read_or_refused(frames, form, place, noise):
    data = saved(Image.fromarray(frames[0]), form)
    try:
        assert read(data[:place] + noise + data[place + len(noise) :]).shape == (32, 32, 3)
    except KcvqgError as error:
        assert "image" in str(error)
