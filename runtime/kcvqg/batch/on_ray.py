"""A batch on Ray Data. Workers only compute: the command alone writes the output, as it does without Ray."""

import json
import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

from kcvqg.batch.entries import Entry
from kcvqg.batch.job import Job, Row, answered
from kcvqg.engine import batches
from kcvqg.errors import KcvqgError
from kcvqg.generator import QuestionGenerator

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
try:
    import ray
    import ray.data
except ImportError as error:
    raise KcvqgError(f"--ray cannot start ({error}): install kcvqg's `ray` extra") from error

BLOCK = 32  # the requests of one task, which is what a lost worker costs
WINDOW = 4096 * BLOCK  # the requests of one dataset, which are held in memory


class Worker:
    """Entries and rows travel as JSON, since Arrow takes no file name that is not UTF-8."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._generator: QuestionGenerator | None = None

    def __call__(self, block: dict[str, str]) -> dict[str, str]:
        try:
            if not self._generator:  # not in the constructor, whose errors Ray takes for a dead worker
                if not self._job.source.exists():
                    raise KcvqgError(f"there is no {self._job.source}: mount it there on every node")
                self._generator = self._job.loader.load()
            entries = (Entry(*fields) for fields in json.loads(block["entries"]))
            rows = list(answered(self._generator, entries, self._job.folder))
        except KcvqgError as error:
            return {"result": json.dumps({"error": str(error)})}
        return {"result": json.dumps({"rows": rows})}


def answered_on_ray(address: str, job: Job, entries: Iterable[Entry]) -> Iterator[Row]:
    """The rows of `answered`, from the cluster at `address`."""
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise KcvqgError(f"cannot join Ray at {address} ({error}): check the address") from error
    try:
        context = ray.data.DataContext.get_current()
        context.execution_options.preserve_order, context.enable_progress_bars = True, False
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        pending = iter(entries)
        while window := list(islice(pending, WINDOW)):
            yield from _window(job, window)
    except ray.exceptions.RayError as error:
        cause = str(error).strip().rpartition("\n")[2]
        raise KcvqgError(f"Ray failed ({cause}): see its logs, then run this again to resume") from error
    finally:
        ray.shutdown()


def _window(job: Job, entries: list[Entry]) -> Iterator[Row]:
    blocks = [{"entries": json.dumps(entries[block])} for block in batches(len(entries), BLOCK)]
    cluster, device, threads = ray.cluster_resources(), job.loader.device, job.loader.threads or 1
    wants_gpu = "GPU" in cluster if device == "auto" else device != "cpu"
    gpus = int(wants_gpu and job.manifest.target == "gpu")
    room = cluster.get("GPU", 0) if gpus else cluster.get("CPU", 0) // threads
    results = ray.data.from_items(blocks, override_num_blocks=len(blocks)).map(
        Worker,
        fn_constructor_args=[replace(job, loader=replace(job.loader, threads=threads))],
        compute=ray.data.ActorPoolStrategy(min_size=1, initial_size=max(1, min(int(room), len(blocks)))),
        num_cpus=threads,
        num_gpus=gpus,
    )
    for block in results.iter_rows():
        result = json.loads(block["result"])
        if "error" in result:
            raise KcvqgError(f"on a Ray worker, {result['error']}")
        yield from result["rows"]
