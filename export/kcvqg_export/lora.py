"""Low-rank adapters on frozen layers."""

import torch
from torch import Tensor, nn

from kcvqg_export.layers import Dense, replace_modules


class Adapted(nn.Module):
    def __init__(self, base: Dense, rank: int) -> None:
        super().__init__()
        outputs, inputs = base.weight.shape
        self.base = base
        self.lora_down = nn.Parameter(torch.randn(rank, inputs) / inputs**0.5)
        self.lora_up = nn.Parameter(torch.zeros(outputs, rank))

    def forward(self, x: Tensor) -> Tensor:
        y = self.base(x := x.to(self.base.weight.dtype))
        return y.flatten(0, -2).addmm((x @ self.lora_down.T).flatten(0, -2), self.lora_up.T).view_as(y)


def add_adapters(root: nn.Module, rank: int, layers: tuple[str, ...]) -> None:
    """Adapt each Dense whose name ends with one of `layers`."""
    replace_modules(
        root,
        lambda name, module: (
            Adapted(module, rank) if isinstance(module, Dense) and name.endswith(layers) else None
        ),
    )


def merge_adapters(root: nn.Module) -> None:
    def merged(_: str, module: nn.Module) -> Dense | None:
        if not isinstance(module, Adapted):
            return None
        module.base.weight.data += module.lora_up.data @ module.lora_down.data
        return module.base

    replace_modules(root, merged)
