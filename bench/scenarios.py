"""The ways of asking that are timed."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bench.metering import Tally
from kcvqg import Question, Request
from kcvqg.pipeline import STAGES

MAX_REQUESTS = 500  # the pipeline's caches hold this many, so `warm` finds them all
COMPUTED = {"photos": "vision", "topics": "text", "facts": "llm", "fact_vectors": "fact_encoder"}


@dataclass(frozen=True)
class Timed:
    seconds: Sequence[float]  # for each request or, in a batch, their mean
    questions: Sequence[Question]
    tally: Tally

    @property
    def median_ms(self) -> float:
        return 1000 * float(np.median(self.seconds))

    def summary(self) -> dict[str, Any]:
        """Counts are per request."""
        count = len(self.questions)
        return {
            "median_ms": self.median_ms,
            "p95_ms": 1000 * float(np.percentile(self.seconds, 95)),
            "seconds_per_1000": 1000 * float(np.mean(self.seconds)),
            "stages_ms": {
                stage: float(np.median([q.timings[stage] for q in self.questions])) for stage in STAGES
            },
            "tokens_read": self.tally.read / count,
            "tokens_written": sum(map(sum, self.tally.written.values())) / count,
            "objects": sum(len(q.objects) for q in self.questions) / count,
            "facts": sum(len(facts(q)) for q in self.questions) / count,
        }

    def computed(self) -> dict[str, float]:
        """Per request, what no cache held."""
        return {name: self.tally.computed(graph) / len(self.questions) for name, graph in COMPUTED.items()}


def facts(question: Question) -> list[str]:
    return [candidate.fact for candidate in question.candidates if candidate.fact]


@dataclass(frozen=True)
class Workload:
    """No topic is in it twice, so a request finds nothing cached the first time that it is asked."""

    first: Request  # of the process
    warm_up: Sequence[Request]
    single: Sequence[Request]
    batch: Sequence[Request]


@dataclass(frozen=True)
class Stopwatch:
    generator: Any  # with QuestionGenerator's `see`, `ask` and `ask_many`
    meter: Any  # with Meter's `reset` and `tally`

    def one_by_one(self, requests: Sequence[Request], *, seen: bool = False) -> Timed:
        """With `seen`, each photo goes through `see` before the clock starts."""
        self.meter.reset()
        questions, seconds, passes = [], [], self.meter.tally.passes
        for request in requests:
            before = len(passes)
            image = self.generator.see(request.image) if seen else request.image
            del passes[before:]
            start = time.perf_counter()
            questions.append(self.generator.ask(image, request.topic))
            seconds.append(time.perf_counter() - start)
        return self._timed(seconds, questions)

    def together(self, requests: Sequence[Request]) -> Timed:
        self.meter.reset()
        start = time.perf_counter()
        questions = list(self.generator.ask_many(requests))
        return self._timed([(time.perf_counter() - start) / len(requests)], questions)

    def _timed(self, seconds: Sequence[float], questions: Sequence[Question]) -> Timed:
        timed = Timed(seconds, questions, self.meter.tally)
        self.meter.reset()
        return timed


def all_scenarios(watch: Stopwatch, workload: Workload) -> dict[str, Timed]:
    half = len(workload.warm_up) // 2
    watch.one_by_one(workload.warm_up[:half])
    watch.together(workload.warm_up[half:])
    return {
        "cold": watch.one_by_one(workload.single),
        "warm": watch.one_by_one(workload.single),
        "follow-up": watch.one_by_one(workload.single, seen=True),
        "batch": watch.together(workload.batch),
    }


def cold(watch: Stopwatch, requests: Sequence[Request]) -> dict[str, Timed]:
    return {"cold": watch.one_by_one(requests)}


def warm(watch: Stopwatch, asked: Mapping[str, Sequence[Request]], times: int = 1) -> dict[str, Timed]:
    """Each list of requests `times` over, once its facts are known."""
    for requests in asked.values():
        watch.together(requests)
    return {name: watch.one_by_one([*requests] * times) for name, requests in asked.items()}
