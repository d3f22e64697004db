"""The socket, and the HTTP server on it."""

import os
import socket

import uvicorn
from starlette.types import ASGIApp

from kcvqg.errors import KcvqgError
from kcvqg.server.access import Access


def listen(access: Access, port: int) -> socket.socket:
    family = socket.AF_INET6 if access.address.version == 6 else socket.AF_INET
    try:
        listener = socket.create_server((str(access.address), port), family=family)
    except OSError as error:
        raise KcvqgError(
            f"cannot listen on {access.address}, port {port} ({os.strerror(error.errno or 0)}): "
            "change --host or --port"
        ) from error
    # Connections inherit this. Without it, a response's body waits for the client to acknowledge its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url(listener: socket.socket) -> str:
    address, port = listener.getsockname()[:2]
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"


def http_server(app: ASGIApp) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,  # query strings hold users' text
        timeout_keep_alive=120,  # past most clients' own, so that none sends on a connection as it closes
    )
    return uvicorn.Server(config)
