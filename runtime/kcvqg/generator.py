"""The public class: it checks a request, reads its image and hands the work to the engine."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Self, get_args

import numpy as np

from kcvqg.blank import refuse_blank
from kcvqg.briefs import Brief
from kcvqg.bundle import Bundle
from kcvqg.devices import on_device
from kcvqg.engine import Engine, Frame, T
from kcvqg.errors import DeviceError, KcvqgError, or_raise
from kcvqg.heap import trim_heap
from kcvqg.images import read_frame
from kcvqg.pipeline import Job, Stages, Timings, detached, timed
from kcvqg.prompts import PARSE_TASK, TRIPLET_TASK
from kcvqg.records import Fact, File, Knowledge, Picture, Question, Request, Scene
from kcvqg.triplets import Triplet, triplet_fact
from kcvqg.variety import MAX_COUNT

MAX_THREADS = 256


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
        start = partial(Stages, bundle, engine, knowledge, llm, threads, facts, guarded=not allow_personal)
        # The only lasting reference to the models. Neither a result nor a waiting iterator may hold another.
        self._loaded: Stages | None = engine.submit(start).result()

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
        if threads is not None and (not isinstance(threads, int) or not 1 <= threads <= MAX_THREADS):
            raise KcvqgError(f"threads is a whole number from 1 to {MAX_THREADS}, not {threads!r}")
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
        return self._run(Stages.see, [self._read(image, {}, bgr=bgr)], [{}])[0]

    def ask(
        self, image: Picture | Scene, topic: str, *, type: str | None = None, answer: str | None = None
    ) -> Question:
        """One question on `topic`. `type` is its first word and `answer` what it should lead to."""
        return or_raise(self._run(Stages.ask, [self._prepare(Request(image, topic, type, answer))])[0])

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
        return self._run(Stages.suggest, job, count)

    def ask_many(self, requests: Iterable[Request]) -> Iterator[Question]:
        """`ask_each`, but a bad request raises once the questions before it have been yielded."""
        yield from map(or_raise, self.ask_each(requests))

    def ask_each(self, requests: Iterable[Request]) -> Iterator[Question | KcvqgError]:
        """What `ask` would return or raise for each, in order, reading a batch ahead, or two for a GPU.

        What is no request's fault is raised: a failed device, a closed generator, or an error of `requests`.
        """
        if not isinstance(requests, Iterable):
            raise KcvqgError(f"requests is an iterable of Request objects, not {type(requests).__name__}")
        running: deque[Future[list[Question | KcvqgError]]] = deque()
        pending, size = iter(requests), self._stages.engine.rows("decoder")
        while True:
            jobs, refusal, failure = [], None, None
            try:
                for request in islice(pending, size):
                    # A refusal ends the batch, so that nothing after it is computed for `ask_many`.
                    if isinstance(job := self._queued(request), KcvqgError):
                        refusal = job
                        break
                    jobs.append(job)
            except Exception as error:
                failure = error
            full = len(jobs) == size
            if jobs:
                running.append(self._submit(Stages.ask_each, jobs))
            # While a GPU works on one batch, this thread goes on to decode the next one's photos.
            while running and (len(running) > 1 or running[0].done() or not full):
                for result in running.popleft().result():
                    if isinstance(result, DeviceError):
                        raise result
                    yield result
            if failure:
                raise failure
            if refusal:
                yield refusal
            elif not full:
                return

    def ask_for(self, image: Picture | Scene, triplet: Sequence[str]) -> Question:
        """The question whose answer fills the mask in, say, ("[MASK]", "UsedFor", "store spices")."""
        fact, timings = Fact(triplet_fact(self._stages.intake.triplet(triplet))), Timings()
        job = Job(self._read(image, timings), Brief(TRIPLET_TASK), timings)
        return self._run(Stages.ask_for, job, fact)

    def parse(self, image: Picture | Scene, question: str) -> Triplet:
        """The knowledge that `question` asks for. The end that it leaves open is the model's guess."""
        text = self._stages.intake.question(question)
        job = Job(self._read(image, {}), Brief(PARSE_TASK), {})
        return self._run(Stages.parse, job, text)

    @property
    def _stages(self) -> Stages:
        if (stages := self._loaded) is None:
            raise KcvqgError("this generator is closed: load a new one")
        return stages

    def _queued(self, request: Request) -> Job | KcvqgError:
        if not isinstance(request, Request):
            return KcvqgError(f"a request is a Request object, not {type(request).__name__}")
        try:
            return self._prepare(request, queued=True)
        except KcvqgError as error:
            if self._loaded is None:
                raise
            return detached(error)

    def _prepare(self, request: Request, *, queued: bool = False) -> Job:
        brief = self._stages.intake.brief(request.topic, request.type, request.answer)
        timings: Timings = {}
        return Job(self._read(request.image, timings, queued=queued), brief, timings)

    def _read(
        self, image: Picture | Scene, timings: Timings, *, bgr: bool = False, queued: bool = False
    ) -> Frame | Scene:
        if isinstance(image, Scene):
            if image.owner is not self._stages.mark:
                raise KcvqgError("this Scene comes from another generator: call see() on this one")
            return image
        with timed("read", [timings]):
            # Queued frames wait in numbers, so fewer stay at full size; and a camera may reuse its buffer.
            frame = read_frame(image, self._size, self._frame_pixels // (4 if queued else 1), bgr=bgr)
            refuse_blank(frame)
            shared = queued and isinstance(image, np.ndarray) and np.may_share_memory(frame.pixels, image)
            return replace(frame, pixels=frame.pixels.copy()) if shared else frame

    def _run(self, method: Callable[..., T], *arguments: object) -> T:
        try:
            return self._submit(method, *arguments).result()
        except KcvqgError as error:
            error.__traceback__ = None  # its frames would keep the models alive
            raise

    def _submit(self, method: Callable[..., T], *arguments: object) -> Future[T]:
        result = self._stages.engine.submit(partial(method, self._stages, *arguments))
        if self._loaded is None:  # closed meanwhile, so the models were freed only now
            trim_heap()
        return result
