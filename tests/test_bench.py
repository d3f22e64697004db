import json
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import tiny
from bench.ablation import AblatedEngine
from bench.baselines import matching, most_frequent, nearest_photo
from bench.chart import draw
from bench.left_out import LeftOut
from bench.limits import graph_cost
from bench.metering import Meter
from bench.peers.eager import EagerEngine
from bench.peers.models import tuned_llm
from bench.random_bundle import random_bundle, real_shapes
from bench.scenarios import Stopwatch, all_scenarios
from bench.speed_report import tables
from bench.systems import eager_engine
from bench.worker import Job, launch
from bench.workload import make_workload, write_facts
from kcvqg import QuestionGenerator, Request
from kcvqg.bundle import WEIGHTS, Bundle
from kcvqg_export import DATA
from kcvqg_export.layers import Context, Dense
from kcvqg_train.data import Row, read_records, written_examples
from kcvqg_train.run import Data, Run
from kcvqg_train.work import Work


def bench(name, *arguments):
    program = [sys.executable, "-m", f"bench.{name}", "--json", *map(str, arguments)]
    return json.loads(subprocess.check_output(program, cwd=Path(__file__).parents[1]))


@pytest.fixture(scope="module")
def speed(bundle, tmp_path_factory):
    return bench("speed", "--bundle", bundle, "--requests", 2, "--peers", tmp_path_factory.mktemp("peers"))


def test_speed_reports_each_system_and_names_the_missing(speed):
    scenarios = ["cold", "warm", "follow-up", "batch"]
    rows = {(row["system"], row["scenario"]): row for row in speed["rows"]}
    assert list(rows) == [(system, scenario) for system in ("kcvqg", "eager") for scenario in scenarios]
    assert list(speed["missing"]) == ["stock", "smolvlm"] and "make peers" in speed["missing"]["stock"]
    assert speed["ratios"][0] == {
        "against": "eager",
        "scenario": "cold",
        "times_as_fast": rows["eager", "cold"]["median_ms"] / rows["kcvqg", "cold"]["median_ms"],
        "target": 10,
    }
    assert list(speed["processes"]) == ["kcvqg", "eager"]
    assert 0 < speed["budgets"]["peak_mib_without_llm"]["value"] < speed["processes"]["eager"]["peak_mib"]
    assert list(speed["limits"]["cold"]) == ["see", "focus", "know", "choose", "ask"]
    assert list(speed["quality"]) == ["same_as_eager"]  # the stored ratings are of other weights


def test_each_scenario_computes_just_what_it_should(speed):
    expected = {"cold": [1, 1, 5], "warm": [1, 0, 0], "follow-up": [0, 0, 0], "batch": [1, 1, 5]}
    for row in speed["rows"]:
        assert [row["computed"][name] for name in ("photos", "topics", "facts")] == expected[row["scenario"]]


def test_speed_is_shown_as_tables_and_a_chart(speed, tmp_path):
    assert [table.row_count for table in tables(speed)][:4] == [8, 14, 4, 2]
    draw(speed, tmp_path / "speed.svg")
    assert all(f"{row['median_ms']:,.0f} ms" in (tmp_path / "speed.svg").read_text() for row in speed["rows"])


def test_the_timed_process_imports_only_the_runtime(bundle, monkeypatch, capfd):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    workload = make_workload(None, 1)
    launch(Job(bundle, workload.first, partial(all_scenarios, workload=workload)))
    imported = {line.split()[-1] for line in capfd.readouterr().err.splitlines()}
    assert "onnxruntime" in imported and not imported & {"torch", "kcvqg_export", "kcvqg_train"}


def test_a_workload_repeats_no_photo_and_no_topic():
    workload = make_workload(None, 7, 400)
    asked = [workload.first, *workload.warm_up, *workload.single, *workload.batch]
    assert len({request.topic for request in asked}) == len(asked) == 815
    assert len({request.image for request in workload.single}) == 7


def test_eager_is_the_same_model(bundle, frames, tmp_path):
    opened = Bundle.open(bundle)
    requests = [
        Request(frame, topic) for frame, topic in zip(frames, ("art", "the law of the sea"), strict=False)
    ]
    engines = EagerEngine(opened), eager_engine(opened)
    facts = write_facts(tmp_path / "facts.csv", [(name, "art", f"A {name} is fine") for name in tiny.NAMES])
    found, expected = (
        list(QuestionGenerator(opened, engine, llm=False, facts=facts).ask_many(requests))
        for engine in engines
    )
    for own, other in zip(found, expected, strict=True):
        assert (own.text, own.objects) == (other.text, other.objects)
        assert own.attention == pytest.approx(other.attention, abs=1e-5)
        assert [c.score for c in own.candidates] == pytest.approx(
            [c.score for c in other.candidates], abs=1e-4
        )

    tokens, reference = torch.tensor([[5, 60, 700]]), tiny.Kcvqg.load(bundle / WEIGHTS).llm
    logits = reference.logits(reference.states(tokens, Context()))
    assert torch.allclose(tuned_llm(bundle / WEIGHTS)(tokens).logits, logits, atol=1e-3)


def test_a_graphs_cost_is_its_weights(bundle, weights):
    llm = tiny.Kcvqg.load(weights).llm
    layers = sum(each.weight.numel() for each in llm.blocks.modules() if isinstance(each, Dense))
    cost = graph_cost(Bundle.open(bundle).graph("llm"))
    assert cost.macs_per_token + cost.macs_per_row == pytest.approx(
        layers + llm.head.weight.numel(), rel=0.01
    )
    assert cost.macs_per_token == layers and cost.bytes == pytest.approx(layers + cost.macs_per_row, rel=0.1)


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
    for engine in (eager_engine(bundle), EagerEngine(bundle)):
        meter = Meter(engine, pace)
        watch = Stopwatch(QuestionGenerator(bundle, meter), meter)
        timed = all_scenarios(watch, make_workload(None, 2, 1, decoded=True))
        written = {scenario: each.tally.written for scenario, each in timed.items()}
        assert written["cold"] == written["batch"] == {"llm": 2 * pace["llm"], "decoder": [6, 11]}
        assert written["warm"] == {"decoder": [6, 11]}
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
        "PyTorch fp32, no knowledge",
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
