"""What a forked child must not do with its parent's objects, whose threads it lacks."""

import ctypes
import os
import threading
from weakref import WeakSet

from kcvqg.errors import KcvqgError

_threaded: WeakSet[object] = WeakSet()


def refuse_forked(process: int) -> None:
    """`process` is the one that loaded the models."""
    if os.getpid() != process:
        raise KcvqgError("a generator does not survive a fork: load one in the child process")


def never_free_in_a_child(owner: object) -> None:
    """Freeing `owner` joins threads, so a child would hang on it, at the latest as it exits."""
    _threaded.add(owner)


def fork_safe_lock() -> threading.Lock:
    """A lock that no child inherits locked. It lasts as long as the process."""
    lock = threading.Lock()
    if hasattr(os, "fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock


def _keep_for_ever() -> None:
    # Python drops even a global's references as it exits.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(list(_threaded)))


if hasattr(os, "fork"):
    os.register_at_fork(after_in_child=_keep_for_ever)
