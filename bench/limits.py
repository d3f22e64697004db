"""The least time that each stage could take here, from its weights and the machine's measured rates."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from math import prod
from pathlib import Path

import numpy as np
import onnx

from bench.metering import Pass
from bench.scenarios import Timed
from kcvqg.bundle import Bundle
from kcvqg.cores import available_cores
from kcvqg.ort_engine import import_onnxruntime

GRAPHS = {
    "see": ("vision", "memory"),
    "focus": ("text", "focus"),
    "know": ("llm",),
    "choose": ("fact_encoder", "discriminator"),
    "ask": ("decoder",),
}
PRODUCT = re.compile("MatMul|Gemm|Conv")
PROBE_SECONDS = 0.5
DEPTH = 1024  # of the probes' products


@dataclass(frozen=True)
class Rates:
    int8_macs_per_s: float
    bytes_per_s: float


def _best_seconds(run: Callable[[], object]) -> float:
    seconds: list[float] = []
    while len(seconds) < 3 or sum(seconds) < PROBE_SECONDS:
        start = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def _int8_seconds(rows: int, columns: int) -> float:
    """[rows, DEPTH] times a constant [DEPTH, columns], in ONNX Runtime."""
    ort = import_onnxruntime()
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 21]>
        probe (uint8[{rows}, {DEPTH}] x) => (int32[{rows}, {columns}] y) {{ y = MatMulInteger(x, weight) }}
    """)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((DEPTH, columns), np.int8), "weight"))
    options = ort.SessionOptions()
    options.intra_op_num_threads = available_cores()
    session = ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return _best_seconds(partial(session.run, None, {"x": np.ones((rows, DEPTH), np.uint8)}))


def measure_rates(stream: int) -> Rates:
    """Bandwidth is the better of two libraries' at reading `stream` bytes once."""
    rows, columns = 512, 2048
    rate = rows * DEPTH * columns / _int8_seconds(rows, columns)
    seconds = _int8_seconds(1, stream // DEPTH)
    matrix = np.ones((stream // DEPTH // 4, DEPTH), np.float32)
    return Rates(rate, stream / min(seconds, _best_seconds(partial(np.matmul, matrix, matrix[0]))))


@dataclass(frozen=True)
class Cost:
    """Of a graph's matrix products with constant weights."""

    macs_per_row: int
    macs_per_token: int
    bytes: int


@cache
def graph_cost(path: Path) -> Cost:
    graph = onnx.load(path, load_external_data=False).graph
    values = (*graph.input, *graph.value_info, *graph.output)
    shapes = {each.name: each.type.tensor_type.shape.dim for each in values}
    weights = {tensor.name: [tensor] for tensor in graph.initializer}  # by value, what it is made from
    per_row = per_token = size = 0
    leading: list[onnx.TensorShapeProto.Dimension] = []
    for node in graph.node:
        held = [tensor for name in node.input for tensor in weights.get(name, ())]
        if all(name in weights for name in node.input if name):
            weights |= dict.fromkeys(node.output, held)
        elif PRODUCT.search(node.op_type) and any(len(tensor.dims) > 1 for tensor in held):
            # A product whose shape is not recorded is taken to have the rows of the one before it.
            leading = list(shapes.get(node.output[0], ()))[:-1] or leading
            packed = {each.name: each.i for each in node.attribute if each.name in ("K", "N")}
            count = prod(packed.values()) if packed else max(prod(tensor.dims) for tensor in held)
            symbols = " ".join(dim.dim_param for dim in leading)
            # An axis such as "196*batch" has rows flattened into it.
            count *= prod(dim.dim_value or 1 for dim in leading) * prod(
                map(int, re.findall(r"\b\d+", symbols))
            )
            if set(re.findall(r"[A-Za-z_]\w*", symbols)) - {"batch", "scored"}:
                per_token += count
            else:
                per_row += count
            size += sum(map(_stored_bytes, held))
    return Cost(per_row, per_token, size)


def _stored_bytes(tensor: onnx.TensorProto) -> int:
    external = {entry.key: entry.value for entry in tensor.external_data}
    return int(external["length"]) if external else onnx.numpy_helper.to_array(tensor).nbytes


def stage_limits(bundle: Bundle, timed: Timed, rates: Rates) -> dict[str, dict[str, float | str]]:
    """Means per request, for the stages that ran a graph."""

    def work(one: Pass) -> tuple[int, int]:
        cost = graph_cost(bundle.graph(one.graph))
        return one.rows * cost.macs_per_row + one.tokens * cost.macs_per_token, cost.bytes

    count, limits = len(timed.questions), {}
    for stage, graphs in GRAPHS.items():
        if not (passes := [each for each in timed.tally.passes if each.graph in graphs]):
            continue
        macs, size = np.array(list(map(work, passes))).T / count
        compute, bandwidth = 1000 * macs / rates.int8_macs_per_s, 1000 * size / rates.bytes_per_s
        # The decoder also writes the caption.
        parts = (stage, "caption") if stage == "ask" else (stage,)
        taken = sum(q.timings[part] for q in timed.questions for part in parts) / count
        limit = float(np.maximum(compute, bandwidth).sum())
        found: dict[str, float | str] = {
            "ms": taken,
            "limit_ms": limit,
            "times_the_limit": taken / limit,
            "bound": "compute" if compute.sum() > bandwidth.sum() else "bandwidth",
            "passes": len(passes) / count,
            "macs": float(macs.sum()),
            "weight_bytes": float(size.sum()),
        }
        limits[stage] = found
    return limits
