"""What the GPU engine needs from a library that executes graphs."""

from collections.abc import Callable, Iterable, Mapping
from typing import Protocol

from kcvqg.engine import T
from kcvqg.errors import DeviceError
from kcvqg.gpu.cuda import Array

Launch = Callable[[], None]  # puts one run on the stream, without waiting for it
# From all of a graph's inputs and outputs, which keep their shapes and addresses, to their Launch. The
# inputs hold valid data, and the graph may be run on them to warm it up. The KV cache is listed once.
Planner = Callable[[Mapping[str, Array]], Launch]
Verify = Callable[[Planner], Planner]  # raises unless the planner reproduces the bundle's references


class GraphRunner(Protocol):
    def load(self, graph: str, rows: int, verify: Verify) -> Planner:
        """A verified planner for up to `rows` rows."""


def first_working(attempts: Iterable[Callable[[], T]], failure: str) -> T:
    reasons = []
    for attempt in attempts:
        try:
            return attempt()
        except Exception as error:  # the libraries' errors share no narrower base
            reasons.append(str(error))
    raise DeviceError(f"{failure}: {'; '.join(dict.fromkeys(reasons))}")
