"""Failing an export whose graph differs from PyTorch."""

from kcvqg.bundle import Target
from kcvqg.errors import KcvqgError
from kcvqg.reference import TOLERANCE, Arrays, relative_error

FP32_GRAPHS, FP32_TOLERANCE = ("memory", "focus", "discriminator"), 1e-3


def check(graph: str, found: Arrays, expected: Arrays, target: Target) -> float:
    error = relative_error(found, expected)
    allowed = FP32_TOLERANCE if graph in FP32_GRAPHS else TOLERANCE[target]
    if not error <= allowed:  # also NaN
        raise KcvqgError(
            f"the {graph} graph differs from PyTorch by {error:.1%}, over the {allowed:.1%} allowed: "
            "no bundle was written"
        )
    return error
