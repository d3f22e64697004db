"""The one training loop: seeded by step, so a resumed run ends with the same weights."""

import ctypes
import platform
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from random import Random
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from kcvqg.engine import batches as slices
from kcvqg.progress import console, progress
from kcvqg_export.layers import Dense
from kcvqg_train.work import load, save

T = TypeVar("T")
CHECKPOINT_SECONDS = 60.0
WARMUP = 0.03
VALIDATIONS = 6
SORTED_BATCHES = 32
HAS_BF16 = torch.cpu._is_avx512_bf16_supported()


@contextmanager
def mixed_precision() -> Iterator[None]:
    """bf16 is four times as fast as fp32 on a CPU that has it, and far slower on one that has not."""
    # On texts this short, fused attention's backward pass takes several times as long as plain products.
    with torch.autocast("cpu", torch.bfloat16, enabled=HAS_BF16), sdpa_kernel(SDPBackend.MATH):
        yield


def keep_freed_memory() -> None:
    """glibc would return each large tensor to the system, and a quarter of a step would go to page faults."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(mmap_max, 0)
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)


def cast_frozen(module: nn.Module) -> None:
    """Store the frozen layers in the type that they run in, so that no step converts them."""
    for layer in module.modules():
        if HAS_BF16 and isinstance(layer, Dense) and not layer.weight.requires_grad:
            layer.bfloat16()


def batches_by_length(
    items: Sequence[T], size: int, length: Callable[[T], int], random: Random
) -> list[list[T]]:
    """Shuffled batches of similar lengths, which waste little on padding."""
    shuffled = random.sample(items, len(items))
    groups = (sorted(shuffled[part], key=length) for part in slices(len(items), size * SORTED_BATCHES))
    batches = [group[part] for group in groups for part in slices(len(group), size)]
    random.shuffle(batches)
    return batches


def fit(
    label: str,
    parameters: Sequence[Tensor],
    batches: Sequence[T],
    loss: Callable[[T], Tensor],
    *,
    rate: float,
    decay: float,
    seed: int,
    checkpoint: Path,
    validate: Callable[[], str] | None = None,
) -> None:
    """AdamW with a linear warm-up and decay. A finished checkpoint only restores the parameters."""
    keep_freed_memory()
    optimizer = torch.optim.AdamW(parameters, rate, betas=(0.9, 0.98), weight_decay=decay, fused=True)
    done = 0
    if checkpoint.exists():
        state = load(checkpoint)
        done = state["done"]
        optimizer.load_state_dict(state["optimizer"])
        for parameter, stored in zip(parameters, state["parameters"], strict=True):
            parameter.data.copy_(stored)
        console.print(f"{label}: resuming after step {done} of {len(batches)}")
    saved, recent = time.monotonic(), []
    for step in progress(range(done + 1, len(batches) + 1), label):
        torch.manual_seed(seed + step)
        share = step / (len(batches) + 1)
        optimizer.param_groups[0]["lr"] = rate * min(share / WARMUP, (1 - share) / (1 - WARMUP))
        with mixed_precision():
            value = loss(batches[step - 1])
        value.backward()
        nn.utils.clip_grad_norm_(parameters, 1.0, error_if_nonfinite=True)
        optimizer.step()
        optimizer.zero_grad()
        recent.append(value.item())
        if step == len(batches) or time.monotonic() - saved > CHECKPOINT_SECONDS:
            values = [parameter.data for parameter in parameters]
            save({"done": step, "parameters": values, "optimizer": optimizer.state_dict()}, checkpoint)
            saved = time.monotonic()
        if step * VALIDATIONS // len(batches) > (step - 1) * VALIDATIONS // len(batches):
            with torch.no_grad(), mixed_precision():
                held_out = f", {validate()}" if validate else ""
            console.print(f"{label}: step {step}, loss {sum(recent) / len(recent):.3f}{held_out}")
            recent = []
