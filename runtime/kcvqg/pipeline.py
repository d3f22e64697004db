"""The paper's figure: see, know, choose, ask."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from math import isqrt
from typing import Self, get_args

import numpy as np

from kcvqg.blank import refuse_blank
from kcvqg.briefs import Brief
from kcvqg.bundle import Bundle
from kcvqg.devices import on_device
from kcvqg.discriminator import Discriminator, Ranking
from kcvqg.engine import Engine, Frame, T
from kcvqg.errors import KcvqgError
from kcvqg.facts_file import FactsFile
from kcvqg.forks import never_free_in_a_child
from kcvqg.heap import trim_heap
from kcvqg.images import read_frame
from kcvqg.prompts import CAPTION_TASK, PARSE_TASK, TRIPLET_TASK
from kcvqg.records import Candidate, Fact, File, Knowledge, Picture, Question, Request, Scene
from kcvqg.sources import Sources, fact_writer
from kcvqg.triplets import Triplet, triplet_fact
from kcvqg.variety import MAX_COUNT, different_questions
from kcvqg.vision import Eye, Focus
from kcvqg.wording import Decoder, Order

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
        llm: bool | File = True,
        threads: int | None = None,
        facts: File | None = None,
        allow_personal: bool = False,
    ) -> None:
        if knowledge not in get_args(Knowledge):
            raise KcvqgError(f"knowledge is one of {', '.join(get_args(Knowledge))}, not {knowledge!r}")
        if not isinstance(facts, str | os.PathLike | None):
            raise KcvqgError(f"facts is the path of a CSV file, not {facts!r}")
        self.device, self._frame_pixels = engine.device, engine.frame_pixels
        self._size = bundle.manifest.image.size
        start = partial(_Stages, bundle, engine, knowledge, llm, threads, facts, guarded=not allow_personal)
        # The only lasting reference to the models. Neither a result nor a waiting iterator may hold another.
        self._loaded: _Stages | None = engine.submit(start).result()

    @classmethod
    def load(
        cls,
        bundle: File | None = None,
        *,
        device: str = "auto",
        knowledge: Knowledge = "objects",
        facts: File | None = None,
        llm: bool | File = True,
        threads: int | None = None,
        allow_personal: bool = False,
    ) -> Self:
        """Open a bundle.

        `facts` is the operator's CSV file. `llm` is True for the bundle's, False for none, or a GGUF file.
        """
        if threads is not None and (not isinstance(threads, int) or not 1 <= threads <= 256):
            raise KcvqgError(f"threads is a whole number from 1 to 256, not {threads!r}")
        opened = Bundle.open(bundle)
        settings = (knowledge, llm, threads, facts, allow_personal)
        return on_device(device, opened, threads, lambda engine: cls(opened, engine, *settings))

    def close(self) -> None:
        """Free the models. It never waits: if a request is running, they are freed as that ends."""
        self._loaded = None
        trim_heap()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def see(self, image: Picture | Scene, *, bgr: bool = False) -> Scene:
        """Run the vision pass once, for any number of questions. `bgr` is for OpenCV's frames."""
        return self._submit(_Stages.see, [self._read(image, {}, bgr=bgr)], [{}]).result()[0]

    def ask(
        self, image: Picture | Scene, topic: str, *, type: str | None = None, answer: str | None = None
    ) -> Question:
        """One question on `topic`. `type` is its first word and `answer` what it should lead to."""
        return self._submit(_Stages.ask, [self._prepare(Request(image, topic, type, answer))]).result()[0]

    def suggest(
        self,
        image: Picture | Scene,
        topic: str,
        count: int = 3,
        *,
        type: str | None = None,
        answer: str | None = None,
    ) -> list[Question]:
        """`count` different questions, best first, or fewer if there are no more."""
        if not isinstance(count, int) or not 1 <= count <= MAX_COUNT:
            raise KcvqgError(f"count is a whole number from 1 to {MAX_COUNT}, not {count!r}")
        job = self._prepare(Request(image, topic, type, answer))
        return self._submit(_Stages.suggest, job, count).result()

    def ask_many(self, requests: Iterable[Request]) -> Iterator[Question]:
        """The same questions as `ask` gives, in order, reading a batch ahead, or two for a GPU.

        A bad request raises once the questions before it have been yielded.
        """
        if not isinstance(requests, Iterable):
            raise KcvqgError(f"ask_many takes an iterable of Request objects, not {type(requests).__name__}")
        running: deque[Future[list[Question | KcvqgError]]] = deque()
        pending, size = iter(requests), self._stages.engine.rows("decoder")
        failure, more = None, True
        while more:
            jobs = []
            try:
                for request in islice(pending, size):
                    jobs.append(self._prepare(request, queued=True))
            except Exception as error:
                failure = error
            more = len(jobs) == size
            if jobs:
                running.append(self._submit(_Stages.ask_each, jobs))
            # While a GPU works on one batch, this thread goes on to decode the next one's photos.
            while running and (len(running) > 1 or running[0].done() or not more):
                for result in running.popleft().result():
                    if isinstance(result, KcvqgError):
                        raise result
                    yield result
        if failure:
            raise failure

    def ask_for(self, image: Picture | Scene, triplet: Sequence[str]) -> Question:
        """The question whose answer fills the mask in, say, ("[MASK]", "UsedFor", "store spices")."""
        fact, timings = Fact(triplet_fact(self._stages.intake.triplet(triplet))), Timings()
        job = _Job(self._read(image, timings), Brief(TRIPLET_TASK), timings)
        return self._submit(_Stages.ask_for, job, fact).result()

    def parse(self, image: Picture | Scene, question: str) -> Triplet:
        """The knowledge that `question` asks for. The end that it leaves open is the model's guess."""
        text = self._stages.intake.question(question)
        job = _Job(self._read(image, {}), Brief(PARSE_TASK), {})
        return self._submit(_Stages.parse, job, text).result()

    @property
    def _stages(self) -> "_Stages":
        if (stages := self._loaded) is None:
            raise KcvqgError("this generator is closed: load a new one")
        return stages

    def _prepare(self, request: Request, *, queued: bool = False) -> _Job:
        if not isinstance(request, Request):
            raise KcvqgError(f"ask_many takes Request objects, not {type(request).__name__}")
        brief = self._stages.intake.brief(request.topic, request.type, request.answer)
        timings: Timings = {}
        return _Job(self._read(request.image, timings, queued=queued), brief, timings)

    def _read(
        self, image: Picture | Scene, timings: Timings, *, bgr: bool = False, queued: bool = False
    ) -> Frame | Scene:
        if isinstance(image, Scene):
            if image.owner is not self._stages.mark:
                raise KcvqgError("this Scene comes from another generator: call see() on this one")
            return image
        with _timed("read", [timings]):
            # Queued frames wait in numbers, so fewer stay at full size; and a camera may reuse its buffer.
            frame = read_frame(image, self._size, self._frame_pixels // (4 if queued else 1), bgr=bgr)
            refuse_blank(frame)
            shared = queued and isinstance(image, np.ndarray) and np.may_share_memory(frame.pixels, image)
            return replace(frame, pixels=frame.pixels.copy()) if shared else frame

    def _submit(self, method: Callable[..., T], *arguments: object) -> Future[T]:
        result = self._stages.engine.submit(partial(method, self._stages, *arguments))
        if self._loaded is None:  # closed meanwhile, so the models were freed only now
            trim_heap()
        return result


class _Stages:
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
        self.engine, self.mark = engine, object()  # Scenes bear the mark, which keeps nothing alive
        self._decoder = Decoder(bundle, engine, guarded=guarded)
        self.intake = self._decoder.intake
        file = None if facts is None else FactsFile(facts, self.intake)
        writer = fact_writer(bundle, engine, knowledge, llm, threads)
        self._sources = Sources(file, writer, self.intake, guarded=guarded)
        self._captions = writer is not None and knowledge == "scene"
        self._discriminator = (
            Discriminator(bundle, engine) if (file or writer) and knowledge != "none" else None
        )
        self._eye = Eye(bundle, engine, list(file.objects.values()) if file else ())

    def see(
        self, photos: Sequence[Frame | Scene], timings: Sequence[Timings], *, caption: bool = True
    ) -> list[Scene]:
        frames = [photo for photo in photos if isinstance(photo, Frame)]
        timings = [each for photo, each in zip(photos, timings, strict=True) if isinstance(photo, Frame)]
        with _timed("see", timings):
            scenes = [replace(scene, owner=self.mark) for scene in self._eye.see(frames)]
        if caption and self._captions and scenes:
            with _timed("caption", timings):
                focus = self._eye.focus(scenes, [CAPTION_TASK] * len(scenes))
                captions = self._decoder.captions([scene.objects for scene in scenes], focus)
            scenes = [replace(scene, caption=text) for scene, text in zip(scenes, captions, strict=True)]
        return [photo if isinstance(photo, Scene) else scenes.pop(0) for photo in photos]

    def ask(self, jobs: Sequence[_Job]) -> list[Question]:
        scenes, focus = self._look(jobs)
        rankings = self._choose(jobs, scenes, focus, 1)
        orders = [
            Order(row, job.brief, scenes[row].objects, rankings[row][0][0]) for row, job in enumerate(jobs)
        ]
        with _timed("ask", [job.timings for job in jobs]):
            texts = self._decoder.questions(orders, focus)
        return [self._question(*each, focus) for each in zip(jobs, orders, texts, rankings, strict=True)]

    def ask_each(self, jobs: Sequence[_Job]) -> list[Question | KcvqgError]:
        """A request that has no question takes none of its neighbours' with it."""
        try:
            return [*self.ask(jobs)]
        except KcvqgError as error:
            if len(jobs) == 1:
                return [error.with_traceback(None)]  # its frames would keep the models alive
        return [result for job in jobs for result in self.ask_each([job])]

    def suggest(self, job: _Job, count: int) -> list[Question]:
        scenes, focus = self._look([job])
        (ranking,) = self._choose([job], scenes, focus, count)
        orders = [Order(0, job.brief, scenes[0].objects, fact) for fact, _ in ranking]
        with _timed("ask", [job.timings]):
            found = different_questions(orders, count, partial(self._decoder.questions, focus=focus))
        return [self._question(job, order, text, ranking, focus) for order, text in found]

    def ask_for(self, job: _Job, fact: Fact) -> Question:
        (scene,), focus = self._look([job], caption=False)
        order = Order(0, job.brief, scene.objects, fact)
        with _timed("ask", [job.timings]):
            (text,) = self._decoder.questions([order], focus)
        return self._question(job, replace(order, fact=None), text, [(None, 1.0)], focus)

    def parse(self, job: _Job, question: str) -> Triplet:
        (scene,), focus = self._look([job], caption=False)
        return self._decoder.triplet(scene.objects, question, focus)

    def _look(self, jobs: Sequence[_Job], *, caption: bool = True) -> tuple[list[Scene], Focus]:
        timings = [job.timings for job in jobs]
        scenes = self.see([job.photo for job in jobs], timings, caption=caption)
        with _timed("focus", timings):
            return scenes, self._eye.focus(scenes, [job.brief.topic for job in jobs])

    def _choose(
        self, jobs: Sequence[_Job], scenes: Sequence[Scene], focus: Focus, count: int
    ) -> list[Ranking]:
        if not self._discriminator:
            return [[(None, 1.0)] for _ in jobs]
        timings = [job.timings for job in jobs]
        with _timed("know", timings):
            ballots = self._sources.ballots(scenes, [job.brief for job in jobs], count)
        with _timed("choose", timings):
            return self._discriminator(ballots, focus.summary)

    def _question(self, job: _Job, order: Order, text: str, ranking: Ranking, focus: Focus) -> Question:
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


@contextmanager
def _timed(stage: str, timings: Sequence[Timings]) -> Iterator[None]:
    """Requests that go through a stage together share its time equally."""
    start = time.perf_counter()
    yield
    elapsed = 1000 * (time.perf_counter() - start)
    for each in timings:
        each[stage] = elapsed / len(timings)
