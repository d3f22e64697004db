"""The one transformer block behind all five pretrained models."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from kcvqg_export.ops import attend, attend_shared, rotate, write_cache

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": functional.gelu,
    "gelu_new": partial(functional.gelu, approximate="tanh"),
    "gelu_pytorch_tanh": partial(functional.gelu, approximate="tanh"),
    "quick_gelu": lambda x: x * torch.sigmoid(1.702 * x),
    "silu": functional.silu,
}


class Dense(nn.Module):
    """A linear layer that export stores as int8 or fp16.

    It casts its input to its own type. Residual sums and norms stay in fp32, where fp16 would overflow.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        super().__init__()
        self.weight = nn.Parameter(weight.detach().contiguous())  # [out, in]
        self.bias = None if bias is None else nn.Parameter(bias.detach())

    @classmethod
    def of(cls, *linears: nn.Linear) -> "Dense":
        """Linear layers with one input, as a single matrix product."""
        bias = None if linears[0].bias is None else torch.cat([linear.bias for linear in linears])
        return cls(torch.cat([linear.weight for linear in linears]), bias)

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x.to(self.weight.dtype), self.weight, self.bias)


class Table(nn.Module):
    """Token embeddings, which export stores as int8 or fp16."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(weight.detach())

    def forward(self, tokens: Tensor) -> Tensor:
        return functional.embedding(tokens, self.weight).float()


@dataclass
class Context:
    """What the blocks of one pass share."""

    mask: Tensor | None = None  # [batch, 1, tokens, keys]
    rotation: tuple[Tensor, Tensor] | None = None
    memory: tuple[Tensor, Tensor] | None = None  # keys and values for cross-attention
    start: Tensor | None = None  # [batch]: where the tokens go in the cache
    last: Tensor | None = None  # [batch]: each row's last token before its padding
    cache: list[Tensor] = field(default_factory=list)  # each layer's keys, then its values
    updated: list[Tensor] = field(default_factory=list)
    sharing: tuple[Tensor, Tensor] | None = None  # `kept` and `spread` of kcvqg.tokens.share_tokens

    def keep(self, x: Tensor) -> Tensor:
        """[batch, tokens, width] -> [kept, width]. Only attention needs the rows apart."""
        return functional.embedding(self.sharing[0], x.flatten(0, 1)) if self.sharing else x

    def spread(self, x: Tensor) -> Tensor:
        return functional.embedding(self.sharing[1], x) if self.sharing else x

    def remember(self, new: Tensor) -> Tensor:
        """Write into the next tensor of the cache and return all of it."""
        if self.start is None:
            return new
        self.updated.append(write_cache(self.cache[len(self.updated)], new, self.start))
        return self.updated[-1]


def split_heads(x: Tensor, width: int) -> Tensor:
    """[batch, tokens, heads * width] -> [batch, heads, tokens, width]"""
    return x.unflatten(-1, (-1, width)).transpose(1, 2)


def join_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


def pick(states: Tensor, positions: Tensor) -> Tensor:
    """[batch, tokens, width] at one position for each row -> [batch, width]"""
    return states.gather(1, positions[:, None, None].expand(-1, 1, states.shape[2]))[:, 0]


class SelfAttention(nn.Module):
    def __init__(self, qkv: Dense, out: Dense, heads: int, kv_heads: int | None = None) -> None:
        super().__init__()
        self.qkv, self.out = qkv, out
        self.heads, self.kv_heads = heads, kv_heads or heads
        self.head_width = out.weight.shape[1] // heads

    def forward(self, x: Tensor, context: Context) -> Tensor:
        heads = split_heads(context.spread(self.qkv(x)), self.head_width)
        query, key, value = heads.split([self.heads, self.kv_heads, self.kv_heads], 1)
        if context.rotation:
            cos, sin = (part.to(query.dtype) for part in context.rotation)
            query, key = rotate(query, cos, sin), rotate(key, cos, sin)
        mixed = attend(query, context.remember(key), context.remember(value), context.mask)
        return self.out(context.keep(join_heads(mixed)))


class CrossAttention(nn.Module):
    """Narrow attention to the photo. Its output starts at zero, so training starts from plain GPT-2."""

    def __init__(self, width: int, heads: int, head_width: int) -> None:
        super().__init__()
        self.head_width = head_width
        self.norm = nn.LayerNorm(width)
        self.query = Dense.of(nn.Linear(width, heads * head_width))
        self.out = Dense(torch.zeros(width, heads * head_width))

    def forward(self, x: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        query = split_heads(self.query(self.norm(x)), self.head_width)
        return self.out(join_heads(attend_shared(query, keys.to(query.dtype), values.to(query.dtype))))


class Mlp(nn.Module):
    """With `gated`, `up` gives the gate and then the values."""

    def __init__(self, up: Dense, down: Dense, activation: str, *, gated: bool = False) -> None:
        super().__init__()
        self.up, self.down = up, down
        self.activation, self.gated = ACTIVATIONS[activation], gated

    def forward(self, x: Tensor) -> Tensor:
        if self.gated:
            gate, values = self.up(x).chunk(2, -1)
            return self.down(self.activation(gate) * values)
        return self.down(self.activation(self.up(x)))


class Block(nn.Module):
    def __init__(
        self,
        norm1: nn.Module,
        attention: SelfAttention,
        norm2: nn.Module,
        mlp: Mlp,
        *,
        post_norm: bool = False,
    ) -> None:
        super().__init__()
        self.norm1, self.attention, self.norm2, self.mlp = norm1, attention, norm2, mlp
        self.post_norm = post_norm
        self.cross: CrossAttention | None = None

    def forward(self, x: Tensor, context: Context) -> Tensor:
        if self.post_norm:
            x = self.norm1(x + self.attention(x, context))
            return self.norm2(x + self.mlp(x))
        x = x + self.attention(self.norm1(x), context)
        if self.cross and context.memory:
            x = x + self.cross(x, *context.memory)
        return x + self.mlp(self.norm2(x))


class Stack(nn.ModuleList):
    def forward(self, x: Tensor, context: Context) -> Tensor:
        for block in self:
            x = block(x, context)
        return x


def replace_modules(root: nn.Module, replacement: Callable[[str, nn.Module], nn.Module | None]) -> None:
    """Swap in whatever `replacement` returns for a submodule's name and the submodule."""
    for name, module in list(root.named_modules()):
        if (new := replacement(name, module)) is not None:
            root.set_submodule(name, new)
