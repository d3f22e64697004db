"""Self-attention as it is exported for a CPU, where moving heads about costs as much as attending."""

import torch
from torch import Tensor, nn

from kcvqg_export.causal import CausalModel
from kcvqg_export.layers import Context, SelfAttention, replace_modules
from kcvqg_export.ops import node


class PackedAttention(nn.Module):
    """Runs in an ONNX export only. With a cache, it reads no more of it than each row has filled."""

    def __init__(self, plain: SelfAttention, turns: Tensor | None) -> None:
        super().__init__()
        self.qkv, self.out, self.heads, self.kv_heads = plain.qkv, plain.out, plain.heads, plain.kv_heads
        self.width = plain.heads * plain.head_width
        self.turns = None if turns is None else nn.Buffer(turns)

    def forward(self, x: Tensor, context: Context) -> Tensor:
        packed = context.spread(self.qkv(x))
        shape = (*packed.shape[:-1], self.width)
        if context.start is None or context.last is None:
            inputs = [*packed.chunk(3, -1), context.mask]
            return self.out(node("Attention", inputs, shape, q_num_heads=self.heads, kv_num_heads=self.heads))
        keys, values = context.cache[len(context.updated) :][:2]
        ends = (context.start + context.last).int()
        room = torch.full((), context.cache[0].shape[2], dtype=torch.int32)  # the same node for all layers
        cos, sin = (None, None) if self.turns is None else self.turns
        unused, counts = [None] * 7, (context.last + 1).int()
        mixed, *updated = torch.onnx.ops.symbolic_multi_out(
            "com.microsoft::GroupQueryAttention",
            [packed, None, None, keys, values, ends, room, cos, sin, *unused, counts],
            {"num_heads": self.heads, "kv_num_heads": self.kv_heads, "do_rotary": int(cos is not None)},
            dtypes=[x.dtype] * 3,
            shapes=[shape, keys.shape, values.shape],
            version=1,
        )
        context.updated += updated
        return self.out(context.keep(mixed))


def pack_attention(root: nn.Module) -> None:
    rotary = (each.positions for each in root.modules() if isinstance(each, CausalModel) and each.rotary)
    turns = next((torch.stack(positions.chunk(2, -1)) for positions in rotary), None)
    replace_modules(
        root, lambda _, module: PackedAttention(module, turns) if isinstance(module, SelfAttention) else None
    )
