"""Whether kcvqg's time and memory stay flat as its input grows, and what each way of calling it costs."""

import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Annotated, get_args

import numpy as np
import typer
from PIL import Image, ImageOps

from bench.report import Rows, show
from bench.scenarios import MAX_REQUESTS, Workload, all_scenarios, cold, warm
from bench.systems import machine
from bench.worker import Job, launch
from bench.workload import VGA, jpeg, make_workload, read_photos, topics, write_facts
from kcvqg import KcvqgError, Request
from kcvqg.bundle import Bundle
from kcvqg.commands.options import BundleOption, command_line
from kcvqg.errors import exit_on_error
from kcvqg.progress import console
from kcvqg.records import Knowledge
from kcvqg_export.writer import vocabulary

FACTOR = 10
LARGE = 4000, 3000
GRAIN = 4  # a sensor's noise, without which an enlarged photo would be a small file that decodes fast
OBJECTS_PER_REQUEST = 6  # in the facts file
COMMAND_RUNS = 3

app = command_line()


def photo_sizes(base: Job, workload: Workload, photo: Path) -> Rows:
    with Image.open(photo) as image:
        pixels = np.asarray(ImageOps.fit(image.convert("RGB"), LARGE))
    grain = np.random.default_rng(0).normal(0, GRAIN, (*pixels.shape[:2], 1)).astype(np.int16)
    large = Image.fromarray((pixels + grain).clip(0, 255).astype(np.uint8))
    files = {"VGA": jpeg(large.resize(VGA)), "12 megapixels": jpeg(large)}
    asked = {name: [Request(file, each.topic) for each in workload.single] for name, file in files.items()}
    found = launch(replace(base, plan=partial(warm, asked=asked))).scenarios
    return {
        name: {
            "file_kib": len(files[name]) // 2**10,
            "median_ms": timed.median_ms,
            "read_ms": timed.summary()["stages_ms"]["read"],
            "times_vga": timed.median_ms / found["VGA"].median_ms,
        }
        for name, timed in found.items()
    }


def tenfold(base: Job, usual: Workload, folder: Path) -> Rows:
    count, rows = len(usual.single), Rows()
    again = partial(warm, asked={"warm": usual.single})

    def with_objects(times: int) -> Job:
        """A facts file of objects that the bundle has no tag for."""
        names = (f"{name} {number}" for number, name in enumerate(cycle(vocabulary()), 1))
        new = islice(names, times * count * OBJECTS_PER_REQUEST)
        facts = ((name, each.topic, f"A {name} is on show.") for name, each in zip(new, cycle(usual.single)))
        file = write_facts(folder / f"{times}.csv", facts)
        return replace(base, llm=False, facts=file, plan=again)

    for times in (1, FACTOR):
        # The same photos throughout, so that the benchmark's own memory does not grow.
        others = islice((topic for topic in topics() if topic != usual.first.topic), times * count)
        asked = [Request(each.image, topic) for topic, each in zip(others, cycle(usual.single))]
        jobs = {
            "requests": replace(base, plan=partial(again, times=times)),
            "topics": replace(base, plan=partial(cold, requests=asked)),
            "objects": with_objects(times),
        }
        for name, job in jobs.items():
            console.print(f"Timing {times} times the {name}")
            outcome = launch(job)
            (timed,) = outcome.scenarios.values()
            size = times * count * (OBJECTS_PER_REQUEST if name == "objects" else 1)
            rows[f"{name} x {times}"] = {"count": size, "median_ms": timed.median_ms, **outcome.process()}
    return dict(sorted(rows.items()))


def modes(base: Job, workload: Workload, photo: Path) -> Rows:
    rows = Rows()
    for knowledge in get_args(Knowledge):
        console.print(f"Timing knowledge={knowledge}")
        outcome = launch(replace(base, knowledge=knowledge))
        program: list[str | Path] = [sys.executable, "-c", "from kcvqg.cli import app; app()", "ask", photo]
        program += ["--bundle", base.bundle, "--knowledge", knowledge, "--topic"]
        seconds = []
        for request in workload.single[:COMMAND_RUNS]:
            start = time.perf_counter()
            if subprocess.run([*program, request.topic], stdout=subprocess.DEVNULL).returncode:
                raise KcvqgError("kcvqg ask failed: see its message above")
            seconds.append(time.perf_counter() - start)
        rows[knowledge] = {
            "ask_ms": outcome.scenarios["cold"].median_ms,
            "ask_many_ms": outcome.scenarios["batch"].median_ms,
            "command_ms": 1000 * median(seconds),
            **outcome.process(),
        }
    return rows


@app.command()
def main(
    bundle: BundleOption = None,
    photos: Annotated[Path | None, typer.Option(help="A folder of JPEG files.")] = None,
    requests: Annotated[int, typer.Option(min=1, max=MAX_REQUESTS, help="The usual number.")] = 16,
    as_json: Annotated[bool, typer.Option("--json")] = False,
) -> None:
    with exit_on_error(), TemporaryDirectory() as folder:
        usual = make_workload(photos, requests)
        base = Job(Bundle.open(bundle).path, usual.first, partial(all_scenarios, workload=usual))
        (photo := Path(folder) / "photo.jpg").write_bytes(read_photos(photos, 1)[0])
        tables = {
            "photo size": photo_sizes(base, usual, photo),
            "tenfold": tenfold(base, usual, Path(folder)),
            "knowledge": modes(base, usual, photo),
        }
    show(tables, {"requests": requests, "machine": machine()}, as_json=as_json, digits=2)


if __name__ == "__main__":
    app()
