import math
import shutil

import numpy as np
import pytest
import torch
import transformers
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.meteor.meteor import Meteor

from kcvqg.errors import KcvqgError
from kcvqg_train import metrics
from kcvqg_train.metrics import (
    bert_scores,
    cider_difference,
    distinct_share,
    full_scores,
    mean_estimate,
    parser_scores,
    plain,
    scores,
)

QUESTIONS = ["What color is the big red bus?", "How many dogs?", "Is it raining?", "", "Where do cats sleep?"]
REFERENCES = [
    "What color is the bus",
    "How many puppies are there",
    "is it raining",
    "Why?",
    "Who is sleeping",
]


def quick_scores(questions, references):
    return full_scores(questions, references, meteor=False, bertscore=False)


def coco(texts):
    return {index: [plain(text)] for index, text in enumerate(texts)}


def test_bleu_and_rouge_of_one_pair():
    found = quick_scores(["A b c d x."], ["a b c d e f"])
    brevity = 100 * math.exp(1 - 6 / 5)
    expected = [4 / 5, (4 / 5 * 3 / 4) ** (1 / 2), (2 / 5) ** (1 / 3), (1 / 5) ** (1 / 4)]
    assert [found[f"bleu{n}"].value / brevity for n in (1, 2, 3, 4)] == pytest.approx(expected)
    assert found["rouge_l"].value == pytest.approx(100 * 2.44 * (4 / 5) * (4 / 6) / (4 / 6 + 1.44 * 4 / 5))


def test_bleu_is_pycocoevalcaps_and_the_quick_scores_agree():
    found = quick_scores(QUESTIONS, REFERENCES)
    expected, _ = Bleu(4).compute_score(coco(REFERENCES), coco(QUESTIONS), verbose=0)
    assert [found[f"bleu{n}"].value / 100 for n in (1, 2, 3, 4)] == pytest.approx(expected)
    assert scores(QUESTIONS, REFERENCES) == pytest.approx(
        {key: found[key].value for key in ("bleu4", "cider")}
    )


def test_bleu_is_resampled_as_a_corpus():
    # With k of the 20 long rows drawn among 40, BLEU-1 is 9k / (9k + 40 - k). k is 14 to 26 in 95% of draws.
    long = "a b c d e f g h i"
    found = quick_scores([long, "x"] * 20, [long, "y"] * 20)["bleu1"]
    assert [found.value, found.low, found.high] == pytest.approx([90, 12600 / 152, 23400 / 248], abs=0.5)


def test_the_interval_of_a_mean_is_seeded_and_near_the_normal_one():
    found = mean_estimate([0, 100] * 200)
    assert found == mean_estimate([0, 100] * 200) and found.value == 50
    assert [found.low, found.high] == pytest.approx([50 - 1.96 * 2.5, 50 + 1.96 * 2.5], abs=0.4)
    assert f"{mean_estimate([2, 2]):.1f}" == "2.0 (2.0 to 2.0)"


def test_the_cider_difference_is_paired():
    references = [f"a{n} b{n} c{n} d{n}" for n in range(10)]
    half = references[:5] + ["x"] * 5
    assert cider_difference(half, half, references) == metrics.Estimate(0, 0, 0)
    found = cider_difference(references, half, references)
    assert [found.value, found.low, found.high] == pytest.approx([500, 200, 800])


def test_distinct_questions_ignore_case_and_punctuation():
    assert distinct_share(["Why?", "why", "How?", "Who?"]) == 75


def test_parser_scores():
    found = parser_scores(
        [("The tray.", "UsedFor", "store red spices"), ("", "IsA", "pet")],
        [("tray", "UsedFor", "store spices"), ("dog", "HasA", "tail")],
    )
    values = {name: estimate.value for name, estimate in found.items()}
    assert values == pytest.approx({"relation": 50, "head_f1": 50, "tail_f1": 40})


@pytest.mark.parametrize("measure", [scores, full_scores, parser_scores, bert_scores])
@pytest.mark.parametrize("rows", [([], []), (["a"], ["a", "b"])])
def test_rows_must_pair_up(measure, rows):
    with pytest.raises(KcvqgError, match="one reference for each"):
        measure(*rows)


@pytest.mark.skipif(not shutil.which("java"), reason="METEOR needs Java")
def test_meteor_is_pycocoevalcaps_corpus_score():
    found = full_scores(QUESTIONS, REFERENCES, bertscore=False)["meteor"]
    expected, _ = Meteor().compute_score(coco(REFERENCES), coco(QUESTIONS))
    assert found.value == pytest.approx(100 * expected) and found.low < found.value < found.high


def test_a_missing_or_broken_java_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(KcvqgError, match="needs Java"):
        full_scores(QUESTIONS, REFERENCES)
    (tmp_path / "java").write_text("#!/bin/sh\necho no heap >&2\nexit 1\n")
    (tmp_path / "java").chmod(0o755)
    with pytest.raises(KcvqgError, match="no heap"):
        full_scores(QUESTIONS, REFERENCES)


def test_bertscore_matches_each_question_with_its_own_reference(tmp_path):
    words = sorted({word for text in QUESTIONS + REFERENCES for word in plain(text).split()})
    vocabulary = {word: n for n, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])}
    tokenizer = transformers.BertTokenizer(vocab=vocabulary, model_max_length=32)
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.BertConfig(vocab_size=len(vocabulary), initializer_range=0.5, **sizes)
    model = transformers.BertForMaskedLM(config).eval()
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)

    def vectors(text):
        found = model(**tokenizer(plain(text), return_tensors="pt"), output_hidden_states=True)
        return torch.nn.functional.normalize(found.hidden_states[1][0, 1:-1].detach())

    def f1(question, reference):
        cosines = (vectors(question) @ vectors(reference).T).clamp(min=0)
        precision, recall = cosines.amax(1).mean(), cosines.amax(0).mean()
        return float(200 * precision * recall / (precision + recall))

    expected = [f1(*pair) if pair[0] else 0 for pair in zip(QUESTIONS, REFERENCES, strict=True)]
    np.testing.assert_allclose(bert_scores(QUESTIONS, REFERENCES, str(tmp_path), 1), expected, atol=1e-3)
    assert expected[2] == pytest.approx(100) and max(expected[:2]) < 99
