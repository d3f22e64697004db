"""Holding each exported graph to PyTorch's results."""

import numpy as np

from kcvqg.bundle import CacheShape, Target
from kcvqg.engine import Engine
from kcvqg.errors import KcvqgError
from kcvqg.graph_model import empty_cache
from kcvqg_export.samples import Arrays

# The largest allowed error of a row, relative to the size of the reference row.
TOLERANCE: dict[Target, float] = {"cpu": 0.2, "gpu": 0.02}
FP32_GRAPHS, FP32_TOLERANCE = ("memory", "focus", "discriminator"), 1e-3


def cache_length(inputs: Arrays) -> int:
    return inputs["tokens"].shape[1] + 1


def run_graph(engine: Engine, graph: str, inputs: Arrays, cache: CacheShape | None) -> Arrays:
    """A graph with a cache takes a second step, on each row's last token again, to read what it wrote."""
    if cache is None:
        return engine.bind(graph)(**inputs)
    last = inputs["last"]
    run = engine.bind(graph, empty_cache(engine, cache, len(last), cache_length(inputs)))
    logits = run(**inputs)["logits"]
    step = {
        "tokens": np.take_along_axis(inputs["tokens"], last[:, None], 1),
        "start": last + 1,
        "last": 0 * last,
    }
    return {"logits": logits, "next_logits": run(**inputs | step)["logits"]}


def relative_error(found: Arrays, expected: Arrays) -> float:
    errors = []
    for name, reference in expected.items():
        pair = np.stack([found[name], reference]).reshape(2, len(reference), -1).astype(np.float64)
        if name.endswith("logits"):  # a constant changes no probability, and would hide errors here
            pair -= pair.mean(-1, keepdims=True)
        errors.append(
            np.linalg.norm(pair[0] - pair[1], axis=-1) / np.linalg.norm(pair[1], axis=-1).clip(1e-9)
        )
    return float(np.max(np.concatenate(errors)))


def check(graph: str, found: Arrays, expected: Arrays, target: Target) -> float:
    error = relative_error(found, expected)
    allowed = FP32_TOLERANCE if graph in FP32_GRAPHS else TOLERANCE[target]
    if not error <= allowed:  # also NaN
        raise KcvqgError(
            f"the {graph} graph differs from PyTorch by {error:.1%}, over the {allowed:.1%} allowed: "
            "no bundle was written"
        )
    return error
