"""The kernels against their NumPy references, launched as the runtime does: on the host, and on any GPU."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from kcvqg.bundle import ImageFormat
from kcvqg.engine import Frame
from kcvqg.images import normalize, read_frame, read_picture
from kcvqg_kernels import SOURCES
from kcvqg_kernels.prepare_frame import prepare_frame
from kcvqg_kernels.select_token import (
    BROKEN,
    CUT,
    ENDED,
    LIVE,
    MAX_BANNED,
    MAX_TOKENS,
    SEQUENCE,
    THREADS,
    select_token,
)

pytest.importorskip("cuda.bindings")
from kcvqg.gpu.compiler import compile_kernel
from kcvqg.gpu.frames import FramePreparer, byte_levels

FORM = ImageFormat(size=224, mean=(0.48, 0.46, 0.41), std=(0.27, 0.26, 0.28))


@pytest.mark.parametrize("name", SOURCES)
def test_nvrtc_compiles_for_turing_orin_and_hopper(name):
    cubins = {compile_kernel(name, architecture) for architecture in (75, 87, 90)}
    assert len(cubins) == 3 and all(f".text.{name}".encode() in cubin for cubin in cubins)


@pytest.fixture(scope="module")
def prepare(gpu):
    return FramePreparer(gpu, FORM)


@given(st.integers(1, 500), st.integers(1, 500), st.booleans())
@example(480, 640, True)
@example(1080, 1920, False)
@example(224, 224, False)
@example(300, 3, False)
def test_a_frame_gets_exactly_pillows_pixels(gpu, prepare, height, width, bgr):
    # Black and white make the filter overshoot, so that both passes have to clip.
    pixels = np.random.default_rng(height).choice(np.uint8([0, 255, 255, 17, 130]), (height, width, 3))
    frame = read_frame(pixels, 224, 10**7, bgr=bgr)
    assert frame.pixels is pixels
    expected = normalize([read_picture(pixels, 224, bgr=bgr)], FORM)[0]
    assert np.array_equal(prepare_frame(frame.pixels, frame.bgr, 224, byte_levels(FORM)), expected)
    assert np.array_equal(gpu.get(prepare(frame)), expected)


def test_a_strided_frame(gpu, prepare, frames):
    view = frames[0][::2, ::-1]
    assert np.array_equal(gpu.get(prepare(Frame(view))), normalize([read_picture(view, 224)], FORM)[0])


@pytest.fixture(scope="module")
def select(gpu):
    return gpu.kernel("select_token")


def decode_both_ways(gpu, select, seed, vocabulary, rows=4):
    """Few tokens stand out and scores are coarse, so that repeats and ties are common. Gives the states."""
    random = np.random.default_rng(seed)
    kinds = random.choice(np.uint8([0, 1, 1, 1, 1, 1, 1, 2, 5, 9]), vocabulary)
    favourites = random.integers(0, vocabulary, 3)
    expected = np.zeros(rows, SEQUENCE)
    expected["position"], expected["ends"] = random.integers(0, 50, rows), random.choice([0, 2, 6], rows)
    expected["limit"] = random.integers(1, MAX_TOKENS + 1, rows)
    expected["bans"] = random.choice([0, 1, MAX_BANNED], rows)
    expected["banned"] = random.integers(0, vocabulary, (rows, MAX_BANNED))
    expected["banned"][:, 0] = favourites[0]
    sequences, on_gpu = gpu.put(expected), gpu.put(kinds)
    feed = np.full((3, rows), -7)
    tokens, start, last = map(gpu.put, feed)
    while LIVE in expected["state"]:
        logits = random.integers(-3, 3, (rows, vocabulary)).astype(np.float32)
        logits[:, favourites] += random.integers(3, 6, (rows, 3))
        if random.random() < 0.05:
            logits[random.integers(rows), random.integers(vocabulary)] = random.choice([np.nan, np.inf])
        select(rows, THREADS, gpu.put(logits), on_gpu, vocabulary, sequences, tokens, start, last)
        for row, sequence in enumerate(expected):
            select_token(logits[row], kinds, sequence)
            if sequence["state"] == LIVE:
                feed[:2, row] = sequence["written"][sequence["count"] - 1], sequence["position"]
        feed[2] = 0
        assert gpu.get(sequences).tobytes() == expected.tobytes()
        assert np.array_equal([gpu.get(each) for each in (tokens, start, last)], feed)
    return expected["state"].tolist()


def test_token_selection_matches_its_reference(gpu, select):
    sizes = (1, 2, 5, 40, THREADS - 1, THREADS, THREADS + 1, 50257)
    states = [decode_both_ways(gpu, select, seed, sizes[seed % len(sizes)]) for seed in range(16)]
    assert set(np.ravel(states)) == {ENDED, CUT, BROKEN}


def test_a_captured_graph_runs_at_each_launch_and_not_before(gpu):
    source, target = gpu.put(np.arange(4)), gpu.zeros((4,), np.int64)
    replay = gpu.capture(lambda: gpu.write(target[1:], source[:3]))
    assert not gpu.get(target).any()
    gpu.write(source, np.arange(4) + 5)
    replay()
    assert gpu.get(target).tolist() == [0, 5, 6, 7]
