"""Progress on stderr: a bar on a terminal, a line now and then in a log."""

import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

from rich.console import Console
from rich.progress import track

T = TypeVar("T")
SECONDS_BETWEEN_LINES = 30

console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)


def progress(items: Sequence[T], label: str) -> Iterator[T]:
    if console.is_terminal:
        yield from track(items, label, console=console)
        return
    started = reported = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        now = time.monotonic()
        if now - reported > SECONDS_BETWEEN_LINES or done == len(items):
            console.print(f"{label}: {done}/{len(items)} in {now - started:.0f} s")
            reported = now
