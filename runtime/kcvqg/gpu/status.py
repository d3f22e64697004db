"""CUDA's bindings give a status with each result."""

from collections.abc import Callable
from typing import Any

from kcvqg.errors import DeviceError


def call(function: Callable[..., tuple[Any, ...]], *arguments: object) -> Any:
    """The result of a driver or NVRTC function, or its status as an error."""
    result = function(*arguments)
    if result[0]:
        raise DeviceError(f"CUDA failed with {result[0].name} in {function.__name__}")
    return result[-1]
