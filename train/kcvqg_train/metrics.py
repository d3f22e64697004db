"""Text metrics on lower-case text without punctuation, times 100, with bootstrap intervals over the rows."""

import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pycocoevalcap.bleu.bleu_scorer import cook_refs, cook_test
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor import meteor as meteor_package
from pycocoevalcap.rouge.rouge import Rouge

from kcvqg.errors import KcvqgError

RESAMPLES = 2000
BERT_MODEL, BERT_LAYER = "FacebookAI/roberta-base", 10  # the layer that the BERTScore authors chose for it
BERT_BATCH = 64
METEOR_SECONDS = 600


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% confidence interval. `f"{estimate:.1f}"` gives `28.2 (26.9 to 29.5)`."""

    value: float
    low: float
    high: float

    def __format__(self, spec: str) -> str:
        return f"{self.value:{spec}} ({self.low:{spec}} to {self.high:{spec}})"


def plain(text: str) -> str:
    return " ".join(re.sub(r"[^\w\s]", "", text.lower()).split())


def scores(questions: Sequence[str], references: Sequence[str]) -> dict[str, float]:
    pairs = _pairs(questions, references)
    bleu = _bleu(_bleu_counts(pairs).sum(0))
    return {"bleu4": float(bleu[3]), "cider": float(_each_row(Cider(), pairs).mean())}


def full_scores(
    questions: Sequence[str], references: Sequence[str], *, meteor: bool = True, bertscore: bool = True
) -> dict[str, Estimate]:
    """`bleu1` to `bleu4`, `meteor`, `rouge_l`, `cider` and `bertscore`."""
    pairs = _pairs(questions, references)
    bleu = _bleu(_resampled_sums(_bleu_counts(pairs)))
    found = {f"bleu{n}": _estimate(values) for n, values in enumerate(bleu.T, 1)}
    if meteor:
        found["meteor"] = _meteor(pairs)
    found["rouge_l"] = mean_estimate(_each_row(Rouge(), pairs))
    found["cider"] = mean_estimate(_each_row(Cider(), pairs))
    if bertscore:
        found["bertscore"] = mean_estimate(bert_scores(questions, references))
    return found


def cider_difference(first: Sequence[str], second: Sequence[str], references: Sequence[str]) -> Estimate:
    """The first system's CIDEr minus the second's, resampling the same rows for both."""
    ours, theirs = (_each_row(Cider(), _pairs(questions, references)) for questions in (first, second))
    return mean_estimate(ours - theirs)


def distinct_share(questions: Sequence[str]) -> float:
    """In percent. It has no interval, because resampling repeats rows."""
    return 100 * len(set(map(plain, questions))) / max(len(questions), 1)


def parser_scores(found: Sequence[Sequence[str]], wanted: Sequence[Sequence[str]]) -> dict[str, Estimate]:
    """For (head, relation, tail): `relation`, the share right, and SQuAD's `head_f1` and `tail_f1`."""
    _check_rows(found, wanted)
    squad = _text_metrics().squad

    def f1(text: str, truth: str) -> float:
        answers = {"text": [truth], "answer_start": [0]}
        return float(squad({"id": "", "prediction_text": text}, {"id": "", "answers": answers})["f1"])

    pairs = list(zip(found, wanted, strict=True))
    return {
        "relation": mean_estimate([100 * (plain(ours[1]) == plain(true[1])) for ours, true in pairs]),
        "head_f1": mean_estimate([f1(ours[0], true[0]) for ours, true in pairs]),
        "tail_f1": mean_estimate([f1(ours[2], true[2]) for ours, true in pairs]),
    }


def bert_scores(
    questions: Sequence[str], references: Sequence[str], model: str = BERT_MODEL, layer: int = BERT_LAYER
) -> np.ndarray:
    """Each row's BERTScore F1, without IDF weights or rescaling."""
    import torch

    pairs, bert_score = _pairs(questions, references), _text_metrics().bert_score
    tokenizer, encoder = _bert(model)
    # The leading space makes the first word the same token as elsewhere, as in the reference implementation.
    ids = {text: tuple(tokenizer(f" {text}", truncation=True).input_ids) for pair in pairs for text in pair}
    ordered = sorted(set(ids.values()), key=lambda tokens: (len(tokens), tokens))
    states: dict[tuple[int, ...], torch.Tensor] = {}
    for start in range(0, len(ordered), BERT_BATCH):
        batch = ordered[start : start + BERT_BATCH]
        inputs = tokenizer.pad({"input_ids": list(map(list, batch))}, return_tensors="pt")
        with torch.no_grad():
            hidden = encoder(**inputs, output_hidden_states=True).hidden_states[layer]
        states |= {tokens: each[None, : len(tokens)] for tokens, each in zip(batch, hidden, strict=True)}

    def tokenized(text: str) -> dict[str, torch.Tensor]:
        tokens = torch.tensor([ids[text]])
        return {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}

    def look_up(_: object, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        return states[tuple(batch["input_ids"][0].tolist())].clone()

    # One pair a call: torchmetrics 1.9 sorts each side by length, undoes that wrongly, and so mixes up pairs.
    f1 = [bert_score(*map(tokenized, pair), model=encoder, user_forward_fn=look_up)["f1"] for pair in pairs]
    return 100 * np.array([float(value) * all(pair) for value, pair in zip(f1, pairs, strict=True)])


def mean_estimate(values: ArrayLike) -> Estimate:
    rows = np.asarray(values, float)
    return _estimate(_resampled_sums(rows) / len(rows))


def _resampled_sums(rows: np.ndarray) -> np.ndarray:
    """[1 + RESAMPLES, ...]: the sum of the rows as they are, then of each resample."""
    draws = np.random.default_rng(0).multinomial(len(rows), np.full(len(rows), 1 / len(rows)), RESAMPLES)
    return np.vstack([np.ones(len(rows)), draws]) @ rows


def _estimate(values: np.ndarray) -> Estimate:
    return Estimate(float(values[0]), *np.percentile(values[1:], [2.5, 97.5]).tolist())


def _check_rows(found: Sequence[object], wanted: Sequence[object]) -> None:
    if not found or len(found) != len(wanted):
        raise KcvqgError(f"cannot score {len(found)} rows against {len(wanted)}: give one reference for each")


def _pairs(questions: Sequence[str], references: Sequence[str]) -> list[tuple[str, str]]:
    _check_rows(questions, references)
    return list(zip(map(plain, questions), map(plain, references), strict=True))


def _each_row(scorer: Any, pairs: Sequence[tuple[str, str]]) -> np.ndarray:
    found, wanted = ({index: [text] for index, text in enumerate(side)} for side in zip(*pairs, strict=True))
    return 100 * scorer.compute_score(wanted, found)[1]


def _bleu_counts(pairs: Sequence[tuple[str, str]]) -> np.ndarray:
    """[rows, 10]: matched 1- to 4-grams, written 1- to 4-grams, the question's length, the reference's."""
    cooked = (cook_test(question, cook_refs([reference]), eff="closest") for question, reference in pairs)
    return np.array([[*each["correct"], *each["guess"], each["testlen"], each["reflen"]] for each in cooked])


def _bleu(sums: np.ndarray) -> np.ndarray:
    """[..., 4] from summed counts, with pycocoevalcap's smoothing. Its scorer takes one corpus at a time."""
    matched, written, length, wanted = np.split(sums, [4, 8, 9], axis=-1)
    precision = np.cumprod((matched + 1e-15) / (written + 1e-9), axis=-1) ** (1 / np.arange(1, 5))
    return 100 * precision * np.exp(np.minimum(0, 1 - (wanted + 1e-9) / (length + 1e-15)))


def _meteor(pairs: Sequence[tuple[str, str]]) -> Estimate:
    lines = _run_meteor([f"SCORE ||| {reference} ||| {question}" for question, reference in pairs])
    counts = np.array([line.split() for line in lines], float)  # 2 lengths, ..., chunks, 2 match counts
    # In a corpus, METEOR counts no chunk for a row that matches whole and in order.
    counts[(counts[:, :2] == counts[:, -2:]).all(1) & (counts[:, -3] == 1), -3] = 0
    corpora = (" ".join(map(str, sums)) for sums in _resampled_sums(counts))
    return _estimate(100 * np.array(_run_meteor([" ||| ".join(["EVAL", *corpora])])[:-1], float))


def _run_meteor(lines: Sequence[str]) -> list[str]:
    """Runs pycocoevalcap's jar. Its own wrapper deadlocks when Java fails, and keeps the counts to itself."""
    if not shutil.which("java"):
        raise KcvqgError("METEOR needs Java: install it (on Debian, default-jre-headless)")
    jar = Path(meteor_package.__file__).with_name(meteor_package.METEOR_JAR)
    try:
        return subprocess.run(
            ["java", "-Xmx2G", "-Dfile.encoding=UTF-8", "-jar", jar, "-", "-", "-stdio", "-l", "en", "-norm"],
            input="\n".join([*lines, ""]),
            capture_output=True,
            encoding="utf-8",
            timeout=METEOR_SECONDS,
            check=True,
        ).stdout.splitlines()
    except subprocess.SubprocessError as error:
        reason = getattr(error, "stderr", None) or error
        raise KcvqgError(f"METEOR failed, so check that Java runs with 2 GB of memory: {reason}") from error


def _text_metrics() -> Any:
    if not find_spec("torchmetrics"):
        raise KcvqgError("this metric needs torchmetrics: pip install 'kcvqg[bench]'")
    return import_module("torchmetrics.functional.text")


@cache
def _bert(model: str) -> tuple[Any, Any]:
    import transformers

    masked = transformers.AutoModelForMaskedLM.from_pretrained(model)
    return transformers.AutoTokenizer.from_pretrained(model), masked.base_model
