"""The paper's figure: see, know, choose, ask."""

import os
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import isqrt
from pathlib import Path
from typing import Self, get_args

from kcvqg.bundle import Bundle
from kcvqg.discriminator import Discriminator
from kcvqg.engine import Engine
from kcvqg.errors import KcvqgError
from kcvqg.images import read_picture
from kcvqg.knowledge import LENGTHS, FactWriter, GraphFacts, fact_prompts
from kcvqg.ort_engine import OrtEngine
from kcvqg.prompts import CAPTION_TOPIC
from kcvqg.records import Candidate, Knowledge, Picture, Question, Request, Scene
from kcvqg.vision import Eye
from kcvqg.wording import ROWS, Brief, Decoder

STAGES = ("read", "see", "caption", "focus", "know", "choose", "ask")
Timings = dict[str, float]


@dataclass(frozen=True)
class _Job:
    scene: Scene
    brief: Brief
    timings: Timings


class QuestionGenerator:
    """Asks questions about photos. Calls from several threads take turns."""

    def __init__(
        self,
        bundle: Bundle,
        engine: Engine,
        knowledge: Knowledge = "objects",
        llm: bool | str | os.PathLike[str] = True,
        threads: int | None = None,
    ) -> None:
        if knowledge not in get_args(Knowledge):
            raise KcvqgError(f"knowledge is one of {', '.join(get_args(Knowledge))}, not {knowledge!r}")
        self.device = engine.device
        self._size = bundle.manifest.image.size
        self._lock = threading.Lock()
        self._writer = _fact_writer(bundle, engine, knowledge, llm, threads)
        self._captions = self._writer is not None and knowledge == "scene"
        self._discriminator = Discriminator(bundle, engine) if self._writer else None
        self._eye = Eye(bundle, engine)
        self._decoder = Decoder(bundle, engine)

    @classmethod
    def load(
        cls,
        bundle: str | os.PathLike[str] | None = None,
        *,
        device: str = "auto",
        knowledge: Knowledge = "objects",
        llm: bool | str | os.PathLike[str] = True,
        threads: int | None = None,
    ) -> Self:
        """Open a bundle. `llm` is True for the bundle's own, False for none, or a GGUF file's path."""
        if device not in ("auto", "cpu"):
            raise KcvqgError(f'this version has no engine for the device {device!r}: use "auto" or "cpu"')
        if threads is not None and (not isinstance(threads, int) or not 1 <= threads <= 256):
            raise KcvqgError(f"threads is a whole number from 1 to 256, not {threads!r}")
        opened = Bundle.open(bundle)
        return cls(opened, OrtEngine(opened, threads), knowledge, llm, threads)

    def see(self, image: Picture | Scene, *, bgr: bool = False) -> Scene:
        """Run the vision pass once, for any number of questions. `bgr` is for OpenCV's frames."""
        return self._see(image, bgr, {})

    def ask(
        self, image: Picture | Scene, topic: str, *, type: str | None = None, answer: str | None = None
    ) -> Question:
        """One question on `topic`. `type` is its first word and `answer` what it should lead to."""
        return self._ask([self._prepare(Request(image, topic, type, answer))])[0]

    def ask_many(self, requests: Iterable[Request]) -> Iterator[Question]:
        """The same questions as `ask` gives, in order, reading up to eight requests ahead.

        A bad request raises once the questions before it have been yielded.
        """
        jobs: list[_Job] = []
        try:
            for request in requests:
                jobs.append(self._prepare(request))
                if len(jobs) == ROWS:
                    full, jobs = jobs, []
                    yield from self._ask(full)
        except Exception:
            yield from self._ask(jobs)
            raise
        yield from self._ask(jobs)

    def _prepare(self, request: Request) -> _Job:
        if not isinstance(request, Request):
            raise KcvqgError(f"ask_many takes Request objects, not {type(request).__name__}")
        brief = self._decoder.brief(request.topic, request.type, request.answer)
        timings: Timings = {}
        return _Job(self._see(request.image, False, timings), brief, timings)

    def _see(self, image: Picture | Scene, bgr: bool, timings: Timings) -> Scene:
        if isinstance(image, Scene):
            if image.owner is not self._eye:
                raise KcvqgError("this Scene comes from another generator: call see() on this one")
            return image
        with _timed("read", [timings]):
            picture = read_picture(image, self._size, bgr=bgr)
        with self._lock:
            with _timed("see", [timings]):
                scene = self._eye.see(picture)
            if not self._captions:
                return scene
            with _timed("caption", [timings]):
                focus = self._eye.focus([scene], [CAPTION_TOPIC])
                return replace(scene, caption=self._decoder.caption(scene.objects, focus))

    def _ask(self, jobs: Sequence[_Job]) -> list[Question]:
        if not jobs:
            return []
        scenes, briefs = [job.scene for job in jobs], [job.brief for job in jobs]
        timings = [job.timings for job in jobs]
        ranked = [[Candidate(None, 1.0)] for _ in jobs]
        with self._lock:
            with _timed("focus", timings):
                focus = self._eye.focus(scenes, [brief.topic for brief in briefs])
            if self._writer and self._discriminator:
                with _timed("know", timings):
                    known = self._know(self._writer, jobs)
                with _timed("choose", timings):
                    ranked = [
                        self._discriminator([*facts, None], summary, job.scene.objects, job.brief.answer)
                        for job, facts, summary in zip(jobs, known, focus.summary, strict=True)
                    ]
            chosen = [candidates[0].fact for candidates in ranked]
            with _timed("ask", timings):
                texts = self._decoder.questions(briefs, [scene.objects for scene in scenes], chosen, focus)
        return [
            Question(
                text=text,
                answer=job.brief.answer,
                knowledge=candidates[0].fact,
                candidates=candidates,
                objects=list(job.scene.objects),
                attention=attention.reshape(isqrt(attention.size), -1),
                timings={stage: job.timings.get(stage, 0.0) for stage in STAGES},
                device=self.device,
            )
            for job, text, candidates, attention in zip(jobs, texts, ranked, focus.attention, strict=True)
        ]

    def _know(self, writer: FactWriter, jobs: Sequence[_Job]) -> list[list[str]]:
        written = writer(
            [fact_prompts(job.scene.objects, job.brief.topic, job.scene.caption) for job in jobs]
        )
        return [[fact for fact in facts if self._decoder.fits("fact", fact)] for facts in written]


def _fact_writer(
    bundle: Bundle,
    engine: Engine,
    knowledge: Knowledge,
    llm: bool | str | os.PathLike[str],
    threads: int | None,
) -> FactWriter | None:
    if not isinstance(llm, bool | str | os.PathLike):
        raise KcvqgError(f"llm is True, False or the path of a GGUF file, not {llm!r}")
    if knowledge == "none" or llm is False:
        return None
    if llm is True:
        return GraphFacts(bundle, engine, LENGTHS[knowledge])
    from kcvqg.gguf import GgufFacts

    return GgufFacts(Path(llm), threads)


@contextmanager
def _timed(stage: str, timings: Sequence[Timings]) -> Iterator[None]:
    """Requests that go through a stage together share its time equally."""
    start = time.perf_counter()
    yield
    share = 1000 * (time.perf_counter() - start) / len(timings)
    for each in timings:
        each[stage] = share
