"""Transformer blocks for a GPU, where a small batch costs what its launches cost.

The matrix products and the encoders' attention stay PyTorch's. Three kernels do what lies between them, and
the plain blocks of `layers.py` are their reference.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from kcvqg.gpu.cuda import Gpu
from kcvqg_export.layers import Block, Context, CrossAttention, Mlp, SelfAttention, Stack, replace_modules

WARP, PACK = 32, 8  # as in common.cuh
HEAD_WIDTHS = (16, 32, 64, 128, 256)
MAX_WIDTH = 512 * PACK
GATE_THREADS = 128
# Attention spreads a head's keys over many threads while that leaves no other head waiting for the GPU.
FEW_HEADS, MANY_THREADS, FEW_THREADS = 256, 512, 64


class Kernels:
    """The kernels on contiguous tensors: fp32 for residuals, norms and angles, otherwise fp16."""

    def __init__(self, gpu: Gpu) -> None:
        self._kernels = {name: gpu.kernel(name) for name in ("add_norm", "attend_cache", "swiglu")}

    def add_norm(
        self, x: Tensor, change: Tensor | None, norm: nn.Module, *, post_norm: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The next residual, and the norm of `x + change`."""
        assert isinstance(norm, nn.LayerNorm | nn.RMSNorm) and norm.eps is not None
        residual, normed = torch.empty_like(x), torch.empty_like(x, dtype=torch.float16)
        packs, bias = x.shape[-1] // PACK, norm.bias if isinstance(norm, nn.LayerNorm) else None
        grid = x.shape[:-1].numel(), packs + -packs % WARP
        self._launch(
            "add_norm", *grid, x, change, norm.weight, bias, norm.eps, packs, post_norm, residual, normed
        )
        return residual, normed

    def attend(
        self,
        projected: Tensor,
        keys: Tensor,
        values: Tensor,
        start: Tensor | None = None,
        turns: Tensor | None = None,
    ) -> Tensor:
        """[batch, tokens, heads * width]. With `start`, `projected` has keys and values for the cache too."""
        (rows, tokens, size), (_, kv_heads, length, width) = projected.shape, keys.shape
        heads = size // width - (0 if start is None else 2 * kv_heads)
        mixed, blocks = projected.new_empty(rows, tokens, heads * width), rows * tokens * heads
        grid = blocks, MANY_THREADS if blocks <= FEW_HEADS else FEW_THREADS
        sizes = tokens, heads, kv_heads, length, width // PACK
        self._launch("attend_cache", *grid, projected, turns, start, keys, values, *sizes, mixed)
        return mixed

    def swiglu(self, both: Tensor) -> Tensor:
        gated = both.new_empty(*both.shape[:-1], both.shape[-1] // 2)
        rows, packs = gated.shape[:-1].numel(), gated.shape[-1] // PACK
        self._launch("swiglu", -(rows * packs // -GATE_THREADS), GATE_THREADS, both, rows, packs, gated)
        return gated

    def _launch(self, name: str, *arguments: Tensor | float | None) -> None:
        assert all(each.is_contiguous() for each in arguments if isinstance(each, Tensor))
        self._kernels[name](
            *(each.data_ptr() if isinstance(each, Tensor) else each or 0 for each in arguments)
        )


class FusedStack(nn.Module):
    def __init__(self, blocks: Stack, kernels: Kernels) -> None:
        super().__init__()
        self.blocks, self._kernels = blocks, kernels

    def forward(self, x: Tensor, context: Context) -> Tensor:
        if self.blocks[0].post_norm:
            normed = x
            for norm, layer in self._layers(context):
                x, normed = self._kernels.add_norm(x, layer(normed), norm, post_norm=True)
            return x
        change = None  # each layer's result is added by the next one's norm
        for norm, layer in self._layers(context):
            x, normed = self._kernels.add_norm(x, change, norm)
            change = layer(normed)
        return x if change is None else x + change

    def _layers(self, context: Context) -> Iterator[tuple[nn.Module, Callable[[Tensor], Tensor]]]:
        turns = torch.cat(context.rotation, -1) if context.rotation else None
        memory = [part.half() for part in context.memory or ()]
        for index, block in enumerate(cast(Iterable[Block], self.blocks)):
            if context.start is not None:
                keys, values = context.cache[2 * index : 2 * index + 2]
                yield block.norm1, partial(self._attend, block.attention, keys, values, context.start, turns)
            else:
                yield block.norm1, partial(block.attention, context=context)
            if block.cross and memory:
                yield block.cross.norm, partial(self._cross, block.cross, *memory)
            yield block.norm2, partial(self._mlp, block.mlp)

    def _attend(
        self,
        layer: SelfAttention,
        keys: Tensor,
        values: Tensor,
        start: Tensor,
        turns: Tensor | None,
        x: Tensor,
    ) -> Tensor:
        return layer.out(self._kernels.attend(layer.qkv(x), keys, values, start, turns))

    def _cross(self, layer: CrossAttention, keys: Tensor, values: Tensor, x: Tensor) -> Tensor:
        return layer.out(self._kernels.attend(layer.query(x), keys, values))

    def _mlp(self, layer: Mlp, x: Tensor) -> Tensor:
        if layer.gated and layer.activation is functional.silu:
            return layer.down(self._kernels.swiglu(layer.up(x)))
        return layer(x)


def fuse(root: nn.Module, kernels: Kernels) -> None:
    """For a model in fp16. Blocks of sizes that the kernels do not take stay as they are."""

    def fits(module: nn.Module) -> bool:
        if isinstance(module, Mlp):
            width, hidden = module.down.weight.shape
            return width <= MAX_WIDTH and width % PACK == hidden % PACK == 0
        return not isinstance(module, SelfAttention | CrossAttention) or module.head_width in HEAD_WIDTHS

    def fused(_: str, module: nn.Module) -> FusedStack | None:
        return (
            FusedStack(module, kernels)
            if isinstance(module, Stack) and all(map(fits, module.modules()))
            else None
        )

    replace_modules(root, fused)
