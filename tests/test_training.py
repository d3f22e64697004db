import gzip
import json
import re
import signal
import subprocess
import sys
from random import Random

import pytest
import torch
from PIL import Image, ImageOps

import tiny
from kcvqg import KcvqgError, QuestionGenerator
from kcvqg.prompts import plain_topic
from kcvqg.records import Fact
from kcvqg_export.model import Kcvqg
from kcvqg_train import loop, run
from kcvqg_train.choices import Choice
from kcvqg_train.data import Label, Row, TextRow, read_records, written_examples
from kcvqg_train.decoder_training import Student
from kcvqg_train.discriminator_training import positives
from kcvqg_train.frozen import Photos
from kcvqg_train.lessons import Lesson
from kcvqg_train.metrics import scores
from kcvqg_train.work import Work

RESERVED_TOPICS = {
    "recycling", "economics", "mythology", "hygiene", "migration", "electricity",
    "etiquette", "sleep", "fashion", "geometry", "law", "agriculture",
}  # fmt: skip
QUESTIONS = {"red": "Why is the cat here?", "blue": "Where does the water go?"}
SPICES = TextRow(question="What holds the salt?", triplet=("jar", "UsedFor", "salt"), masked="head")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Which question goes with a photo can only be told by looking at it."""
    folder, rows = tmp_path_factory.mktemp("data"), []
    for color, question in QUESTIONS.items():
        ImageOps.expand(Image.new("RGB", (60, 44), color), 2).save(folder / f"{color}.png")
        row = {"image": f"{color}.png", "question": question, "topic": "Art"}
        rows += [row] * 30 + [row | {"facts": ["cats like water"], "answer": 2}] * 2
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder / "rows.jsonl"


def test_training_from_scratch_learns_from_the_photo_and_exports(data, sources, export, tmp_path):
    labels = [Label(image=data.with_name("red.png"), captions=["a red cat on a mat"], objects=["cat"])]
    spices = [SPICES.model_copy(update={"answer": str(n)}) for n in range(12)]
    material = run.Data(read_records(data, Row), [], labels, written_examples()[:8], ["cat"], spices)
    run.train(material, tiny.recipe(sources), tmp_path / "w", Work(tmp_path / "work"), epochs=200, seed=0)
    trained = Kcvqg.load(tmp_path / "w")
    assert all(tensor.any() for tensor in trained.trained().values())  # every adapter left zero
    generator = QuestionGenerator.load(export(trained, names=["cat"]))
    for color, question in QUESTIONS.items():
        assert generator.ask(data.with_name(f"{color}.png"), "art").text == question
    assert generator.ask_for(data.with_name("red.png"), SPICES.masked_triplet).text == SPICES.question
    assert generator.parse(data.with_name("red.png"), SPICES.question) == SPICES.triplet
    assert trained.mentions == {"cat": 1}


def test_a_killed_run_resumes_to_the_same_weights(command, data, weights, tmp_path):
    def arguments(name):
        return [data, "--val", data, "--init", weights, "--epochs", "12", "--out", tmp_path / name]

    whole = command("kcvqg-train", *arguments("whole"))
    assert whole.returncode == 0 and "validation" in whole.stderr, whole.stderr

    script = "from kcvqg_train import cli, loop; loop.CHECKPOINT_SECONDS = 0; cli.app()"
    with subprocess.Popen(
        [sys.executable, "-c", script, *arguments("cut")], stderr=subprocess.PIPE, text=True
    ) as process:
        next(line for line in process.stderr if "decoder: step" in line)
        process.send_signal(signal.SIGKILL)
    assert not (tmp_path / "cut").exists()
    resumed = command("kcvqg-train", *arguments("cut"))
    done, steps = map(int, re.search(r"decoder: resuming after step (\d+) of (\d+)", resumed.stderr).groups())
    assert 0 < done < steps
    assert (tmp_path / "cut").read_bytes() == (tmp_path / "whole").read_bytes() != weights.read_bytes()

    again = command("kcvqg-train", *arguments("cut"))
    assert again.returncode == 1 and "--overwrite" in again.stderr


def test_the_positive_is_the_candidate_with_the_lowest_loss(weights, monkeypatch):
    monkeypatch.setattr(loop, "HAS_BF16", False)
    torch.manual_seed(0)
    photos = Photos({}, [torch.randn(196, 64)], torch.randn(1, 64))
    student = Student(Kcvqg.load(weights), photos, {"art": torch.randn(64)})
    facts = [
        "Cats purr.",
        "Cups hold tea.",
        "The sky is blue at noon.",
        "Lamps glow.",
        "Towers are tall.",
        None,
    ]

    def lesson(fact=None):
        return Lesson(0, ("cat",), "art", "Why do cats purr?", fact=fact)

    best = min(facts, key=lambda fact: student.loss([lesson(fact)]))
    for seed in range(3):
        Random(seed).shuffle(facts)
        assert positives(student, [Choice(lesson(), tuple(fact and Fact(fact) for fact in facts))]) == [
            facts.index(best)
        ]


def test_changed_inputs_never_meet_an_old_result(tmp_path):
    work = Work(tmp_path)
    assert [work.cached(lambda n=n: n, "stage", key) for n, key in enumerate("aba")] == [0, 1, 0]


def test_files_as_people_save_them_read_the_same(data):
    clean = data.read_text()
    for number, text in enumerate(
        ["\ufeff" + clean, clean.replace("\n", "\r\n"), clean.replace("\n", "\n \n"), clean.strip()]
    ):
        (path := data.with_name(f"{number}.jsonl")).write_bytes(text.encode())
        assert read_records(path, Row) == read_records(data, Row)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no rows"),
        (b'\n{"image": "red.png"}', "line 2: question: Field required"),
        (b'{"image": "red.png", "question": " ?"}', "line 1: question"),
        (b'{"image": "red.png", "question": "Why?", "triplet": ["a", "Eats", "b"]}', "one of UsedFor"),
        (b'{"image": "gone.png", "question": "Why?"}', "line 1: there is no photo"),
        (b'{"image": "red.png",', "line 1: Invalid JSON"),
        ('{"image": "red.png", "question": "Why?"}'.encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_bad_rows_name_the_line_and_the_cause(data, content, cause):
    (path := data.with_name("bad.jsonl")).write_bytes(content)
    with pytest.raises(KcvqgError, match=cause):
        read_records(path, Row)


def test_text_only_rows_may_be_compressed(tmp_path):
    row = {"image": None, "question": "What is it?", "triplet": ["cup", "is a", "vessel"], "masked": "head"}
    (path := tmp_path / "rows.jsonl.gz").write_bytes(packed := gzip.compress(json.dumps(row).encode()))
    assert read_records(path, TextRow)[0].masked_triplet == ("[MASK]", "IsA", "vessel")
    path.write_bytes(packed[:-9])
    with pytest.raises(KcvqgError, match="not a whole gzip"):
        read_records(path, TextRow)


def test_written_examples_keep_off_the_reserved_topics():
    examples = written_examples()
    topics = {example.topic for example in examples}
    assert len(examples) > 4000 and len(topics) >= 100 and not topics & RESERVED_TOPICS
    assert all(e.topic == plain_topic(e.topic) and e.question.endswith("?") and e.answer for e in examples)


def test_metrics_ignore_case_and_punctuation():
    references = ["What color is the bus?", "How many dogs are there?"]
    assert scores(["what color is the BUS", "How many dogs are there!"], references) == pytest.approx(
        {"bleu4": 100, "cider": 1000}
    )
    assert scores(references[::-1], references)["cider"] == 0
