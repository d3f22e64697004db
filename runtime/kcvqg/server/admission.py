"""From an HTTP request to its result, with a limit on how many photos are held, and on their size."""

import asyncio
import io
from collections.abc import Callable
from typing import Any

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

from kcvqg.server.worker import ABANDONED, Failure, Work, Worker

UPLOAD_SECONDS = 60
MIB = 1 << 20
SEND_BYTES = "send the image file's bytes as the whole body, as curl's --data-binary @photo.jpg does"


class Admission:
    def __init__(self, worker: Worker, places: int, max_mib: int) -> None:
        self.held = 0  # requests that are uploading, waiting or running
        self._worker, self._places, self._max_mib = worker, places, max_mib

    async def answer(self, request: Request, work_for: Callable[[bytes], Work]) -> Any:
        if request.headers.get("content-type", "").lower().startswith(("multipart/", "application/json")):
            raise HTTPException(415, f"the body is a form or JSON: {SEND_BYTES}")
        self._check_size(int(request.headers.get("content-length", 0)))
        if self.held >= self._places:
            raise HTTPException(503, "the queue is full: try again shortly", {"Retry-After": "1"})
        self.held += 1
        try:
            work = work_for(await self._photo(request))
            # Once the body has been read, the only message left to come is that the client has gone.
            gone = asyncio.ensure_future(request.receive())
            result = await self._worker.run(work, gone.done)
            gone.cancel()
        except ClientDisconnect:
            result = ABANDONED
        finally:
            self.held -= 1
        if isinstance(result, Failure):
            raise HTTPException(result.status, result.cause)
        return result

    async def _photo(self, request: Request) -> bytes:
        with io.BytesIO() as photo:
            try:
                async with asyncio.timeout(UPLOAD_SECONDS):
                    async for chunk in request.stream():
                        self._check_size(photo.tell() + len(chunk))
                        photo.write(chunk)
            except TimeoutError:
                raise HTTPException(408, f"the upload took over {UPLOAD_SECONDS} s: send it again") from None
            if not photo.tell():
                raise HTTPException(422, f"the body is empty: {SEND_BYTES}")
            return photo.getvalue()

    def _check_size(self, size: int) -> None:
        if size > self._max_mib * MIB:
            raise HTTPException(
                413, f"the image is over {self._max_mib} MiB: send a smaller one, or raise --max-upload"
            )
