import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from kcvqg import KcvqgError, Request
from kcvqg.blank import refuse_blank
from kcvqg.images import read_frame
from kcvqg_export import DATA
from pictures import saved

HEIGHT, WIDTH = 360, 480
KEPT = (0, 10**7)  # squashed as for a CPU, and whole as for a GPU


def filmed(light, noise):
    grain = np.random.default_rng(0).standard_normal((HEIGHT, WIDTH, 3), np.float32)
    return (light + noise * grain).round().clip(0, 255).astype(np.uint8)


@given(
    st.tuples(*[st.integers(0, 255)] * 3),
    st.sampled_from([0, 0.15]),
    st.integers(0, 10),
    st.sampled_from([None, "BMP", "JPEG"]),
    st.sampled_from(KEPT),
)
def test_a_covered_lens_is_refused(color, shading, noise, form, keep):
    down, across = np.ogrid[-1 : 1 : HEIGHT * 1j, -1 : 1 : WIDTH * 1j]
    frame = filmed(np.array(color) / (1 + shading * (down**2 + across**2))[..., None], noise)
    picture = saved(Image.fromarray(frame), form, quality=85) if form else frame
    with pytest.raises(KcvqgError, match="blank"):
        refuse_blank(read_frame(picture, 224, keep))


@pytest.mark.parametrize("keep", KEPT)
def test_night_scenes_small_objects_and_textures_pass(keep):
    nights = [0.06 * np.asarray(Image.open(path).resize((WIDTH, HEIGHT))) for path in DATA.glob("*.jpg")]
    sky = np.full((HEIGHT, WIDTH, 3), 200)
    sky[101:106, 301:306] = 150
    frames = [*(filmed(light, 2) for light in (*nights, sky)), filmed(128, 40)]
    assert len(frames) == 5
    for frame in frames:
        refuse_blank(read_frame(frame, 224, keep))


def test_every_call_refuses_it(generator):
    covered = filmed(5, 2)
    calls = (
        lambda: generator.see(covered),
        lambda: generator.ask(covered, "art"),
        lambda: generator.ask_for(covered, ("[MASK]", "IsA", "pet")),
        lambda: next(generator.ask_many([Request(covered, "art")])),
    )
    for call in calls:
        with pytest.raises(KcvqgError, match="blank"):
            call()
