"""The paper's figure: see, know, choose, ask."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from math import isqrt

from kcvqg.briefs import Brief
from kcvqg.bundle import Bundle
from kcvqg.discriminator import Discriminator, Ranking
from kcvqg.engine import Engine, Frame
from kcvqg.errors import DeviceError, KcvqgError
from kcvqg.facts_file import FactsFile
from kcvqg.forks import never_free_in_a_child
from kcvqg.prompts import CAPTION_TASK
from kcvqg.records import Candidate, Fact, File, Knowledge, Question, Scene
from kcvqg.sources import Sources, fact_writer
from kcvqg.triplets import Triplet
from kcvqg.variety import different_questions
from kcvqg.vision import Eye, Focus
from kcvqg.wording import Decoder, Order

STAGES = ("read", "see", "caption", "focus", "know", "choose", "ask")
Timings = dict[str, float]


@dataclass(frozen=True)
class Job:
    photo: Frame | Scene
    brief: Brief
    timings: Timings


class Stages:
    """The loaded models. Making them, and every method, is work for the engine."""

    def __init__(
        self,
        bundle: Bundle,
        engine: Engine,
        knowledge: Knowledge,
        llm: bool | File,
        threads: int | None,
        facts: File | None,
        *,
        guarded: bool,
    ) -> None:
        never_free_in_a_child(self)
        self.engine = engine
        largest = ["llm"] if llm is True and knowledge != "none" else []
        with engine.preloading([*largest, "vision", "text"]):
            self._decoder = Decoder(bundle, engine, guarded=guarded)
            self.intake = self._decoder.intake
            file = None if facts is None else FactsFile(facts, self.intake)
            chooses = knowledge != "none" and (file or llm is not False)
            self._discriminator = Discriminator(bundle, engine) if chooses else None
            writer = fact_writer(bundle, engine, knowledge, llm, threads)
            self._sources = Sources(file, writer, self.intake, guarded=guarded)
            self._captions = writer is not None and knowledge == "scene"
            self._eye = Eye(bundle, engine, list(file.objects.values()) if file else ())
        self.mark = self._eye.mark

    def see(
        self, photos: Sequence[Frame | Scene], timings: Sequence[Timings], *, caption: bool = True
    ) -> list[Scene]:
        frames = [photo for photo in photos if isinstance(photo, Frame)]
        timings = [each for photo, each in zip(photos, timings, strict=True) if isinstance(photo, Frame)]
        with timed("see", timings):
            scenes = self._eye.see(frames)
        if caption and self._captions and scenes:
            with timed("caption", timings):
                focus = self._eye.focus(scenes, [CAPTION_TASK] * len(scenes))
                captions = self._decoder.captions([scene.objects for scene in scenes], focus)
            scenes = [replace(scene, caption=text) for scene, text in zip(scenes, captions, strict=True)]
        return [photo if isinstance(photo, Scene) else scenes.pop(0) for photo in photos]

    def ask(self, jobs: Sequence[Job]) -> list[Question | KcvqgError]:
        scenes, focus = self._look(jobs)
        rankings = self._choose(jobs, scenes, focus, 1)
        orders = [
            Order(row, job.brief, scenes[row].objects, rankings[row][0][0]) for row, job in enumerate(jobs)
        ]
        with timed("ask", [job.timings for job in jobs]):
            texts = self._decoder.each_question(orders, focus)
        return [
            text if isinstance(text, KcvqgError) else self._question(job, order, text, ranking, focus)
            for job, order, text, ranking in zip(jobs, orders, texts, rankings, strict=True)
        ]

    def ask_each(self, jobs: Sequence[Job]) -> list[Question | KcvqgError]:
        """A request that fails before the decoder takes none of its neighbours with it."""
        try:
            scenes = self.see([job.photo for job in jobs], [job.timings for job in jobs])
            jobs = [replace(job, photo=scene) for job, scene in zip(jobs, scenes, strict=True)]  # seen once
            return self.ask(jobs)
        except KcvqgError as error:
            if len(jobs) == 1 or isinstance(error, DeviceError):
                return [detached(error)] * len(jobs)
        return [result for job in jobs for result in self.ask_each([job])]

    def suggest(self, job: Job, count: int) -> list[Question]:
        scenes, focus = self._look([job])
        (ranking,) = self._choose([job], scenes, focus, count)
        orders = [Order(0, job.brief, scenes[0].objects, fact) for fact, _ in ranking]
        with timed("ask", [job.timings]):
            found = different_questions(orders, count, partial(self._decoder.questions, focus=focus))
        return [self._question(job, order, text, ranking, focus) for order, text in found]

    def ask_for(self, job: Job, fact: Fact) -> Question:
        (scene,), focus = self._look([job], caption=False)
        order = Order(0, job.brief, scene.objects, fact)
        with timed("ask", [job.timings]):
            (text,) = self._decoder.questions([order], focus)
        return self._question(job, replace(order, fact=None), text, [(None, 1.0)], focus)

    def parse(self, job: Job, question: str) -> Triplet:
        (scene,), focus = self._look([job], caption=False)
        return self._decoder.triplet(scene.objects, question, focus)

    def _look(self, jobs: Sequence[Job], *, caption: bool = True) -> tuple[list[Scene], Focus]:
        timings = [job.timings for job in jobs]
        scenes = self.see([job.photo for job in jobs], timings, caption=caption)
        with timed("focus", timings):
            return scenes, self._eye.focus(scenes, [job.brief.topic for job in jobs])

    def _choose(
        self, jobs: Sequence[Job], scenes: Sequence[Scene], focus: Focus, count: int
    ) -> list[Ranking]:
        if not self._discriminator:
            return [[(None, 1.0)] for _ in jobs]
        timings = [job.timings for job in jobs]
        with timed("know", timings):
            ballots = self._sources.ballots(scenes, [job.brief for job in jobs], count)
        with timed("choose", timings):
            return self._discriminator(ballots, focus.summary)

    def _question(self, job: Job, order: Order, text: str, ranking: Ranking, focus: Focus) -> Question:
        attention = focus.attention[order.row]
        return Question(
            text=text,
            answer=job.brief.answer or (order.fact.answer if order.fact else None),
            knowledge=order.fact.text if order.fact else None,
            candidates=[Candidate(fact.text if fact else None, score) for fact, score in ranking],
            objects=list(order.objects),
            attention=attention.reshape(isqrt(attention.size), -1),
            timings={stage: job.timings.get(stage, 0.0) for stage in STAGES},
            device=self.engine.device,
        )


def detached(error: KcvqgError) -> KcvqgError:
    """A copy without the traceback and the cause, whose frames would keep the photo and the models alive."""
    return type(error)(*error.args)


@contextmanager
def timed(stage: str, timings: Sequence[Timings]) -> Iterator[None]:
    """Requests that go through a stage together share its time equally."""
    start = time.perf_counter()
    yield
    elapsed = 1000 * (time.perf_counter() - start)
    for each in timings:
        each[stage] = elapsed / len(timings)
