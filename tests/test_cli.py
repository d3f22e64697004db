import json
import os
import shutil
import subprocess
import sys
from dataclasses import fields

import pytest

from kcvqg import Question
from kcvqg.bundle import bundle_path
from kcvqg_export import SAMPLE_PHOTO


def test_ask_prints_the_question(command, bundle, generator):
    done = command(
        "kcvqg", "ask", SAMPLE_PHOTO, "--topic", "art", env=os.environ | {"KCVQG_BUNDLE": str(bundle)}
    )
    assert (done.returncode, done.stdout, done.stderr) == (
        0,
        generator.ask(SAMPLE_PHOTO, "art").text + "\n",
        "",
    )


def test_text_that_the_terminal_cannot_show_is_escaped(command, bundle):
    arguments = ("ask", SAMPLE_PHOTO, "--topic", "art", "--type", "я", "--bundle", bundle)
    done = command("kcvqg", *arguments, env=os.environ | {"PYTHONIOENCODING": "latin-1"})
    assert (done.returncode, done.stderr) == (0, "") and done.stdout.startswith(r"\u042f")


def test_json_has_the_fields_of_a_question(command, bundle, generator):
    options = ("--topic", "art", "--type", "why", "--answer", "fur", "--json", "--bundle", bundle)
    found = json.loads(command("kcvqg", "ask", SAMPLE_PHOTO, *options).stdout)
    expected = generator.ask(SAMPLE_PHOTO, "art", type="why", answer="fur")
    assert list(found) == [field.name for field in fields(Question)]
    assert (found["text"], found["answer"], found["attention"]) == (
        expected.text,
        "fur",
        expected.attention.tolist(),
    )
    assert found["candidates"] == [{"fact": c.fact, "score": c.score} for c in expected.candidates]


def test_count_prints_a_line_for_each_question(command, bundle, generator):
    expected = [q.text for q in generator.suggest(SAMPLE_PHOTO, "art", 3)]
    options = ("ask", SAMPLE_PHOTO, "--topic", "art", "--count", 3, "--bundle", bundle, "--json")
    assert [json.loads(line)["text"] for line in command("kcvqg", *options).stdout.splitlines()] == expected


def test_a_triplet_takes_the_place_of_the_topic(command, bundle, generator):
    triplet = ("[MASK]", "UsedFor", "store spices")
    done = command("kcvqg", "ask", SAMPLE_PHOTO, "--triplet", *triplet, "--bundle", bundle)
    assert done.stdout == generator.ask_for(SAMPLE_PHOTO, triplet).text + "\n"
    for wrong in ((), ("--triplet", *triplet, "--topic", "art"), ("--triplet", *triplet, "--count", 2)):
        assert command("kcvqg", "ask", SAMPLE_PHOTO, *wrong).returncode == 2


def refusal(done):
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    return done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((SAMPLE_PHOTO, "--topic", "art", "--bundle", "nowhere"), "kcvqg-export --out"),
        (("missing\n.jpg", "--topic", "art"), "No such file"),
        ((__file__, "--topic", "art"), "not one of JPEG"),
        ((SAMPLE_PHOTO, "--topic", " "), "topic is empty"),
        ((SAMPLE_PHOTO, "--topic", "art", "--llm", __file__), "llama"),
    ],
)
def test_bad_input_gets_one_line(command, bundle, arguments, cause):
    assert cause in refusal(command("kcvqg", "ask", "--bundle", bundle, *arguments))


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("llm.onnx.data", lambda data: data[:-1], "llm.onnx.data is missing or incomplete"),
        ("decoder.onnx", lambda data: bytes(len(data)), "decoder.onnx"),
        ("text.tokenizer.json", lambda data: bytes(len(data)), "text.tokenizer.json"),
        ("tags.safetensors", lambda data: bytes(len(data)), "tags.safetensors"),
        ("manifest.json", lambda data: data[:50], "manifest.json is damaged"),
        ("manifest.json", lambda data: b'{"format": 99}', "upgrade kcvqg"),
        ("manifest.json", lambda data: b'{"format": 1}', "older than 2: make one with"),
    ],
)
def test_a_damaged_bundle_is_refused_by_name(command, bundle, tmp_path, name, damage, cause):
    copy = shutil.copytree(bundle, tmp_path / "copy")
    (copy / name).write_bytes(damage((copy / name).read_bytes()))
    assert cause in refusal(command("kcvqg", "ask", SAMPLE_PHOTO, "--topic", "art", "--bundle", copy))


def test_the_bundle_is_the_argument_then_the_variable_then_the_data_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("KCVQG_BUNDLE", str(tmp_path / "variable"))
    assert (bundle_path(tmp_path), bundle_path()) == (tmp_path, tmp_path / "variable")
    monkeypatch.delenv("KCVQG_BUNDLE")
    assert bundle_path().parts[-2:] == ("kcvqg", "bundle")


def test_the_runtime_imports_no_heavy_library(bundle):
    script = (
        "import sys, kcvqg.cli;"
        "kcvqg.QuestionGenerator.load(sys.argv[1]).ask(sys.argv[2], 'art');"
        "print(*sys.modules)"
    )
    loaded = set(
        subprocess.check_output([sys.executable, "-c", script, bundle, SAMPLE_PHOTO], text=True).split()
    )
    assert "onnxruntime" in loaded
    assert not loaded & {"torch", "transformers", "huggingface_hub", "onnx", "kcvqg_export", "llama_cpp"}
