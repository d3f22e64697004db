"""One module to one ONNX file."""

import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch

from kcvqg.bundle import PROBE_WIDTH, CacheShape, Signature, TensorSpec
from kcvqg.engine import UPDATED
from kcvqg.reference import Arrays
from kcvqg_export.ops import OPSET
from kcvqg_export.torch_engine import arguments

ANY_LENGTH = ("llm", "decoder", "fact_encoder")  # graphs whose `tokens` vary in length


def signature(name: str, inputs: Arrays, outputs: Arrays) -> Signature:
    def specs(arrays: Arrays) -> dict[str, TensorSpec]:
        return {
            key: TensorSpec.model_validate({"shape": array.shape[1:], "dtype": array.dtype.name})
            for key, array in arrays.items()
        }

    result = Signature(inputs=specs(inputs), outputs=specs(outputs))
    for key in inputs.keys() & {"tokens", "spread", "extra"} if name in ANY_LENGTH else ():
        result.inputs[key].shape = (None,)
    if "extra" in inputs:
        result.outputs["logits"].shape = (outputs["logits"].shape[1], None)
    return result


def export_graph(name: str, module: Any, example: Arrays, cache: CacheShape | None, path: Path) -> None:
    """Write `path`, with the weights beside it in a file that ONNX Runtime maps into memory."""
    given = arguments({key: torch.tensor(array) for key, array in example.items()})
    cached = [key for key in example if key not in given]
    shapes: dict[str, Any] = {key: {0: "batch"} for key in given}
    if name in ANY_LENGTH:
        shapes["tokens"][1] = "tokens"
    if "kept" in given:
        shapes["kept"][0], shapes["spread"][1] = "kept", "tokens"
    if "scored" in given:
        shapes["scored"][0] = "scored"
    if "extra" in given:
        shapes["extra"][1] = "extra"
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
