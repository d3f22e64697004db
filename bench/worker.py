"""One system in a process of its own, so that its memory and its start are its own.

It imports no more than the runtime until a peer needs it.
"""

import os
import pickle
import re
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from bench.metering import Lengths, Meter
from bench.scenarios import Stopwatch, Timed
from kcvqg import KcvqgError, QuestionGenerator, Request
from kcvqg.bundle import Bundle
from kcvqg.devices import on_device
from kcvqg.engine import Engine
from kcvqg.errors import exit_on_error
from kcvqg.records import Knowledge


@dataclass(frozen=True)
class Job:
    bundle: Path
    first: Request  # asked as soon as the system has loaded
    plan: Callable[[Stopwatch], dict[str, Timed]]  # it is pickled, so it is a module's function or a partial
    system: str = "kcvqg"
    device: str = "cpu"
    knowledge: Knowledge = "objects"
    llm: bool | Path = True
    facts: Path | None = None
    pace: Lengths | None = None
    models: Path = Path()  # of `stock` or `smolvlm`


@dataclass(frozen=True)
class Outcome:
    scenarios: dict[str, Timed]
    first_question_s: float
    peak_mib: float

    def process(self) -> dict[str, float]:
        return {"first_question_s": self.first_question_s, "peak_mib": self.peak_mib}


def launch(job: Job, *sites: Path) -> Outcome:
    """`sites` are further folders of packages."""
    paths = [*sites, Path(__file__).parents[1], *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    with TemporaryDirectory() as folder:
        file = Path(folder) / "job.pickle"
        file.write_bytes(pickle.dumps(job))
        program = [sys.executable, "-c", "from bench.worker import main; main()", str(file), str(time.time())]
        # Whatever a library prints must stay out of the report.
        if status := subprocess.run(program, env=environment, stdout=sys.__stderr__).returncode:
            raise KcvqgError(f"{job.system} ended with status {status}: see its message above")
        return pickle.loads(file.read_bytes())


def load(job: Job) -> Stopwatch:
    if job.system == "smolvlm":
        from bench.peers.smolvlm import SmolVlm

        model = SmolVlm(job.models)
        return Stopwatch(model, model)
    bundle = Bundle.open(job.bundle)

    def metered(engine: Engine) -> Stopwatch:
        meter: Any = Meter(engine, job.pace)
        return Stopwatch(QuestionGenerator(bundle, meter, job.knowledge, job.llm, facts=job.facts), meter)

    if job.system == "eager":
        from bench.peers.eager import EagerEngine

        return metered(EagerEngine(bundle, job.device))
    if job.system == "stock":
        from bench.peers.stock import StockEngine

        return metered(StockEngine(bundle, job.models))
    return on_device(job.device, bundle, None, metered)


def peak_mib() -> float:
    """The most resident memory so far, with the pages of mapped files."""
    # On Linux, getrusage would count the parent's memory too.
    if (status := Path("/proc/self/status")).exists():
        return int(re.findall(r"VmHWM:\s*(\d+)", status.read_text())[0]) / 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def main() -> None:
    file, started = Path(sys.argv[1]), float(sys.argv[2])
    job = pickle.loads(file.read_bytes())
    with exit_on_error():
        watch = load(job)
        watch.generator.ask(job.first.image, job.first.topic)
        first = time.time() - started
        file.write_bytes(pickle.dumps(Outcome(job.plan(watch), first, peak_mib())))
