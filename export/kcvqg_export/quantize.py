"""int8 with a scale for each row of activations, and fp16.

A row's scale comes from that row alone and the integer sums are exact, so a result never depends on the
rest of its batch. Outlier channels are first evened out against the weights, as in SmoothQuant.
"""

from collections import defaultdict
from collections.abc import Callable

import torch
from torch import Tensor, nn

from kcvqg_export.causal import CausalModel
from kcvqg_export.encoders import VisionTower
from kcvqg_export.layers import Block, CrossAttention, Dense, Mlp, SelfAttention, Table, replace_modules
from kcvqg_export.ops import int8_matmul

SMOOTHING = 0.5  # 0 leaves the activations' outliers where they are; 1 moves them all into the weights
SMALLEST_PEAK = 1e-12


def _int8_rows(weight: Tensor) -> tuple[Tensor, Tensor]:
    scale = weight.abs().amax(-1, keepdim=True).clamp(min=SMALLEST_PEAK) / 127
    return (weight / scale).round().to(torch.int8), scale


class Int8Dense(nn.Module):
    def __init__(self, dense: Dense, smoothing: Tensor | None) -> None:
        super().__init__()
        weight, scale = _int8_rows(dense.weight.data)
        self.weight, self.scale = nn.Buffer(weight.T.contiguous()), nn.Buffer(scale[:, 0].contiguous())
        self.bias = dense.bias
        self.smoothing = None if smoothing is None else nn.Buffer(smoothing)

    def forward(self, x: Tensor) -> Tensor:
        y = int8_matmul(x if self.smoothing is None else x * self.smoothing, self.weight, self.scale)
        return y if self.bias is None else y + self.bias


class Int8Table(nn.Module):
    def __init__(self, table: Table) -> None:
        super().__init__()
        self.weight, self.scale = map(nn.Buffer, _int8_rows(table.weight.data))

    def forward(self, tokens: Tensor) -> Tensor:
        return nn.functional.embedding(tokens, self.weight).float() * nn.functional.embedding(
            tokens, self.scale
        )


def to_fp16(root: nn.Module) -> None:
    for module in root.modules():
        if isinstance(module, Dense | Table):
            module.half()


@torch.no_grad()
def to_int8(root: nn.Module, calibrate: Callable[[], object]) -> None:
    """Quantize the Dense layers and Tables in place. `calibrate` runs `root` on typical inputs."""
    # Rounding in the tower's first layers grows through all the rest, so two of them stay in fp32.
    exact = (root.embed, root.get_submodule("blocks.0.mlp.down")) if isinstance(root, VisionTower) else ()
    seen: dict[nn.Module, list[Tensor]] = defaultdict(list)
    hooks = [
        module.register_forward_pre_hook(lambda dense, inputs: seen[dense].append(inputs[0].flatten(0, -2)))
        for module in root.modules()
        if isinstance(module, Dense) and module not in exact
    ]
    calibrate()
    for hook in hooks:
        hook.remove()

    feeders = _feeders(root)
    unsmoothed = {
        module.out for module in root.modules() if isinstance(module, SelfAttention | CrossAttention)
    }
    factors: dict[nn.Module, Tensor] = {}
    # Last layer first: folding into a gated MLP's `up` changes that layer's weights.
    for dense in reversed([module for module in seen if isinstance(module, Dense)]):
        if dense in unsmoothed:  # attention's averages have no outliers that repay another pass
            continue
        rows, feeder = torch.cat(seen[dense]), feeders.get(dense)
        if isinstance(feeder, nn.LayerNorm):
            rows = rows - _centre(feeder, dense, rows)
        factor = _smoothing(rows, dense.weight)
        dense.weight.data = dense.weight / factor
        if feeder is None:
            factors[dense] = factor
        else:
            _scale_outputs(feeder, factor)

    def quantized(_: str, module: nn.Module) -> nn.Module | None:
        if isinstance(module, Dense) and module not in exact:
            return Int8Dense(module, factors.get(module))
        return Int8Table(module) if isinstance(module, Table) else None

    replace_modules(root, quantized)


def _feeders(root: nn.Module) -> dict[nn.Module, nn.Module]:
    """For a Dense, the module before it that can take its smoothing at no cost, having no other reader."""
    feeders: dict[nn.Module, nn.Module] = {}
    for module in root.modules():
        if isinstance(module, Block) and not module.post_norm:
            feeders |= {module.attention.qkv: module.norm1, module.mlp.up: module.norm2}
        elif isinstance(module, CrossAttention):
            feeders[module.query] = module.norm
        elif isinstance(module, CausalModel):
            feeders[module.head] = module.norm
        elif isinstance(module, Mlp) and module.gated:
            feeders[module.down] = module.up
    return feeders


def _centre(norm: nn.LayerNorm, dense: Dense, rows: Tensor) -> Tensor:
    """Move each channel's constant part into the layer's bias, where it costs no precision."""
    centre = rows.median(0).values
    norm.bias.data = norm.bias - centre
    dense.bias = nn.Parameter(
        dense.weight @ centre + (0 if dense.bias is None else dense.bias), requires_grad=False
    )
    return centre


def _smoothing(rows: Tensor, weight: Tensor) -> Tensor:
    """The factor for each input channel."""

    def prominence(matrix: Tensor) -> Tensor:
        # Each row has its own scale, so what counts is a channel's size relative to its row.
        size = nn.functional.normalize(matrix, dim=1).pow(4).mean(0).pow(0.25)
        return (size / size.median().clamp(min=SMALLEST_PEAK)).clamp(min=0.25)

    return prominence(weight) ** (1 - SMOOTHING) / prominence(rows) ** SMOOTHING


def _scale_outputs(module: nn.Module, factor: Tensor) -> None:
    """Scale a module's last `len(factor)` outputs: all of a norm's, or the values half of a gated layer's."""
    for parameter in module.parameters():
        parameter.data = parameter.data.clone()
        parameter.data[-len(factor) :] *= factor.view(-1, *[1] * (parameter.ndim - 1))
