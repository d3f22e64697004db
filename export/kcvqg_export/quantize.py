"""Converting to int8 or fp16. Outlier channels are evened out against the weights, as in SmoothQuant."""

from collections import defaultdict
from collections.abc import Callable

import torch
from torch import Tensor, nn

from kcvqg_export.causal import CausalModel
from kcvqg_export.encoders import VisionTower
from kcvqg_export.int8 import SMALLEST_PEAK, Int8Dense, Int8Table
from kcvqg_export.layers import Block, CrossAttention, Dense, Mlp, SelfAttention, Table, replace_modules

# For scales by row and for fixed ones: 0 leaves the activations' outliers, 1 moves them all into the weights.
SMOOTHING, FIXED_SMOOTHING = 0.5, 0.75
HEADROOM = 1.25  # of a fixed scale, over the largest value in calibration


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

    feeders, fixed = _feeders(root), _bounded(root)
    modules = list(root.modules())
    after_gelu = {module.down for module in modules if isinstance(module, Mlp) and not module.gated}
    # Attention's averages have no outliers that repay another pass.
    unsmoothed = {
        module.out for module in modules if isinstance(module, SelfAttention | CrossAttention)
    } - fixed
    factors: dict[nn.Module, Tensor] = {}
    # Last layer first: folding into a layer's outputs changes its weights.
    for dense in reversed([module for module in seen if isinstance(module, Dense)]):
        if dense in unsmoothed | after_gelu:
            continue
        rows, feeder = torch.cat(seen[dense]), feeders.get(dense)
        if isinstance(feeder, nn.LayerNorm):
            rows = rows - _centre(feeder, dense, rows)
        factor = (_fixed_smoothing if dense in fixed else _smoothing)(rows, dense.weight)
        dense.weight.data = dense.weight / factor
        if feeder is None:
            factors[dense] = factor
        else:
            _scale_outputs(feeder, factor)

    def quantized(_: str, module: nn.Module) -> nn.Module | None:
        if isinstance(module, Dense) and module not in exact:
            return Int8Dense(
                module, factors.get(module), fixed=module in fixed, after_gelu=module in after_gelu
            )
        return Int8Table(module) if isinstance(module, Table) else None

    replace_modules(root, quantized)


def _bounded(root: nn.Module) -> set[nn.Module]:
    """The layers that can have a fixed scale: they read a norm, or averages of values made from one."""
    bounded: set[nn.Module] = set()
    for module in root.modules():
        if isinstance(module, Block):
            attention = module.attention
            bounded |= {attention.qkv, module.mlp.up}
            if attention.heads == attention.kv_heads:  # or heads would have to share their smoothing
                bounded.add(attention.out)
        elif isinstance(module, CrossAttention):
            bounded.add(module.query)
    return bounded


def _feeders(root: nn.Module) -> dict[nn.Module, nn.Module]:
    """For a Dense, the module before it that can take its smoothing at no cost, having no other reader."""
    feeders: dict[nn.Module, nn.Module] = {}
    for module in root.modules():
        if isinstance(module, Block) and not module.post_norm:
            feeders |= {module.attention.qkv: module.norm1, module.mlp.up: module.norm2}
        elif isinstance(module, SelfAttention):
            feeders[module.out] = module.qkv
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


def _fixed_smoothing(rows: Tensor, weight: Tensor) -> Tensor:
    """The factor for each input channel that also brings the rows into the range of a byte."""
    peaks, sizes = (each.clamp(min=SMALLEST_PEAK) for each in (rows.abs().amax(0), weight.norm(dim=0)))
    factor = sizes ** (1 - FIXED_SMOOTHING) / peaks.clamp(min=peaks.median()) ** FIXED_SMOOTHING
    return factor * 127 / (HEADROOM * (peaks * factor).max())


def _scale_outputs(module: nn.Module, factor: Tensor) -> None:
    """Scale a module's last `len(factor)` outputs: all of a norm's, or a layer's values."""
    for parameter in module.parameters():
        parameter.data = parameter.data.clone()
        parameter.data[-len(factor) :] *= factor.view(-1, *[1] * (parameter.ndim - 1))
