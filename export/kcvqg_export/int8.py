"""int8 layers for ONNX Runtime on a CPU.

An activation's scale is fixed or comes from its own row, and the integer sums are exact, so a result never
depends on the rest of its batch.
"""

import torch
from torch import Tensor, nn

from kcvqg_export.layers import Dense, Table
from kcvqg_export.ops import node

SMALLEST_PEAK = 1e-12
MIDDLE = 128  # the byte that stands for zero
# A GELU's result is never below -0.17, so its zero can lie lower, which nearly doubles its precision.
GELU_ZERO, GELU_LOWEST = 32, 0.17


def int8_rows(weight: Tensor) -> tuple[Tensor, Tensor]:
    scale = weight.abs().amax(-1, keepdim=True).clamp(min=SMALLEST_PEAK) / 127
    return (weight / scale).round().to(torch.int8), scale


def to_bytes(x: Tensor, step: Tensor, zero: int) -> Tensor:
    """`step` is a scalar, or has one value for each row."""
    if not torch.onnx.is_in_onnx_export():  # a row of zeros gives NaN, and is then multiplied by zero
        return ((x / step).nan_to_num().round() + zero).clamp(0, 255)
    rows = {"axis": x.ndim - 1, "block_size": x.shape[-1]} if step.ndim else {}
    zeros = torch.full(step.shape, zero, dtype=torch.uint8)
    return node("QuantizeLinear", [x, step, zeros], x.shape, torch.uint8, **rows)


def product(rows: Tensor, zero: int, weight: Tensor, scale: Tensor, bias: Tensor | None = None) -> Tensor:
    """Bytes [..., in] times int8 [in, out], times `scale` [out], plus `bias`."""
    if not torch.onnx.is_in_onnx_export():
        return (rows - zero) @ weight.float() * scale + (0 if bias is None else bias)
    inputs = [rows, weight, torch.tensor(1.0), scale, torch.tensor(zero, dtype=torch.uint8), None, bias]
    return node("com.microsoft::MatMulIntegerToFloat", inputs, (*rows.shape[:-1], weight.shape[1]))


class Int8Dense(nn.Module):
    def __init__(
        self, dense: Dense, smoothing: Tensor | None = None, *, fixed: bool = False, after_gelu: bool = False
    ) -> None:
        """With `fixed`, the input is counted in steps of one: that saves five passes over the rows."""
        super().__init__()
        weight, scale = int8_rows(dense.weight.data)
        self.weight, self.scale = nn.Buffer(weight.T.contiguous()), nn.Buffer(scale[:, 0].contiguous())
        self.bias, self.fixed, self.after_gelu = dense.bias, fixed, after_gelu
        self.smoothing = None if smoothing is None else nn.Buffer(smoothing)

    def forward(self, x: Tensor) -> Tensor:
        if self.smoothing is not None:
            x = x * self.smoothing
        if self.fixed:
            return product(to_bytes(x, torch.tensor(1.0), MIDDLE), MIDDLE, self.weight, self.scale, self.bias)
        if self.after_gelu:
            zero = GELU_ZERO
            step = (x.amax(-1, keepdim=True) / (255 - zero)).clamp(min=GELU_LOWEST / zero)
        else:
            zero, step = MIDDLE, x.abs().amax(-1, keepdim=True) / 127
        y = product(to_bytes(x, step, zero), zero, self.weight, self.scale) * step
        return y if self.bias is None else y + self.bias


class Int8Table(nn.Module):
    def __init__(self, table: Table) -> None:
        super().__init__()
        self.weight, self.scale = map(nn.Buffer, int8_rows(table.weight.data))

    def forward(self, tokens: Tensor) -> Tensor:
        embed = nn.functional.embedding
        return embed(tokens, self.weight).float() * embed(tokens, self.scale)
