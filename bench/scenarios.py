"""The requests that are timed, and the four ways of asking them."""

import io
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image

from bench.metering import Lengths, Meter
from kcvqg import KcvqgError, Question, QuestionGenerator, Request
from kcvqg.pipeline import STAGES
from kcvqg_export import DATA
from kcvqg_train.data import written_examples


@dataclass(frozen=True)
class Timed:
    seconds: Sequence[float]  # for each request or, in a batch, their mean
    questions: Sequence[Question]
    read: int  # prompt tokens
    written: Lengths

    def summary(self) -> dict[str, object]:
        count = len(self.questions)
        return {
            "median_ms": 1000 * float(np.median(self.seconds)),
            "p95_ms": 1000 * float(np.percentile(self.seconds, 95)),
            "seconds_per_1000": 1000 * float(np.mean(self.seconds)),
            "stages_ms": {
                stage: float(np.median([q.timings[stage] for q in self.questions])) for stage in STAGES
            },
            "tokens_read": self.read / count,
            "tokens_written": sum(map(sum, self.written.values())) / count,
            "facts": sum(len(q.candidates) - 1 for q in self.questions) / count,
        }


def make_requests(folder: Path | None, count: int, *, decoded: bool) -> list[Request]:
    """Each with its own topic. The photos are the folder's JPEG files, or the package's three at VGA size."""
    topics = sorted({example.topic for example in written_examples()})
    if count > len(topics):
        raise KcvqgError(f"there are topics for at most {len(topics)} requests")
    photos: list[bytes] = []
    for path in sorted((folder or DATA).iterdir()):
        if path.suffix.lower() in (".jpg", ".jpeg") and len(photos) < count:
            photos.append(path.read_bytes() if folder else _vga(path))
    if not photos:
        raise KcvqgError(f"{folder} has no JPEG files")
    images = [np.asarray(Image.open(io.BytesIO(each)).convert("RGB")) if decoded else each for each in photos]
    return list(map(Request, cycle(images), Random(0).sample(topics, len(topics))[:count]))


def _vga(path: Path) -> bytes:
    Image.open(path).resize((640, 480)).save(buffer := io.BytesIO(), "JPEG", quality=90)
    return buffer.getvalue()


def measure(
    generator: QuestionGenerator, meter: Meter, requests: Sequence[Request], warm_up: int
) -> dict[str, Timed]:
    """A pass finds nothing cached unless an earlier one had the same topics."""

    def one_by_one(asked: Sequence[Request]) -> Timed:
        meter.reset()
        questions, seconds = [], []
        for request in asked:
            start = time.perf_counter()
            questions.append(generator.ask(request.image, request.topic))
            seconds.append(time.perf_counter() - start)
        return Timed(seconds, questions, meter.read, meter.written)

    def together(asked: Sequence[Request]) -> Timed:
        meter.reset()
        start = time.perf_counter()
        questions = list(generator.ask_many(asked))
        return Timed([(time.perf_counter() - start) / len(asked)], questions, meter.read, meter.written)

    def retitled(word: str) -> list[Request]:
        return [replace(request, topic=f"{word} {request.topic}") for request in requests]

    one_by_one(retitled("basic")[:warm_up])
    together(retitled("modern")[:warm_up])
    return {
        "cold": one_by_one(requests),
        "warm": one_by_one(requests),
        "follow-up": one_by_one([replace(each, image=generator.see(each.image)) for each in requests]),
        "batch": together(retitled("everyday")),
    }
