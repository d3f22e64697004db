"""Blind ratings on unseen topics: asking the cases, and the figures from their ratings."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench import rivals
from bench.cases import FOLDER, SCALES, Asked, Case, Rating, read_questions
from kcvqg import QuestionGenerator, Request
from kcvqg.errors import KcvqgError
from kcvqg.progress import progress
from kcvqg_train.metrics import Estimate, mean_estimate

KCVQG, VLM, LLM = SYSTEMS = ("kcvqg", "SmolVLM-256M", "LLM asked directly")


@dataclass(frozen=True)
class Summary:
    """Both are by scale, and `absent` is in percent. `answer` is missing if no case gives one."""

    means: dict[str, Estimate]
    kcvqg_minus_this: dict[str, Estimate]  # paired by case; empty for kcvqg


def ask_cases(
    systems: Sequence[str], generator: QuestionGenerator, data: Path, folder: Path = FOLDER
) -> None:
    """Replaces these systems' lines in questions.tsv. `generator` also tags the photos for the LLM."""
    if unknown := set(systems).difference(SYSTEMS):
        raise KcvqgError(f"there is no system {min(unknown)!r}: choose from {', '.join(SYSTEMS)}")
    cases = Case.read(folder)
    for system in systems:
        if system == VLM:
            questions = rivals.ask_vlm(cases, data)
        elif system == LLM:
            scenes = (generator.see(case.path(data)) for case in progress(cases, "Tagging"))
            questions = rivals.ask_llm(cases, [scene.objects for scene in scenes])
        else:
            requests = (Request(c.path(data), c.topic, answer=c.answer) for c in progress(cases, system))
            questions = [question.text for question in generator.ask_many(requests)]
        store_questions(system, questions, folder)


def store_questions(system: str, questions: Sequence[str], folder: Path = FOLDER) -> None:
    """Puts one question for each case under any system name, and keeps the other systems' lines."""
    earlier = Asked.read(folder) if (folder / Asked.FILE).exists() else []
    lines = [line for line in earlier if line.system != system] + [
        Asked(case=case.case, system=system, question=" ".join(question.split()))
        for case, question in zip(Case.read(folder), questions, strict=True)
    ]
    Asked.write(folder, sorted(lines, key=lambda line: (line.case, line.system)))


def summarize(folder: Path = FOLDER) -> dict[str, Summary]:
    """By system, kcvqg first."""
    ratings = sorted(Rating.read(folder), key=lambda rating: (rating.system != KCVQG, rating.case))
    current = [line for _, lines in read_questions(folder) for line in lines]
    rated, asked = (sorted((e.case, e.system, e.question) for e in lines) for lines in (ratings, current))
    if rated != asked:
        raise KcvqgError(f"{folder / Rating.FILE} is not about the current questions: have a new pack rated")
    systems = dict.fromkeys(rating.system for rating in ratings)
    columns = {system: _columns([each for each in ratings if each.system == system]) for system in systems}
    return {
        system: Summary(
            {scale: mean_estimate(values) for scale, values in own.items()},
            {scale: mean_estimate(ours - own[scale]) for scale, ours in columns.get(KCVQG, {}).items()}
            if system != KCVQG
            else {},
        )
        for system, own in columns.items()
    }


def _columns(ratings: Sequence[Rating]) -> dict[str, np.ndarray]:
    columns = {s: [value for each in ratings if (value := getattr(each, s)) is not None] for s in SCALES}
    columns["absent"] = [100 * each.absent for each in ratings]
    return {scale: np.array(values) for scale, values in columns.items() if values}
