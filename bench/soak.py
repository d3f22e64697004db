"""Many frames of changing sizes and topics through one generator, to see that it stays flat. For Linux."""

import io
import json
import os
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from random import Random
from string import ascii_lowercase
from typing import Annotated

import numpy as np
import typer
from PIL import Image
from rich.console import Console

from bench.report import table
from kcvqg import KcvqgError, QuestionGenerator, Request
from kcvqg.commands.options import (
    BundleOption,
    DeviceOption,
    JsonOption,
    KnowledgeOption,
    ThreadsOption,
    command_line,
)
from kcvqg.errors import exit_on_error
from kcvqg_export import DATA

WINDOWS = 10
MEMORY_GROWTH, LATENCY_GROWTH = 1.05, 1.25  # the most that counts as flat
USUAL_TOPICS = ("history", "biology", "color", "physics", "geography", "safety", "art", "counting")
COVERED_EVERY, JPEG_EVERY = 100, 4

app = command_line()


@dataclass(frozen=True)
class Window:
    frames: int  # so far
    refused: int
    median_ms: float
    p95_ms: float
    memory_mib: float  # resident, at its end
    threads: int
    open_files: int


def camera(new_topics: float) -> Iterator[Request]:
    """Endless crops of the package's photos, as strided arrays and JPEG files; at times a covered lens."""
    random = Random(0)
    photos = [np.asarray(Image.open(path).resize((1280, 960))) for path in sorted(DATA.glob("*.jpg"))]
    while True:
        for number in range(1, COVERED_EVERY + 1):
            height, width = random.randint(240, 720), random.randint(320, 960)
            top, left = random.randint(0, 960 - height), random.randint(0, 1280 - width)
            frame = random.choice(photos)[top : top + height, left : left + width]
            if number == COVERED_EVERY:
                frame = np.zeros_like(frame)
            invented = "".join(random.choices(ascii_lowercase, k=6))
            topic = invented if random.random() < new_topics else random.choice(USUAL_TOPICS)
            yield Request(frame if number % JPEG_EVERY else _jpeg(frame), topic)


def _jpeg(frame: np.ndarray) -> bytes:
    Image.fromarray(frame).save(buffer := io.BytesIO(), "JPEG")
    return buffer.getvalue()


def resident_mib() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def refusals(generator: QuestionGenerator, requests: list[Request]) -> int:
    return sum(isinstance(result, KcvqgError) for result in generator.ask_each(requests))


def soak(
    generator: QuestionGenerator, requests: Iterator[Request], frames: int, batch: int
) -> Iterator[Window]:
    for window in range(WINDOWS):
        first, last = (frames * edge // WINDOWS for edge in (window, window + 1))
        times, refused, pending = [], 0, islice(requests, last - first)
        while group := list(islice(pending, batch)):
            start = time.perf_counter()
            refused += refusals(generator, group)
            times.append(1000 * (time.perf_counter() - start) / len(group))
        median, p95 = np.percentile(times, [50, 95]).tolist()
        threads, files = (len(list(Path("/proc/self", name).iterdir())) for name in ("task", "fd"))
        yield Window(last, refused, median, p95, resident_mib(), threads, files)


def faults(windows: list[Window]) -> list[str]:
    """The first half fills the caches, so the end is held to the middle."""
    middle, end = windows[WINDOWS // 2 - 1], windows[-1]
    checks = {
        "memory grew": end.memory_mib > MEMORY_GROWTH * middle.memory_mib,
        "latency grew": end.median_ms > LATENCY_GROWTH * middle.median_ms,
        "threads or open files grew": end.threads > middle.threads or end.open_files > middle.open_files,
        "most frames were refused": sum(window.refused for window in windows) > end.frames / 2,
    }
    return [fault for fault, found in checks.items() if found]


@app.command()
def main(
    bundle: BundleOption = None,
    device: DeviceOption = "auto",
    knowledge: KnowledgeOption = "objects",
    threads: ThreadsOption = None,
    frames: Annotated[int, typer.Option(min=WINDOWS)] = 20_000,
    batch: Annotated[int, typer.Option(min=1, max=64, help="Frames that are asked about together.")] = 1,
    new_topics: Annotated[
        float, typer.Option(min=0, max=1, help="The share of topics never met before.")
    ] = 0.4,  # enough to fill the cache of facts in about the first half
    as_json: JsonOption = False,
) -> None:
    """Exits with 1 unless memory, latency, threads and open files stay flat."""
    windows = []
    with (
        exit_on_error(),
        QuestionGenerator.load(bundle, device=device, knowledge=knowledge, threads=threads) as generator,
    ):
        for window in soak(generator, camera(new_topics), frames, batch):
            windows.append(window)
            typer.echo(f"{window.frames:,} of {frames:,} frames", err=True)
    rows, found = list(map(asdict, windows)), faults(windows)
    if as_json:
        print(json.dumps({"rows": rows, "faults": found}))
    else:
        Console().print(table("; ".join(found) or "flat", rows[0], map(dict.values, rows)))
    raise typer.Exit(bool(found))


if __name__ == "__main__":
    app()
