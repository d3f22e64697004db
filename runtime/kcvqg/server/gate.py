"""What every request passes through, whatever its route."""

import asyncio
import time
from contextlib import suppress

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kcvqg.server.access import Access
from kcvqg.server.metrics import Metrics

LINGER_SECONDS = 10
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Gate:
    """Refuses foreign hosts and origins, and counts each response and adds `HEADERS` to it."""

    def __init__(self, app: ASGIApp, access: Access, metrics: Metrics) -> None:
        self._app, self._access, self._metrics = app, access, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start, unread = time.perf_counter(), True

        async def read() -> Message:
            nonlocal unread
            message = await receive()
            unread = message.get("more_body", False)
            return message

        async def write(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
                self._metrics.record(scope["path"], message["status"], time.perf_counter() - start)
            elif unread and not message.get("more_body"):
                # Closing on a client that is still sending resets the connection, and it would never see
                # the refusal. So that goes out now, and the rest of the upload is thrown away as it comes.
                await send({**message, "more_body": True})
                with suppress(TimeoutError):
                    async with asyncio.timeout(LINGER_SECONDS):
                        while unread:
                            await read()
                message = {"type": "http.response.body"}
            await send(message)

        cause = self._refusal(scope)
        await (JSONResponse({"detail": cause}, 403) if cause else self._app)(scope, read, write)

    def _refusal(self, scope: Scope) -> str | None:
        headers = Headers(scope=scope)
        host, origin = headers.get("host", ""), headers.get("origin")
        if not self._access.knows_host(host, scope["server"][0]):
            return "the Host header does not name this server: use its address, or give it --allow-host"
        if origin is not None and not self._access.knows_origin(origin, host):
            return "the request comes from another origin's page: give the server --allow-origin"
        return None
