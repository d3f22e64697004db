"""Handing freed memory back to the system."""

import ctypes
import sys


def trim_heap() -> None:
    """glibc keeps freed pages for reuse, and they still count against the process."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)
