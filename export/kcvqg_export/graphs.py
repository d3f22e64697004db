"""One module to one ONNX file."""

import logging
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor

from kcvqg.bundle import PROBE_WIDTH, CacheShape
from kcvqg.engine import UPDATED
from kcvqg_export.ops import OPSET
from kcvqg_export.torch_engine import arguments

# Besides the batch, these axes vary: by graph, then by input.
VARYING = {
    "llm": {"tokens": {1: "tokens"}},
    "decoder": {"tokens": {1: "tokens"}},
    "fact_encoder": {"tokens": {1: "tokens"}},
    "discriminator": {"facts": {1: "candidates"}, "hints": {1: "candidates"}},
}


def export_graph(
    name: str, module: Any, example: Mapping[str, Tensor], cache: CacheShape | None, path: Path
) -> None:
    """Write `path`, with the weights beside it in a file that ONNX Runtime maps into memory."""
    given = arguments(example)
    cached = [key for key in example if key not in given]
    shapes: dict[str, Any] = {key: {0: "batch"} | VARYING.get(name, {}).get(key, {}) for key in given}
    if cache:
        shapes["cache"] = [{0: "batch"} | ({} if cache.length else {2: "length"})] * len(cached)
    for noisy in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(noisy).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module,
            kwargs=given,
            input_names=[key for key in given if key != "cache"] + cached,
            output_names=[*module.outputs, *(key + UPDATED for key in cached)],
            dynamic_shapes=shapes,
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the exporting machine's paths
    program.save(path, external_data=True)


def export_probe(path: Path) -> None:
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : {OPSET}]>
        probe (uint8[batch, {PROBE_WIDTH}] rows) => (int32[batch, {PROBE_WIDTH}] sums)
        {{ sums = MatMulInteger(rows, weight) }}
    """)
    weight = np.full((PROBE_WIDTH, PROBE_WIDTH), 127, np.int8)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "weight"))
    onnx.save(model, path)
