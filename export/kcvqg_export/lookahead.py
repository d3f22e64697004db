"""The LLM as a CPU runs it: it checks several tokens in a pass, and a small network guesses them."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from kcvqg_export.causal import CausalModel
from kcvqg_export.heads import Standardize
from kcvqg_export.layers import Context, Dense, Mlp, Table


def unit_sized(x: Tensor) -> Tensor:
    """Without a weight, the export has one for each row, and its rounding then depends on their number."""
    return nn.functional.rms_norm(x, x.shape[-1:], x.new_ones(x.shape[-1]), eps=1e-6)


class CheckingLlm(nn.Module):
    outputs = ("logits", "states")

    def __init__(self, model: CausalModel) -> None:
        super().__init__()
        self.model = model

    def forward(
        self,
        tokens: Tensor,
        start: Tensor,
        last: Tensor,
        kept: Tensor,
        spread: Tensor,
        scored: Tensor,
        cache: list[Tensor],
    ) -> tuple[Tensor, ...]:
        """For each `scored` place in the flattened `tokens`, its logits and its state. Then the cache."""
        context = Context(start=start, last=last, cache=cache, sharing=(kept, spread))
        x = nn.functional.embedding(scored, self.model.states(tokens, context).flatten(0, 1))
        return self.model.logits(x), unit_sized(x), *context.updated


class Lookahead(nn.Module):
    """From a state and the token chosen from it, the LLM's next state and its logits for common `tokens`.

    The idea is EAGLE's (Li et al., 2024). In place of attention it has the state after the prompt.
    """

    outputs = ("logits", "following")

    def __init__(self, llm: CausalModel, tokens: Sequence[int]) -> None:
        super().__init__()
        self.tokens = list(tokens)
        vocabulary, width = llm.embed.weight.shape
        self.places = nn.Buffer(torch.full((vocabulary,), len(tokens)))  # rare tokens share a row of zeros
        self.places[self.tokens] = torch.arange(len(tokens))
        rows = llm.embed.weight.data[self.tokens]
        self.embed = Table(nn.functional.pad(unit_sized(rows - rows.mean(0)), (0, 0, 0, 1)))
        self.head = Dense(llm.head.weight.data[self.tokens] * llm.norm.get_parameter("weight").data)
        self.learned = _Step(width)

    def forward(self, states: Tensor, tokens: Tensor, first: Tensor) -> tuple[Tensor, Tensor]:
        following = self.learned(states, self.embed(self.places[tokens]), first)
        return self.head(following), following


class _Step(nn.Module):
    def __init__(self, width: int) -> None:
        def dense(inputs: int, outputs: int) -> Dense:
            return Dense.of(nn.Linear(inputs, outputs))

        super().__init__()
        narrow = 8 * width // 15
        self.standardize = Standardize(width)
        self.read, self.write = dense(3 * width, narrow), dense(narrow, width)
        self.mlp = Mlp(dense(narrow, 4 * narrow), dense(2 * narrow, narrow), "silu", gated=True)

    def forward(self, states: Tensor, embeddings: Tensor, first: Tensor) -> Tensor:
        x = self.read(torch.cat([self.standardize(states), embeddings, self.standardize(first)], -1))
        x = x + self.mlp(unit_sized(x))
        return self.write(x) * self.standardize.deviation + self.standardize.mean
