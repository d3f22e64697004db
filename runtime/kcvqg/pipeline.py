"""The paper's figure: see, know, choose, ask."""

import os
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from math import isqrt
from pathlib import Path
from typing import Self, get_args

from kcvqg.bundle import Bundle
from kcvqg.devices import on_device
from kcvqg.discriminator import Ballot, Discriminator
from kcvqg.engine import Engine, Frame
from kcvqg.errors import KcvqgError
from kcvqg.images import read_frame
from kcvqg.knowledge import LENGTHS, FactWriter, GraphFacts, fact_prompts
from kcvqg.prompts import CAPTION_TOPIC
from kcvqg.records import Candidate, Knowledge, Picture, Question, Request, Scene
from kcvqg.vision import Eye
from kcvqg.wording import Brief, Decoder

STAGES = ("read", "see", "caption", "focus", "know", "choose", "ask")
Timings = dict[str, float]


@dataclass(frozen=True)
class _Job:
    photo: Frame | Scene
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
        self.device, self._engine = engine.device, engine
        self._size = bundle.manifest.image.size

        def start() -> None:
            self._writer = _fact_writer(bundle, engine, knowledge, llm, threads)
            self._captions = self._writer is not None and knowledge == "scene"
            self._discriminator = Discriminator(bundle, engine) if self._writer else None
            self._eye = Eye(bundle, engine)
            self._decoder = Decoder(bundle, engine)

        engine.submit(start).result()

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
        if threads is not None and (not isinstance(threads, int) or not 1 <= threads <= 256):
            raise KcvqgError(f"threads is a whole number from 1 to 256, not {threads!r}")
        opened = Bundle.open(bundle)
        return on_device(device, opened, threads, lambda engine: cls(opened, engine, knowledge, llm, threads))

    def see(self, image: Picture | Scene, *, bgr: bool = False) -> Scene:
        """Run the vision pass once, for any number of questions. `bgr` is for OpenCV's frames."""
        photo = self._read(image, {}, bgr=bgr)
        return self._engine.submit(partial(self._see, [photo], [{}])).result()[0]

    def ask(
        self, image: Picture | Scene, topic: str, *, type: str | None = None, answer: str | None = None
    ) -> Question:
        """One question on `topic`. `type` is its first word and `answer` what it should lead to."""
        return self._submit([self._prepare(Request(image, topic, type, answer))]).result()[0]

    def ask_many(self, requests: Iterable[Request]) -> Iterator[Question]:
        """The same questions as `ask` gives, in order, reading a batch ahead, or two for a GPU.

        A bad request raises once the questions before it have been yielded.
        """
        running: deque[Future[list[Question]]] = deque()
        failure = None
        for jobs in self._batches(requests):
            if isinstance(jobs, Exception):
                failure = jobs
            elif jobs:
                running.append(self._submit(jobs))
            # While a GPU works on one batch, this thread goes on to decode the next one's photos.
            while running and (len(running) > 1 or running[0].done()):
                yield from running.popleft().result()
        for batch in running:
            yield from batch.result()
        if failure:
            raise failure

    def _batches(self, requests: Iterable[Request]) -> Iterator[list[_Job] | Exception]:
        jobs: list[_Job] = []
        try:
            for request in requests:
                jobs.append(self._prepare(request, queued=True))
                if len(jobs) == self._engine.rows("decoder"):
                    yield jobs
                    jobs = []
        except Exception as error:
            yield error
        yield jobs

    def _prepare(self, request: Request, *, queued: bool = False) -> _Job:
        if not isinstance(request, Request):
            raise KcvqgError(f"ask_many takes Request objects, not {type(request).__name__}")
        brief = self._decoder.brief(request.topic, request.type, request.answer)
        timings: Timings = {}
        return _Job(self._read(request.image, timings, queued=queued), brief, timings)

    def _read(
        self, image: Picture | Scene, timings: Timings, *, bgr: bool = False, queued: bool = False
    ) -> Frame | Scene:
        if isinstance(image, Scene):
            if image.owner is not self._eye:
                raise KcvqgError("this Scene comes from another generator: call see() on this one")
            return image
        with _timed("read", [timings]):
            # Queued frames wait in numbers, so fewer stay at full size; and a camera may reuse its buffer.
            frame = read_frame(image, self._size, self._engine.frame_pixels // (4 if queued else 1), bgr=bgr)
            return replace(frame, pixels=frame.pixels.copy()) if queued and frame.pixels is image else frame

    def _submit(self, jobs: Sequence[_Job]) -> Future[list[Question]]:
        return self._engine.submit(partial(self._ask, jobs))

    def _see(self, photos: Sequence[Frame | Scene], timings: Sequence[Timings]) -> list[Scene]:
        frames = [photo for photo in photos if isinstance(photo, Frame)]
        timings = [each for photo, each in zip(photos, timings, strict=True) if isinstance(photo, Frame)]
        with _timed("see", timings):
            scenes = self._eye.see(frames)
        if self._captions and scenes:
            with _timed("caption", timings):
                focus = self._eye.focus(scenes, [CAPTION_TOPIC] * len(scenes))
                captions = self._decoder.captions([scene.objects for scene in scenes], focus)
            scenes = [replace(scene, caption=text) for scene, text in zip(scenes, captions, strict=True)]
        return [photo if isinstance(photo, Scene) else scenes.pop(0) for photo in photos]

    def _ask(self, jobs: Sequence[_Job]) -> list[Question]:
        briefs, timings = [job.brief for job in jobs], [job.timings for job in jobs]
        scenes = self._see([job.photo for job in jobs], timings)
        with _timed("focus", timings):
            focus = self._eye.focus(scenes, [brief.topic for brief in briefs])
        ranked = [[Candidate(None, 1.0)] for _ in jobs]
        if self._writer and self._discriminator:
            with _timed("know", timings):
                ballots = self._know(self._writer, scenes, briefs)
            with _timed("choose", timings):
                ranked = self._discriminator(ballots, focus.summary)
        chosen = [candidates[0].fact for candidates in ranked]
        with _timed("ask", timings):
            texts = self._decoder.questions(briefs, [scene.objects for scene in scenes], chosen, focus)
        return [
            Question(
                text=text,
                answer=job.brief.answer,
                knowledge=candidates[0].fact,
                candidates=candidates,
                objects=list(scene.objects),
                attention=attention.reshape(isqrt(attention.size), -1),
                timings={stage: job.timings.get(stage, 0.0) for stage in STAGES},
                device=self.device,
            )
            for job, scene, text, candidates, attention in zip(
                jobs, scenes, texts, ranked, focus.attention, strict=True
            )
        ]

    def _know(self, writer: FactWriter, scenes: Sequence[Scene], briefs: Sequence[Brief]) -> list[Ballot]:
        requests = list(zip(scenes, briefs, strict=True))
        written = writer(
            [fact_prompts(scene.objects, brief.topic, scene.caption) for scene, brief in requests]
        )
        return [
            Ballot([*filter(partial(self._decoder.fits, "fact"), facts), None], scene.objects, brief.answer)
            for (scene, brief), facts in zip(requests, written, strict=True)
        ]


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

    return GgufFacts(Path(llm), threads, on_gpu=engine.device != "cpu")


@contextmanager
def _timed(stage: str, timings: Sequence[Timings]) -> Iterator[None]:
    """Requests that go through a stage together share its time equally."""
    start = time.perf_counter()
    yield
    elapsed = 1000 * (time.perf_counter() - start)
    for each in timings:
        each[stage] = elapsed / len(timings)
