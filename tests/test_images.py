import io
import os
import struct
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageFile, ImageOps

from kcvqg import KcvqgError
from kcvqg.bundle import ImageFormat
from kcvqg.image_files import MAX_BYTES
from kcvqg.images import normalize, read_frame, read_picture
from kcvqg_export import SAMPLE_PHOTO
from pictures import saved, turned

pytestmark = pytest.mark.filterwarnings("error")


def read(picture, **options):
    return read_picture(picture, 32, **options)


@pytest.fixture
def frame(frames):
    return frames[0]


def test_every_kind_of_input_gives_the_same_pixels(frame, frames, tmp_path):
    image, path = Image.fromarray(frame), tmp_path / "é photo.jpg"
    path.write_bytes(saved(image))
    more = {"save_all": True, "append_images": [Image.fromarray(frames[1])]}
    deep = frame.astype(np.uint16) * 257
    pictures = [path, str(path), image, image.convert("RGBA"), image.convert("CMYK"), image.quantize()]
    pictures += [saved(image, form, lossless=True, **more) for form in ("PNG", "TIFF", "WEBP", "GIF")]
    pictures += [saved(image, "BMP"), saved(image, "PPM"), saved(image, "TIFF", compression="tiff_lzw")]
    pictures += [saved(image.convert("CMYK"), "TIFF"), sixteen_bit_png(deep), deep, deep.astype(">u2")]
    pictures += [
        np.asfortranarray(frame),
        np.broadcast_to(frame, frame.shape),
        np.flip(np.flip(frame).copy()),
    ]
    for picture in pictures:
        assert np.array_equal(read(picture), read(frame))
    blue_first = frame[..., ::-1]
    for array in (blue_first, blue_first.copy(), np.dstack([blue_first, np.full_like(frame[..., 0], 255)])):
        assert np.array_equal(read(array, bgr=True), read(frame))


def sixteen_bit_png(levels):
    """Pillow writes none in color."""
    header = struct.pack(">2I5B", levels.shape[1], len(levels), 16, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in levels))
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in (b"IHDR" + header, b"IDAT" + rows, b"IEND")
    )


@pytest.mark.parametrize("form", ["JPEG", "MPO"])
def test_a_jpeg_gives_the_pixels_of_its_decoded_frame(frames, form):
    first, second = (Image.fromarray(frame).resize((1280, 720)) for frame in frames[:2])
    data = saved(first, form, append_images=[second])
    assert np.array_equal(
        read_picture(data, 224), read_picture(np.asarray(Image.open(io.BytesIO(data))), 224)
    )


@given(st.sampled_from(["PNG", "TIFF", "WEBP"]), st.integers(0, 9), st.integers(1, 150), st.integers(1, 150))
def test_turning_after_shrinking_gives_the_upright_pictures_pixels(form, orientation, height, width):
    stored = Image.fromarray(np.random.default_rng(height).integers(0, 256, (height, width, 3), np.uint8))
    upright = np.asarray(
        ImageOps.exif_transpose(Image.open(io.BytesIO(saved(stored, exif=turned(orientation)))))
    )
    data = saved(stored, form, exif=turned(orientation), lossless=True)
    assert np.array_equal(read(data), read(upright))
    assert np.array_equal(read_frame(data, 32, 10**6).pixels, upright)


def test_heic_is_upright_and_stays_unknown_to_the_hosts_pillow(frame):
    heif = pytest.importorskip("pillow_heif").from_pillow(Image.fromarray(np.rot90(frame)))
    heif.save(buffer := io.BytesIO(), quality=-1, chroma=444, exif=turned(6).tobytes())
    assert np.abs(read(buffer.getvalue()).astype(int) - read(frame)).max() <= 2
    assert "HEIF" not in Image.OPEN
    with pytest.raises(KcvqgError, match="cannot read"):
        read(buffer.getvalue()[:-100])


def test_heic_without_its_extra_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(KcvqgError, match="`heic` extra"):
        read(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")


def test_avif(frame):
    data = saved(Image.fromarray(np.rot90(frame)), "AVIF", quality=100, subsampling="4:4:4", exif=turned(6))
    assert np.abs(read(data).astype(int) - read(frame)).mean() < 2


@pytest.mark.parametrize("exif", [b"Exif\0\0junk", turned(6).tobytes()[:20]])
def test_damaged_exif_is_passed_over(frame, exif):
    image = Image.fromarray(frame)
    assert np.array_equal(read(saved(image, "JPEG", exif=exif)), read(saved(image, "JPEG")))


def test_transparency_is_over_white(frame):
    alpha = np.broadcast_to(np.arange(0, 240, 3, np.uint8), frame.shape[:2])
    image = Image.fromarray(np.dstack([frame, alpha]))
    expected = read(Image.alpha_composite(Image.new("RGBA", image.size, "white"), image))
    assert np.array_equal(read(saved(image)), expected) and np.array_equal(read(np.asarray(image)), expected)
    clear = [saved(Image.new("LA", (9, 9))), saved(Image.new("P", (9, 9)), "GIF", transparency=0)]
    clear += [saved(Image.new(mode, (9, 9)), transparency=0) for mode in ("P", "L", "I;16")]
    for picture in clear:
        assert (read(picture) == 255).all()


def test_gray_in_eight_and_sixteen_bits(frame):
    gray = frame[..., 0]
    deep = Image.fromarray(gray.astype(np.uint16) * 257)
    for picture in (gray, gray[..., None], deep, saved(deep), saved(deep, "TIFF"), saved(deep, "PPM")):
        assert np.array_equal(read(picture), read(np.dstack([gray] * 3)))


def test_only_a_profile_that_matters_is_applied(frame):
    image, srgb = Image.fromarray(frame), ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    assert np.abs(read(saved(image, icc_profile=swapped)).astype(int) - read(frame, bgr=True)).max() <= 1
    for profile in (srgb, b"damaged"):
        assert np.array_equal(read(saved(image, icc_profile=profile)), read(frame))


def test_cmyk_goes_through_its_profile():
    """That of a press whose four inks are all black."""
    ramp, lab = bytes(range(256)), bytes([255, 128, 128] + [0, 128, 128] * 15)
    table = b"mft1" + struct.pack(">4x3Bx9i", 4, 3, 2, *np.eye(3, dtype=int).ravel() << 16)
    table += 4 * ramp + lab + 3 * ramp
    header = struct.pack(">I4xI12s12x4s88x", 144 + len(table), 2 << 24, b"prtrCMYKLab ", b"acsp")
    profile = header + struct.pack(">I4s2I", 1, b"A2B0", 144, len(table)) + table
    cyan = Image.new("CMYK", (9, 9), (255, 0, 0, 0))
    assert read(saved(cyan, "JPEG", icc_profile=profile)).max() < 5
    assert (read(saved(cyan, "JPEG")) == (0, 255, 255)).all()


def test_the_callers_image_stays_as_it_is_and_threads_may_share_it():
    data = saved(Image.open(SAMPLE_PHOTO), "JPEG", exif=turned(6))
    shared, untouched = (Image.open(io.BytesIO(data)) for _ in range(2))
    with ThreadPoolExecutor(4) as pool:
        assert all(np.array_equal(each, read(untouched.copy())) for each in pool.map(read, [shared] * 4))
    assert (shared.tobytes(), shared.info) == (untouched.tobytes(), untouched.info)
    assert shared.getexif() == untouched.getexif()
    shared.close()
    with pytest.raises(KcvqgError, match="closed"):
        read(shared)


def claiming(width, height, **options):
    """A small JPEG whose header claims another size. Its decoder fills in the rest with gray."""
    data = saved(Image.new("RGB", (24, 40)), "JPEG", **options)
    return data.replace(struct.pack(">BHH", 8, 40, 24), struct.pack(">BHH", 8, height, width))


def test_a_phones_200_megapixels_are_read_at_an_eighth():
    assert read_frame(claiming(16320, 12240), 224, 10**8).pixels.shape == (1530, 2040, 3)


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
        (b"", "empty"),
        (os.devnull, "device"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not one of"),
        (SAMPLE_PHOTO.read_bytes()[:4000], "truncated"),
        (b"\xff\xd8\xff" + bytes(10**6), "damaged JPEG"),
        (b"P5 11000 11000 255 ", "110,000,000"),
        (claiming(16000, 16000), "250,000,000"),
        (claiming(16320, 12240, progressive=True), "110,000,000"),
        (claiming(16320, 12240).replace(b"\xda\0\x0c\3\1\0\2\x11\3\x11", b"\xda\0\x08\1\1\0"), "110,000,000"),
        (np.broadcast_to(np.uint16(0), (20000, 20000, 3)), "110,000,000"),
        (b"P5 1 70000 255 ", "65,535"),
        (np.zeros((4, 4, 3)), "uint8"),
        (np.zeros((3, 9, 9), np.uint8), "shape"),
        (np.zeros((0, 4, 3), np.uint8), "pixels"),
        (None, "not NoneType"),
    ],
    ids=range(18),
)
def test_bad_pictures_name_the_cause(picture, cause):
    with pytest.raises(KcvqgError, match=cause):
        read(picture)


def test_a_pipe_and_a_huge_file_are_refused_unread(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe.jpg")
    (huge := tmp_path / "huge.jpg").write_bytes(SAMPLE_PHOTO.read_bytes())
    os.truncate(huge, MAX_BYTES + 1)
    for path, cause in ((pipe, "a pipe"), (huge, "larger than 256 MiB")):
        with pytest.raises(KcvqgError, match=f"{path.name}.*{cause}"):
            read(path)


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "PPM", "AVIF"])
@pytest.mark.parametrize("lenient", [False, True])
def test_a_cut_off_file_is_refused_whatever_the_host_allows(form, lenient, monkeypatch, capfd):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient)
    data = saved(Image.open(SAMPLE_PHOTO).resize((90, 60)), form)
    for length in (20, len(data) // 2, len(data) * 9 // 10):
        with pytest.raises(KcvqgError, match=f"truncated or damaged {form} file"):
            read(data[:length])
    assert capfd.readouterr() == ("", "")


def test_libtiff_is_not_left_to_complain_of_a_cut(frame, capfd):
    plain, packed = (struct.pack("<2HIH", 259, 3, 1, compression) for compression in (1, 32773))
    with pytest.raises(KcvqgError, match="truncated"):
        read(saved(Image.fromarray(frame), "TIFF").replace(plain, packed)[:2000])
    assert capfd.readouterr() == ("", "")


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
