"""The one thread that uses the generator. Asks that wait in a row go through it as a batch."""

import asyncio
import logging
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from kcvqg import KcvqgError, QuestionGenerator, Request
from kcvqg.errors import DeviceError

Work = Request | Callable[[], Any]

log = logging.getLogger("kcvqg.server")


@dataclass(frozen=True)
class Failure:
    """Not an exception, whose traceback would keep the photo until the garbage collector next ran."""

    status: int
    cause: str


ABANDONED = Failure(499, "the client left")


@dataclass(frozen=True)
class _Job:
    work: Work
    abandoned: Callable[[], bool]
    result: Future[Any] = field(default_factory=Future)

    def start(self) -> bool:
        """False if nobody waits for the result any longer."""
        if self.result.set_running_or_notify_cancel() and self.abandoned():
            self.result.set_result(ABANDONED)
        return self.result.running()


class Worker:
    def __init__(self, generator: QuestionGenerator) -> None:
        self.broken = False  # the device has failed, and no request has succeeded since
        self._generator = generator
        self._waiting: deque[_Job] = deque()
        self._thread = ThreadPoolExecutor(1, "kcvqg-server")
        self._working: asyncio.Task[None] | None = None

    async def run(self, work: Work, abandoned: Callable[[], bool]) -> Any:
        """The request's Question or the call's result, else a Failure."""
        self._waiting.append(job := _Job(work, abandoned))
        if self._working is None or self._working.done():
            self._working = asyncio.create_task(self._work())
        return await asyncio.wrap_future(job.result)

    async def _work(self) -> None:
        while self._waiting:
            await asyncio.wrap_future(self._thread.submit(self._turn))

    def _turn(self) -> None:
        if not (job := self._waiting.popleft()).start():
            return
        if isinstance(job.work, Request):
            self._together(job, job.work)
        else:
            try:
                self._finish(job, job.work())
            except Exception as error:
                self._fail([job], error)

    def _together(self, first: _Job, first_request: Request) -> None:
        taken = deque([first])

        # ask_each draws a batch at a time from this, so it sets the size, and a lone request never waits.
        def requests() -> Iterator[Request]:
            yield first_request
            while self._waiting and isinstance(request := self._waiting[0].work, Request):
                if (job := self._waiting.popleft()).start():
                    taken.append(job)
                    yield request

        try:
            for result in self._generator.ask_each(requests()):
                if isinstance(result, KcvqgError):
                    self._fail([taken.popleft()], result)
                else:
                    self._finish(taken.popleft(), result)
        except Exception as error:
            self._fail(taken, error)
            traceback.clear_frames(error.__traceback__)  # they hold the error in a cycle, and the photos

    def _finish(self, job: _Job, result: object) -> None:
        self.broken = False
        job.result.set_result(result)

    def _fail(self, jobs: Iterable[_Job], error: Exception) -> None:
        if isinstance(error, KcvqgError) and not isinstance(error, DeviceError):
            failure = Failure(422, str(error))
        else:
            self.broken |= isinstance(error, DeviceError)
            log.error("a request failed", exc_info=error)
            failure = Failure(500, "the server failed: its log has the cause")
        for job in jobs:
            job.result.set_result(failure)
