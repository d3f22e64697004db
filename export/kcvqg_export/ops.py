"""Operations that PyTorch and ONNX spell differently.

The ONNX side uses only opset 24 forms that both ONNX Runtime and TensorRT take: `TensorScatter` for the KV
cache, and `Attention` with a boolean mask and no past.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

OPSET = 24


def node(
    name: str,
    inputs: Sequence[Tensor | None],
    shape: Sequence[int],
    dtype: torch.dtype = torch.float32,
    **attributes: int,
) -> Tensor:
    version = 1 if "::" in name else OPSET
    return torch.onnx.ops.symbolic(name, inputs, dict(attributes), dtype=dtype, shape=shape, version=version)


def attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None) -> Tensor:
    """All [batch, heads, tokens, width]. Keys and values may have fewer heads. `mask` is True to attend."""
    if torch.onnx.is_in_onnx_export():
        return node(
            "Attention", [query, key, value] + ([] if mask is None else [mask]), query.shape, query.dtype
        )
    if query.shape[2] == 1:  # fused kernels take no mask with fewer heads, so a group's heads pose as tokens
        grouped = query.reshape(len(query), key.shape[1], -1, query.shape[3])
        return functional.scaled_dot_product_attention(grouped, key, value, mask).reshape(query.shape)
    return functional.scaled_dot_product_attention(query, key, value, mask, enable_gqa=True)


def attend_shared(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """For keys and values that several layers read. TensorRT-RTX 1.7 crashes on that as fp16 `Attention`."""
    if torch.onnx.is_in_onnx_export() and query.dtype == torch.float16:
        return (query * query.shape[3] ** -0.5 @ key.mT).softmax(-1) @ value
    return attend(query, key, value)


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Rotary positions. x: [batch, heads, tokens, width]; cos, sin: [batch, tokens, width / 2]."""
    if torch.onnx.is_in_onnx_export():
        return node("RotaryEmbedding", [x, cos, sin], x.shape, x.dtype)
    first, second = x.chunk(2, -1)
    cos, sin = cos[:, None], sin[:, None]
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def write_cache(cache: Tensor, new: Tensor, start: Tensor) -> Tensor:
    """Write new [batch, heads, tokens, width] into the cache from each row's `start`, in place."""
    if torch.onnx.is_in_onnx_export():
        return node("TensorScatter", [cache, new, start], cache.shape, cache.dtype)
    positions = start[:, None] + torch.arange(new.shape[2], device=start.device)
    return cache.scatter_(2, positions[:, None, :, None].expand_as(new), new)
