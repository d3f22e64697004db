"""`kcvqg serve`."""

import os
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from kcvqg.commands.loader import Loader, with_loader
from kcvqg.errors import KcvqgError, exit_on_error
from kcvqg.server.access import TOKEN_VARIABLE, Access


@with_loader
def serve(
    loader: Loader,
    host: Annotated[str, typer.Option(help="The IP address. Any but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    token_file: Annotated[
        Path | None, typer.Option(help=f"A file with the token. Default: ${TOKEN_VARIABLE} holds it.")
    ] = None,
    allow_host: Annotated[
        list[str] | None, typer.Option(help="A name that clients call this server by. Repeatable.")
    ] = None,
    allow_origin: Annotated[
        list[str] | None, typer.Option(help="An origin whose pages may call this server. Repeatable.")
    ] = None,
    queue: Annotated[int, typer.Option(min=1, help="The most requests held at once.")] = 64,
    max_upload: Annotated[int, typer.Option(min=1, help="The largest image file, in MiB.")] = 32,
) -> None:
    """Answer ask, suggest and parse over HTTP, with a page to try them on."""
    # uvicorn takes these over, finishes its requests, and then passes them on.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit(0))
    with exit_on_error():
        try:
            from kcvqg.server.app import make_app
            from kcvqg.server.listener import http_server, listen, url
        except ImportError as error:
            raise KcvqgError(f"the server cannot start ({error}): install kcvqg's `serve` extra") from error
        token = (
            token_file.read_text("utf-8-sig", "replace").strip()
            if token_file
            else os.environ.get(TOKEN_VARIABLE)
        )
        access = Access(host, token, allow_host or (), allow_origin or ())
        with listen(access, port) as listener:
            server = http_server(make_app(loader.load(), access, queue, max_upload))
            typer.echo(f"Serving on {url(listener)}")
            server.run([listener])
