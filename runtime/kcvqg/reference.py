"""Holding a graph to the results that PyTorch gave when the bundle was exported."""

from collections.abc import Callable, Mapping

import numpy as np

from kcvqg.bundle import REFERENCE, Bundle, CacheShape, Target
from kcvqg.engine import Engine, Graph, Tensor
from kcvqg.tokens import share_tokens

Arrays = dict[str, np.ndarray]

# The largest allowed error of a row, relative to the size of the reference row.
TOLERANCE: dict[Target, float] = {"cpu": 0.2, "gpu": 0.02}


def cache_length(inputs: Arrays) -> int:
    return inputs["tokens"].shape[1] + 1


def run_graph(
    engine: Engine, bind: Callable[[Mapping[str, Tensor]], Graph], inputs: Arrays, cache: CacheShape | None
) -> Arrays:
    """A graph with a cache takes a second step, on each row's last token again, to read what it wrote."""
    if cache is None:
        return {name: engine.get(tensor) for name, tensor in bind({})(**inputs).items()}
    last = inputs["last"]
    run = bind(cache.empty(engine, len(last), cache_length(inputs)))
    first = {name: engine.get(tensor) for name, tensor in run(**inputs).items()}
    step = {
        "tokens": np.take_along_axis(inputs["tokens"], last[:, None], 1),
        "start": last + 1,
        "last": 0 * last,
    }
    if "kept" in inputs:
        step |= share_tokens(step["tokens"].tolist(), same_past=False)
    if "scored" in inputs:
        step["scored"] = np.arange(len(last))
    return first | {"next_logits": engine.get(run(**inputs | step)["logits"])}


def relative_error(found: Arrays, expected: Arrays) -> float:
    """The worst row's. NaN if there is any."""
    errors = []
    for name, reference in expected.items():
        pair = np.stack([found[name], reference]).reshape(2, len(reference), -1).astype(np.float64)
        if name.endswith("logits"):  # a constant changes no probability, and would hide errors here
            pair -= pair.mean(-1, keepdims=True)
        errors.append(
            np.linalg.norm(pair[0] - pair[1], axis=-1) / np.linalg.norm(pair[1], axis=-1).clip(1e-9)
        )
    return float(np.max(np.concatenate(errors)))


def read_reference(bundle: Bundle, graph: str) -> tuple[Arrays, Arrays]:
    """The inputs, and PyTorch's outputs for them."""
    return bundle.arrays(REFERENCE, f"{graph}/input/"), bundle.arrays(REFERENCE, f"{graph}/output/")


def reference_error(
    bundle: Bundle, graph: str, engine: Engine, bind: Callable[[Mapping[str, Tensor]], Graph]
) -> float:
    inputs, expected = read_reference(bundle, graph)
    return relative_error(run_graph(engine, bind, inputs, bundle.manifest.caches.get(graph)), expected)
