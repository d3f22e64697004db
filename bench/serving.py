"""`kcvqg serve` beside the Python API, on the same requests in the same run."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from statistics import median
from typing import Annotated, Any, cast
from urllib.parse import urlencode, urlsplit

import typer
from rich.console import Console

from bench.report import table
from bench.systems import machine
from bench.workload import read_photos, topics
from kcvqg import KcvqgError, QuestionGenerator, Request
from kcvqg.bundle import bundle_path
from kcvqg.commands.options import BundleOption, DeviceOption, JsonOption, KnowledgeOption, command_line
from kcvqg.errors import exit_on_error
from kcvqg.server.access import TOKEN_VARIABLE

Texts = list[str | None]  # None for a request that got no question
System = Callable[[Sequence[Request]], Texts]

app = command_line()


@contextmanager
def server_process(*options: object, **popen: Any) -> Iterator[tuple[subprocess.Popen[str], str]]:
    """`kcvqg serve` on a free loopback port, and its address."""
    command = [Path(sys.executable).with_name("kcvqg"), "serve", "--port", 0, *options]
    variables = {name: value for name, value in os.environ.items() if name != TOKEN_VARIABLE}
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, text=True, env=variables, **popen
    ) as process:
        try:
            if not (process.stdout and (line := process.stdout.readline())):
                raise KcvqgError("kcvqg serve did not start: see its error")
            yield process, urlsplit(line.split()[-1]).netloc
        finally:
            process.terminate()


def post(address: str, request: Request) -> str | None:
    try:
        with closing(HTTPConnection(address, timeout=600)) as connection:
            connection.request(
                "POST", "/ask?" + urlencode({"topic": request.topic}), cast(bytes, request.image)
            )
            return json.load(connection.getresponse()).get("text")
    except (OSError, HTTPException):
        return None


def compare(library: System, server: System, groups: Sequence[Sequence[Request]]) -> dict[str, float]:
    """Each gets every group, and they take turns to go first, so that the machine's drift favours neither."""
    seconds: dict[System, list[float]] = {library: [], server: []}
    texts: dict[System, Texts] = {library: [], server: []}
    for index, group in enumerate(groups):
        for system in (server, library) if index % 2 else (library, server):
            start = time.perf_counter()
            texts[system] += system(group)
            seconds[system].append((time.perf_counter() - start) / len(group))
    return {
        "requests": len(texts[server]),
        "library_ms": 1000 * median(seconds[library]),
        "server_ms": 1000 * median(seconds[server]),
        "throughput_percent": 100 * sum(seconds[library]) / sum(seconds[server]),
        "lost": texts[server].count(None),
        "different": sum(
            got not in (None, own) for got, own in zip(texts[server], texts[library], strict=True)
        ),
    }


@app.command()
def main(
    bundle: BundleOption = None,
    device: DeviceOption = "auto",
    knowledge: KnowledgeOption = "objects",
    photos: Annotated[Path | None, typer.Option(help="A folder of JPEG files.")] = None,
    clients: Annotated[int, typer.Option(min=1)] = 32,
    requests: Annotated[int, typer.Option(min=1, help="In each of two rounds.")] = 96,
    as_json: JsonOption = False,
) -> None:
    with exit_on_error():
        asked = list(map(Request, read_photos(photos, requests), topics()))
        generator = QuestionGenerator.load(bundle, device=device, knowledge=knowledge)
        options = ("--bundle", bundle_path(bundle), "--device", device, "--knowledge", knowledge)

        def retitled(word: str) -> list[Request]:
            return [replace(request, topic=f"{word} {request.topic}") for request in asked]

        def together(group: Sequence[Request]) -> Texts:
            return [question.text for question in generator.ask_many(group)]

        def alone(group: Sequence[Request]) -> Texts:
            return [generator.ask(request.image, request.topic).text for request in group]

        with (
            server_process(*options, "--queue", clients) as (_, address),
            ThreadPoolExecutor(clients) as pool,
        ):

            def served(group: Sequence[Request]) -> Texts:
                return list(pool.map(partial(post, address), group))

            compare(together, served, [retitled("basic")[:8]])  # to warm up
            scenarios: dict[tuple[str, int], tuple[System, list[list[Request]]]] = {
                ("ask_many", clients): (together, [asked, retitled("everyday")]),
                ("ask", 1): (alone, [[request] for request in retitled("modern")[:16]]),
            }
            # Both see the same requests in the same order, so the second pass finds both caches filled.
            rows: list[dict[str, Any]] = [
                {"against": name, "clients": count, "facts": facts} | compare(library, served, groups)
                for (name, count), (library, groups) in scenarios.items()
                for facts in ("new", "known")
            ]
    if as_json:
        print(json.dumps({"machine": machine(), "rows": rows}))
    else:
        medians = table("Median milliseconds a request", rows[0], map(dict.values, rows))
        Console(width=140).print(medians, machine())


if __name__ == "__main__":
    app()
