"""The language-model loss, for the decoder and the LLM alike."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from kcvqg.tokens import Tokenizer, pad
from kcvqg_export.causal import MAX_POSITIONS, CausalModel
from kcvqg_export.layers import Context

# bf16 kernels are compiled for each new shape, so shapes are rounded up to keep them few.
PAD_TO = 4
TARGETS_PAD_TO = 32


@dataclass(frozen=True)
class Line:
    tokens: list[int]
    prompt: int  # how many of them are given

    @classmethod
    def of(cls, tokenizer: Tokenizer, prompt: str, target: str) -> "Line":
        given = tokenizer.encode(prompt)
        return cls((given + tokenizer.encode(target))[:MAX_POSITIONS], len(given))


def line_losses(
    model: CausalModel, lines: Sequence[Line], memory: tuple[Tensor, Tensor] | None = None
) -> Tensor:
    """Each line's cross-entropy, summed over its target tokens."""
    longest = max(len(line.tokens) for line in lines) - 1
    tokens = torch.from_numpy(pad([line.tokens for line in lines], longest + -longest % PAD_TO + 1))
    states = model.states(tokens[:, :-1], Context(memory=memory))
    targets = [
        (row, place) for row, line in enumerate(lines) for place in range(line.prompt, len(line.tokens))
    ]
    rows, places = torch.tensor(targets + targets[:1] * (-len(targets) % TARGETS_PAD_TO)).T
    logits = model.logits(states[rows, places - 1])
    losses = torch.nn.functional.cross_entropy(logits, tokens[rows, places], reduction="none")
    return torch.zeros(len(lines)).index_add(0, rows[: len(targets)], losses[: len(targets)])


def target_count(lines: Sequence[Line]) -> int:
    return sum(len(line.tokens) - line.prompt for line in lines)
