"""The speed benchmark's figures, from each system's outcome, and as tables."""

from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import Any

from rich.table import Table

from bench.cases import FOLDER, Rating
from bench.report import table
from bench.scenarios import Timed, facts
from bench.worker import Job, Outcome
from kcvqg import Question
from kcvqg.pipeline import STAGES

TARGETS = {  # how many times as fast kcvqg should be, on a CPU
    "stock": {"cold": 4, "warm": 2, "follow-up": 3, "batch": 5},
    "eager": {"cold": 10, "warm": 5, "follow-up": 5, "batch": 10},
    "smolvlm": {"cold": 3, "warm": 12},
}
RATED_AS = {"kcvqg": "kcvqg", "smolvlm": "SmolVLM-256M"}
PAPER_GPU = "RTX 2080 Ti"
TABLE_4 = {
    "IMVQG": 38.36,
    "VQG-GCN": 228.81,
    "ClipCap": 532.89,
    "MOAG": 4.72,
    "KB-VQG": 716.28,
    "KC-VQG": 242.25,
}

Report = Mapping[str, Any]
Results = list[tuple[Job, Outcome]]  # kcvqg's come first


def compare(results: Results, hardware: str, *, rated: bool) -> dict[str, Any]:
    """With `rated`, the weights are those that the stored ratings are about."""
    first, ours = results[0]
    peers = {job.system: outcome for job, outcome in results if job.system in TARGETS}
    eager, on_cpu = peers.get("eager"), first.device == "cpu"
    named = {job.system if on_cpu else f"{job.system} ({job.device})": outcome for job, outcome in results}
    quality: dict[str, Any] = {"ratings": stored_ratings()} if rated else {}
    if eager and not first.pace:
        quality["same_as_eager"] = {
            name: agreement(outcome.scenarios, eager.scenarios)
            for name, outcome in named.items()
            if outcome is not eager and name != "smolvlm"
        }
    return {
        "rows": [row for job, outcome in results for row in _rows(job, outcome, eager, hardware)],
        "ratios": [
            {
                "against": peer,
                "scenario": scenario,
                "times_as_fast": timed.median_ms / ours.scenarios[scenario].median_ms,
                "target": TARGETS[peer].get(scenario) if on_cpu else None,
            }
            for peer, outcome in peers.items()
            for scenario, timed in outcome.scenarios.items()
        ],
        "processes": {name: outcome.process() for name, outcome in named.items()},
        "quality": quality,
        "paper": {"hardware": PAPER_GPU, "seconds_per_1000": TABLE_4},
    }


def _rows(job: Job, outcome: Outcome, eager: Outcome | None, hardware: str) -> Iterator[dict[str, Any]]:
    for scenario, timed in outcome.scenarios.items():
        row = {"system": job.system, "device": job.device, "hardware": hardware, "scenario": scenario}
        figures = timed.summary()
        if job.system != "smolvlm":
            figures["computed"] = timed.computed()
        if eager:
            figures["times_as_fast_as_eager"] = sum(eager.scenarios[scenario].seconds) / sum(timed.seconds)
        yield row | figures | {"questions": [question.text for question in timed.questions]}


def agreement(scenarios: Mapping[str, Timed], reference: Mapping[str, Timed]) -> dict[str, float]:
    """Over the cold and batch requests, the shares that are word for word the reference's."""

    def asked(timed: Mapping[str, Timed]) -> list[Question]:
        return [*timed["cold"].questions, *timed["batch"].questions]

    pairs = list(zip(asked(scenarios), asked(reference), strict=True))
    shares = {
        "objects": [name in own.objects for own, other in pairs for name in other.objects],
        "facts": [fact in facts(own) for own, other in pairs for fact in facts(other)],
        "questions": [own.text == other.text for own, other in pairs],
    }
    return {name: fmean(same) for name, same in shares.items() if same}


def stored_ratings() -> dict[str, dict[str, float]]:
    """The mean model-labelled ratings on unseen topics, from 0 to 5."""
    ratings = Rating.read(FOLDER)
    return {
        system: {
            scale: fmean(getattr(each, scale) for each in ratings if each.system == name)
            for scale in ("fluency", "image", "topic")
        }
        for system, name in RATED_AS.items()
    }


def tables(report: Report) -> Iterator[Table]:
    return (each for each in _tables(report) if each.rows)


def _tables(report: Report) -> Iterator[Table]:
    rows = [(f"{row['system']} ({row['device']})", row) for row in report["rows"]]
    yield table(
        "Milliseconds a request",
        ("system", "scenario", "median", "p95", *STAGES),
        [(name, r["scenario"], r["median_ms"], r["p95_ms"], *r["stages_ms"].values()) for name, r in rows],
    )
    counts = ("objects", "facts", "tokens_read", "tokens_written")
    yield table(
        "Seconds per 1,000 questions; counts per request",
        (
            "system",
            "hardware",
            "scenario",
            "seconds",
            "vs eager",
            *(name.replace("_", " ") for name in counts),
        ),
        [
            (
                name,
                *map(
                    row.get, ("hardware", "scenario", "seconds_per_1000", "times_as_fast_as_eager", *counts)
                ),
            )
            for name, row in rows
        ]
        + [(system, PAPER_GPU, "the paper's Table 4", seconds) for system, seconds in TABLE_4.items()],
    )
    yield table(
        "How many times as fast kcvqg is",
        ("against", "scenario", "times as fast", "target"),
        [tuple(ratio.values()) for ratio in report["ratios"]],
    )
    yield table(
        "Each process",
        ("system", "first question, s", "peak memory, MiB"),
        [
            (name, each["first_question_s"], round(each["peak_mib"]))
            for name, each in report["processes"].items()
        ],
        digits=2,
    )
    yield table(
        "kcvqg's budgets",
        ("measure", "value", "at most"),
        [(name, *budget.values()) for name, budget in report.get("budgets", {}).items()],
    )
    yield table(
        "kcvqg's distance to this machine's limit; means per request",
        (
            "scenario",
            "stage",
            "ms",
            "limit",
            "times the limit",
            "bound",
            "passes",
            "G multiply-adds",
            "MB read",
        ),
        [
            (scenario, stage, *times, macs / 1e9, size / 1e6)
            for scenario, stages in report.get("limits", {}).items()
            for stage, limit in stages.items()
            for *times, macs, size in [limit.values()]
        ],
    )
    for key, title in (
        ("same_as_eager", "Shares that are word for word eager's"),
        ("ratings", "Stored model-labelled ratings on unseen topics, 0 to 5"),
    ):
        found = report["quality"].get(key, {})
        columns = list(next(iter(found.values()), ()))
        yield table(title, ("system", *columns), [(name, *row.values()) for name, row in found.items()], 2)
