import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import tiny
from bench.ablation import AblatedEngine
from bench.baselines import matching, most_frequent, nearest_photo
from bench.left_out import LeftOut
from bench.metering import Meter
from bench.random_bundle import random_bundle, real_shapes
from bench.scenarios import make_requests, measure
from bench.systems import eager_engine
from kcvqg import QuestionGenerator
from kcvqg.bundle import Bundle
from kcvqg_export import DATA
from kcvqg_train.data import Row, read_records, written_examples
from kcvqg_train.run import Data, Run
from kcvqg_train.work import Work


def bench(name, *arguments):
    program = [sys.executable, "-m", f"bench.{name}", "--json", *map(str, arguments)]
    return json.loads(subprocess.check_output(program, cwd=Path(__file__).parents[1]))


def test_speed_reports_each_system_and_scenario(bundle):
    rows = bench("speed", "--bundle", bundle, "--requests", 2)["rows"]
    scenarios = ["cold", "warm", "follow-up", "batch"]
    assert [(row["system"], row["scenario"]) for row in rows] == [
        (s, c) for s in ("kcvqg", "eager") for c in scenarios
    ]
    assert [row["stages_ms"]["see"] > 0 for row in rows[:4]] == [True, True, False, True]


def test_the_committed_shapes_are_the_real_models(real_bundle):
    def shapes(config):
        with torch.device("meta"):
            model = transformers.AutoModel.from_config(config)
        sizes = {name: tensor.shape for name, tensor in model.named_parameters() if "decoder." not in name}
        return sizes, getattr(config, "num_attention_heads", None)

    for field, config in real_shapes().items():
        source = Bundle.open(real_bundle).manifest.sources[field]
        assert shapes(config) == shapes(
            transformers.AutoConfig.from_pretrained(source.name, revision=source.revision)
        )


def test_random_weights_write_the_real_token_counts(sources, tmp_path):
    shapes = {
        field: transformers.AutoConfig.from_pretrained(source.name)
        for field, source in tiny.recipe(sources).sources.items()
    }
    bundle = Bundle.open(random_bundle(tmp_path, shapes, "gpu", graphs=False))
    pace = {"llm": [9, 4, 12, 7, 5], "decoder": [6, 11]}
    meter = Meter(eager_engine(bundle), pace)
    timed = measure(QuestionGenerator(bundle, meter), meter, make_requests(None, 2, decoded=True), 1)
    assert timed["cold"].written == timed["batch"].written == {"llm": 2 * pace["llm"], "decoder": [6, 11]}
    assert timed["warm"].written == {"decoder": [6, 11]}
    assert [len(q.candidates) for q in timed["cold"].questions] == [6, 6]


@pytest.fixture
def data(tmp_path):
    rows = [
        {
            "image": shutil.copy(photo, tmp_path),
            "question": f"What {topic} is the {photo.stem}?",
            "topic": topic,
        }
        | {"answer": "red", "facts": [f"this {photo.stem} is red"]}
        | {"triplet": [photo.stem, "HasProperty", "red"], "masked": "tail"}
        for photo in DATA.glob("*.jpg")
        for topic in ("color", "shade")
    ]
    for split in ("train", "test"):
        (tmp_path / f"{split}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return tmp_path


def test_quality_scores_each_system(bundle, data):
    found = bench("quality", "--bundle", bundle, "--data", data, "--cache", data / "c", "--few-metrics")
    bleu = {system: row["bleu4"]["value"] for system, row in found["trained topics"].items()}
    assert bleu["nearest photo's matching question"] == pytest.approx(100) and bleu["kcvqg"] < 10
    assert list(found["variants"]) == [
        "random fact",
        "no knowledge",
        "no knowledge, wrong photo",
        "PyTorch fp32",
    ]
    assert found["triplet to question"]["kcvqg"]["rows"] == 6
    assert found["parser"]["kcvqg"]["relation"]["value"] == 0  # random weights write no triplet
    assert found["parts"]["question changes with another fact"]["rows"] == 6


def test_each_ablation_picks_its_fact(bundle, frames):
    generator = QuestionGenerator((engine := AblatedEngine(Bundle.open(bundle))).bundle, engine)
    engine.pick = "no knowledge"
    assert {generator.ask(frames[0], "art").knowledge for _ in range(3)} == {None}
    engine.pick = "random fact"
    picked = {generator.ask(frames[0], "art").knowledge for _ in range(20)}
    assert len(picked) > 1 and None not in picked


def test_a_left_out_topic_is_never_taught(bundle, data, monkeypatch):
    rows, taught, teach = read_records(data / "train.jsonl", Row), [], Run.teach
    monkeypatch.setattr(Run, "teach", lambda *given: (taught.extend(given[2][0]), teach(*given)))
    runs = LeftOut(
        Bundle.open(bundle), Data(rows, [], [], written_examples()[:3], ["cat"]), Work(data / "w"), 3
    )
    asked = runs.ask("color", rows[::2], without_vector=True)
    assert list(asked) == ["discriminator", "random fact", "no knowledge", "no topic vector"]
    assert len(taught) == 6 and not any("color" in f"{each.prompt} {each.target}" for each in taught)
    assert runs.ask("color", rows[::2], without_vector=True) == asked and len(taught) == 6


def test_baselines_back_off_from_the_answer_to_the_type():
    def row(image, question, answer):
        return Row(image=image, question=question, answer=answer, topic="color")

    training = [
        row("a", "What color is it?", "red"),
        row("b", "what color is it", "tan"),
        row("c", "What hue?", "blue"),
    ]
    asked = [row("x", "What is it?", "Blue."), row("x", "What is it?", "pink")]
    exact, loose = matching(training, asked)
    assert (most_frequent(exact), most_frequent(loose)) == ("what hue", "what color is it")
    embeddings = {Path(name): np.array([value]) for name, value in zip("abcx", (0, 1, 2, 1), strict=True)}
    assert nearest_photo(asked[1], loose, embeddings) == "What hue?"
