"""Progress on stderr: a bar on a terminal, a line now and then in a log."""

import time
from collections.abc import Iterable, Iterator
from operator import length_hint
from typing import TypeVar

from rich.console import Console
from rich.progress import track

T = TypeVar("T")
SECONDS_BETWEEN_LINES = 30

console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)


def progress(items: Iterable[T], label: str, total: int | None = None) -> Iterator[T]:
    total = total or length_hint(items)
    if console.is_terminal:
        yield from track(items, label, total, console=console)
        return
    started = reported = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        now = time.monotonic()
        if now - reported > SECONDS_BETWEEN_LINES or done == total:
            console.print(f"{label}: {done}/{total} in {now - started:.0f} s")
            reported = now
