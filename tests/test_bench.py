import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from bench.baselines import matching, most_frequent, nearest_photo
from kcvqg_export import DATA
from kcvqg_train.data import Row


def bench(name, *arguments):
    program = [sys.executable, "-m", f"bench.{name}", "--json", *map(str, arguments)]
    return json.loads(subprocess.check_output(program, cwd=Path(__file__).parents[1]))


def test_speed_reports_each_system_and_scenario(bundle, weights):
    rows = bench("speed", "--bundle", bundle, "--weights", weights, "--requests", 2)["rows"]
    scenarios = ["cold", "warm", "follow-up", "batch"]
    assert [(row["system"], row["scenario"]) for row in rows] == [
        (s, c) for s in ("kcvqg", "eager") for c in scenarios
    ]
    assert [row["stages_ms"]["see"] > 0 for row in rows[:4]] == [True, True, False, True]


def test_quality_scores_each_system(bundle, weights, tmp_path):
    rows = [
        {
            "image": shutil.copy(photo, tmp_path),
            "question": f"What color is the {photo.stem}?",
            "answer": "red",
        }
        | {"topic": "color", "facts": [f"this {photo.stem} is red"]}
        for photo in DATA.glob("*.jpg")
    ]
    for split in ("train", "test"):
        (tmp_path / f"{split}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    found = bench(
        "quality", "--bundle", bundle, "--weights", weights, "--data", tmp_path, "--cache", tmp_path / "c"
    )
    bleu = {row["system"]: row["bleu4"] for row in found["rows"]}
    assert (
        len(bleu) == 6
        and bleu["nearest photo's matching question"] == pytest.approx(100)
        and bleu["kcvqg"] < 10
    )
    assert found["parts"]["question changes with another fact"]["rows"] == 3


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
