"""The error types, and how commands show them."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from pydantic import ValidationError

from kcvqg.quiet import log_shown

T = TypeVar("T")


class KcvqgError(Exception):
    """A failure that the caller can act on. The message names the cause and the next step."""


class DeviceError(KcvqgError):
    """A device cannot do the work. With `device="auto"`, the next best one is tried."""


def or_raise(result: T | KcvqgError) -> T:
    if isinstance(result, KcvqgError):
        raise result
    return result


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    field = ".".join(map(str, problem["loc"]))
    return f"{field}: {problem['msg']}" if field else problem["msg"]


@contextmanager
def exit_on_error() -> Iterator[None]:
    """End a command with one line on stderr and status 1 in place of a traceback."""
    try:
        with log_shown():
            yield
    except (KcvqgError, OSError) as error:
        print("error:", *str(error).split(), file=sys.stderr)
        raise SystemExit(1) from None
