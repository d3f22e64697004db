"""A GPU graph again in opset 20, over the same weights file.

TensorRT gained opset 24's attention operators in 10.15, and JetPack 6 has an earlier one.
"""

from pathlib import Path

import onnx
from onnx import inliner

OPSET, IR_VERSION, DOMAIN = 20, 9, "kcvqg"


def write_basic(source: Path, path: Path) -> None:
    model = onnx.load(source, load_external_data=False)
    graph = model.graph
    types = {each.name: each.type.tensor_type for each in (*graph.input, *graph.value_info, *graph.output)}
    functions: dict[str, str] = {}
    for node in graph.node:
        if node.op_type not in SPELLINGS:
            continue
        # The axis after the batch counts heads, and the last is a head's width.
        shapes = [[dim.dim_value for dim in types[name].shape.dim] for name in node.input if name in types]
        body = SPELLINGS[node.op_type](node, shapes)
        node.op_type, node.domain = functions.setdefault(body, f"{node.op_type}{len(functions)}"), DOMAIN
        del node.attribute[:]
    header = f'<domain: "{DOMAIN}", opset_import: ["" : {OPSET}]>'
    model.functions.extend(
        onnx.parser.parse_function(f"{header} {name} {body}") for body, name in functions.items()
    )
    del model.opset_import[:]
    model.opset_import.extend([onnx.helper.make_opsetid("", OPSET), onnx.helper.make_opsetid(DOMAIN, 1)])
    model = inliner.inline_local_functions(model)
    del model.opset_import[1:]
    model.ir_version = IR_VERSION
    path.write_bytes(model.SerializeToString())


def _ints(name: str, *values: int) -> str:
    return f"{name} = Constant<value = int64[{len(values)}] {{{', '.join(map(str, values))}}}>()"


def _float(name: str, value: float) -> str:
    return f"{name} = Constant<value = float {{{value:.9e}}}>()"


def _half(name: str, value: float) -> str:
    return f"{_float(name + '32', value)}\n{name} = Cast<to = {onnx.TensorProto.FLOAT16}>({name}32)"


def _attention(node: onnx.NodeProto, shapes: list[list[int]]) -> str:
    """The queries of a group of heads are stacked as one head's tokens. CUDA has no Tile for the mask."""
    (_, heads, _, width), (_, kv_heads, _, _) = shapes[:2]
    masked, grouped = len(node.input) > 3, heads != kv_heads
    stack = f"""
        {_ints("stacked", 0, kv_heads, -1, width)}
        queries = Reshape(scaled, stacked)
        allowed = Concat<axis = 2>({", ".join(["mask"] * (heads // kv_heads))})"""
    hide = f"""
        {_half("lowest", -6e4)}
        scores = Where({"allowed" if grouped else "mask"}, products, lowest)"""
    return f"""(query, key, value{", mask" * masked}) => (result) {{
        {_half("scale", width**-0.5)}
        scaled = Mul(query, scale)
        {stack * grouped}
        turned = Transpose<perm = [0, 1, 3, 2]>(key)
        products = MatMul({"queries" if grouped else "scaled"}, turned)
        {hide * masked}
        weights = Softmax<axis = -1>({"scores" if masked else "products"})
        mixed = MatMul(weights, value)
        {_ints("by_head", 0, heads, -1, width)}
        result = Reshape(mixed, by_head)
    }}"""


def _scatter(node: onnx.NodeProto, shapes: list[list[int]]) -> str:
    return f"""(cache, new, start) => (result) {{
        size = Shape(new)
        zero = Constant<value = int64 {{0}}>()
        one = Constant<value = int64 {{1}}>()
        two = Constant<value = int64 {{2}}>()
        count = Gather(size, two)
        steps = Range(zero, count, one)
        {_ints("by_token", 1, 1, -1, 1)}
        {_ints("by_row", -1, 1, 1, 1)}
        offsets = Reshape(steps, by_token)
        firsts = Reshape(start, by_row)
        positions = Add(firsts, offsets)
        places = Expand(positions, size)
        result = ScatterElements<axis = 2>(cache, places, new)
    }}"""


def _rotary(node: onnx.NodeProto, shapes: list[list[int]]) -> str:
    return f"""(x, cos, sin) => (result) {{
        {_ints("heads", 1)}
        c = Unsqueeze(cos, heads)
        s = Unsqueeze(sin, heads)
        {_ints("halves", *[shapes[0][3] // 2] * 2)}
        a, b = Split<axis = 3>(x, halves)
        ac = Mul(a, c)
        bs = Mul(b, s)
        bc = Mul(b, c)
        as = Mul(a, s)
        first = Sub(ac, bs)
        second = Add(bc, as)
        result = Concat<axis = 3>(first, second)
    }}"""


def _rms_norm(node: onnx.NodeProto, shapes: list[list[int]]) -> str:
    return f"""(x, weight) => (result) {{
        {_ints("last", -1)}
        {_float("epsilon", onnx.helper.get_node_attr_value(node, "epsilon"))}
        squares = Mul(x, x)
        mean = ReduceMean(squares, last)
        padded = Add(mean, epsilon)
        size = Sqrt(padded)
        unit = Div(x, size)
        result = Mul(unit, weight)
    }}"""


SPELLINGS = {
    "Attention": _attention,
    "TensorScatter": _scatter,
    "RotaryEmbedding": _rotary,
    "RMSNormalization": _rms_norm,
}
