import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from typer.testing import CliRunner

from kcvqg import Candidate, explain
from kcvqg.cli import app
from kcvqg.explain import MARGIN, PHOTO, attention_over, typeset, write_explanation
from kcvqg_export import SAMPLE_PHOTO


def ask(*arguments):
    return CliRunner().invoke(app, ["ask", *map(str, arguments)])


def test_the_question_is_the_same_and_its_attention_is_drawn(bundle, generator, tmp_path):
    (out := tmp_path / "why.png").touch()
    triplet = ("[MASK]", "UsedFor", "store spices")
    for options, question in [
        (("--topic", "art"), generator.ask(SAMPLE_PHOTO, "art")),
        (("--triplet", *triplet), generator.ask_for(SAMPLE_PHOTO, triplet)),  # replaces the first
    ]:
        done = ask(SAMPLE_PHOTO, *options, "--bundle", bundle, "--explain", out)
        assert (done.exit_code, done.stdout) == (0, question.text + "\n")
        expected = attention_over(SAMPLE_PHOTO, question.attention)
        with Image.open(out) as page:
            drawn = page.crop((MARGIN, MARGIN, MARGIN + expected.width, MARGIN + expected.height))
        assert np.array_equal(drawn, expected)


def test_attention_lies_on_the_upright_photo_at_its_own_aspect(tmp_path):
    stored, exif = Image.new("RGB", (200, 100), "gray"), Image.Exif()
    stored.paste("blue", (0, 0, 100, 100))
    exif[0x0112] = 6  # a quarter turn to the right, which brings the blue to the top
    stored.save(photo := tmp_path / "turned.jpg", exif=exif)
    attention = np.zeros((14, 14))
    attention[10, 3] = 1
    pixels = np.asarray(attention_over(photo, attention))
    assert pixels.shape == (PHOTO, PHOTO // 2, 3)
    row, column = np.argwhere(pixels[..., 1] == pixels[..., 1].max()).mean(0)
    assert (14 * row // PHOTO, 28 * column // PHOTO) == (10, 3)
    assert pixels[10, -10, 0] < 20 < pixels[-10, -10, 0]


def test_every_part_of_the_question_is_on_the_page(generator, tmp_path):
    def page(question, request="art"):
        write_explanation(out := tmp_path / "why.png", SAMPLE_PHOTO, request, [question])
        return out.read_bytes()

    long = "a very long fact " * 12
    q = replace(generator.ask(SAMPLE_PHOTO, "art"), candidates=[Candidate(long + "one", 0.5)])
    changes = [
        {},
        {"text": "Why?"},
        {"answer": "fur"},
        {"objects": ["Königsberg"]},
        {"knowledge": long + "one"},
        {"candidates": [Candidate(long + "two", 0.5)]},
        {"candidates": [Candidate(long + "one", 0.6)]},
    ]
    assert len({page(q, "law"), *(page(replace(q, **each)) for each in changes)}) == len(changes) + 1


@given(st.text(max_size=80) | st.text("Wi ", max_size=200))
def test_any_text_fits_its_column(text):
    font, lines = typeset(text, 18, 200)
    assert all(font.getlength(line) <= 200 for line in lines)
    if text.isascii() and text.isprintable():
        assert "".join("".join(lines).split()) == "".join(text.split())


def test_a_character_that_no_font_has_is_spelled_out(monkeypatch):
    monkeypatch.setattr(explain, "FONTS", ())
    monkeypatch.setattr(explain, "_fonts", explain._fonts.__wrapped__)
    assert typeset("Café 日 at 20°", 18, 500)[1] == ["Cafe <U+65E5> at 20°"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("photo.png", "the photo itself"),
        ("link.png", "the photo itself"),
        ("other.png", "no earlier explanation"),
        ("facts.png", "no earlier explanation"),
        ("folder.png", "no earlier explanation"),
        ("why.jpg", "ends in .png"),
        ("nowhere/why.png", "No such file"),
        ("why.png", "no bundle at"),
    ],
)
def test_a_bad_place_is_refused_before_the_models_load_and_nothing_changes(tmp_path, name, cause):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.iterdir()}

    Image.radial_gradient("L").save(photo := tmp_path / "photo.png")
    shutil.copy(photo, tmp_path / "other.png")
    os.link(photo, tmp_path / "link.png")
    (tmp_path / "facts.png").write_text("object,topic,fact\n")
    (tmp_path / "folder.png").mkdir()
    before = contents()
    done = ask(photo, "--topic", "art", "--bundle", tmp_path, "--explain", tmp_path / name)
    assert (done.exit_code, done.stdout) == (1, "") and cause in done.stderr
    assert contents() == before


def test_a_pipe_is_refused_as_it_cannot_be_read_twice(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    done = ask(pipe, "--topic", "art", "--bundle", tmp_path, "--explain", tmp_path / "why.png")
    assert "must be a file" in done.stderr
