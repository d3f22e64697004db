"""Time by stage, from JPEG bytes to the finished text, beside eager PyTorch in the same run."""

import io
import json
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from PIL import Image
from rich.console import Console
from rich.table import Table

from bench.systems import eager, machine
from kcvqg import KcvqgError, Question, QuestionGenerator, Request
from kcvqg.bundle import Bundle
from kcvqg.cli import command_line
from kcvqg.errors import exit_on_error
from kcvqg.pipeline import STAGES
from kcvqg.records import Knowledge
from kcvqg_export import DATA, SHIPPED_WEIGHTS

TOPICS = (
    "history", "biology", "safety", "physics", "geography", "art", "health", "technology",
    "weather", "travel", "materials", "music", "chemistry", "cooking", "sports", "energy",
)  # fmt: skip

app = command_line()


def read_photos(folder: Path | None) -> list[bytes]:
    """The folder's JPEG files as they are, or else the package's three photos at VGA size."""
    if folder:
        files = sorted(path for path in folder.iterdir() if path.suffix.lower() in (".jpg", ".jpeg"))
        if not files:
            raise KcvqgError(f"{folder} has no JPEG files")
        return [path.read_bytes() for path in files[: len(TOPICS)]]
    photos = []
    for path in sorted(DATA.glob("*.jpg")):
        Image.open(path).resize((640, 480)).save(buffer := io.BytesIO(), "JPEG", quality=90)
        photos.append(buffer.getvalue())
    return photos


def measure(load: Callable[[], QuestionGenerator], requests: Sequence[Request]) -> dict[str, dict[str, Any]]:
    """Each request has its own topic, so the first pass finds nothing cached and the second everything."""

    def started() -> QuestionGenerator:
        generator = load()
        generator.ask(requests[0].image, "warming up")
        return generator

    def each(generator: QuestionGenerator, asked: Sequence[Request]) -> dict[str, Any]:
        questions, times = [], []
        for request in asked:
            start = time.perf_counter()
            questions.append(generator.ask(request.image, request.topic))
            times.append(time.perf_counter() - start)
        return _summary(times, questions)

    generator = started()
    results = {"cold": each(generator, requests), "warm": each(generator, requests)}
    results["follow-up"] = each(generator, [Request(generator.see(r.image), r.topic) for r in requests])
    del generator
    generator = started()
    start = time.perf_counter()
    questions = list(generator.ask_many(requests))
    return results | {"batch": _summary([(time.perf_counter() - start) / len(requests)], questions)}


def _summary(seconds: Sequence[float], questions: Sequence[Question]) -> dict[str, Any]:
    return {
        "median_ms": 1000 * float(np.median(seconds)),
        "p95_ms": 1000 * float(np.percentile(seconds, 95)),
        "stages_ms": {stage: float(np.median([q.timings[stage] for q in questions])) for stage in STAGES},
    }


@app.command()
def main(
    bundle: Path | None = None,
    weights: Annotated[Path, typer.Option(help="Those that the bundle was made from.")] = SHIPPED_WEIGHTS,
    photos: Annotated[Path | None, typer.Option(help="A folder of JPEG files.")] = None,
    gguf: Annotated[Path | None, typer.Option(help="Also time this LLM through llama.cpp.")] = None,
    knowledge: Knowledge = "objects",
    requests: Annotated[int, typer.Option(min=1, max=len(TOPICS))] = len(TOPICS),
    as_json: Annotated[bool, typer.Option("--json")] = False,
) -> None:
    with exit_on_error():
        opened = Bundle.open(bundle)
        asked = list(islice(map(Request, cycle(read_photos(photos)), TOPICS), requests))
        systems = {"kcvqg": partial(QuestionGenerator.load, bundle, knowledge=knowledge)}
        if gguf:
            systems["gguf"] = partial(systems["kcvqg"], llm=gguf)
        systems["eager"] = partial(eager, opened, weights, knowledge)
        results = {system: measure(load, asked) for system, load in systems.items()}
    rows = [
        {"system": system, "scenario": scenario, **found}
        | {"times_as_fast_as_eager": results["eager"][scenario]["median_ms"] / found["median_ms"]}
        for system, scenarios in results.items()
        for scenario, found in scenarios.items()
    ]
    if as_json:
        print(json.dumps({"machine": machine(), "rows": rows}))
        return
    table = Table(
        "system", "scenario", "median", "p95", *STAGES, "vs eager", title=f"ms a request: {machine()}"
    )
    for row in rows:
        times = (f"{value:.0f}" for value in (row["median_ms"], row["p95_ms"], *row["stages_ms"].values()))
        table.add_row(row["system"], row["scenario"], *times, f"{row['times_as_fast_as_eager']:.1f}x")
    Console(width=130).print(table)


if __name__ == "__main__":
    app()
