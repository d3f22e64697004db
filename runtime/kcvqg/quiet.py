"""Keeping off the host program's stderr, without changing what the program itself prints."""

import logging
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

_log, _silence = logging.getLogger("kcvqg"), logging.NullHandler()
_log.addHandler(_silence)
_NO_MODULE, _ANY_MODULE = re.compile("(?!)").match, re.compile("").match


class _ThreadsPattern(threading.local):
    match: Any = _NO_MODULE


_modules = _ThreadsPattern()


@contextmanager
def warnings_ignored() -> Iterator[None]:
    """In this thread alone. `warnings.catch_warnings` acts on all, and two at once corrupt the filters."""
    filters: Any = warnings.filters
    filters.insert(0, entry := ("ignore", None, Warning, _modules, 0))
    _modules.match = _ANY_MODULE
    try:
        yield
    finally:
        _modules.match = _NO_MODULE
        with suppress(ValueError):  # another thread has reset the filters
            filters.remove(entry)


@contextmanager
def log_shown() -> Iterator[None]:
    """For a command: where logging is not set up, Python prints the warnings of the `kcvqg` logger."""
    _log.removeHandler(_silence)
    try:
        yield
    finally:
        _log.addHandler(_silence)
