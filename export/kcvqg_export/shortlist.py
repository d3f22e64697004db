"""The decoder as a CPU runs it: it checks guessed tokens, and scores only likely ones."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from kcvqg.guesses import GUESSES, UNSURE
from kcvqg.tokens import Codec
from kcvqg.words import content_words, stem
from kcvqg_export.causal import CausalModel
from kcvqg_export.int8 import Int8Dense
from kcvqg_export.layers import Context


def word_tables(codec: Codec, vocabulary: int, followers: Mapping[int, int]) -> dict[str, np.ndarray]:
    """The arrays of `kcvqg.guesses.Lexicon`. Without `followers`, every token is on the shortlist."""
    pieces = [codec.decode([token]) for token in range(vocabulary)]
    named = {piece: token for token, piece in enumerate(pieces)}
    families: dict[str, int] = {}
    # Single bytes can spell any word, and a special token ends a text.
    listed = (n for n, piece in enumerate(pieces) if not followers or n in followers or len(piece) <= 1)
    # Where a question ends is better guessed from its fact.
    habits = {token: following for token, following in followers.items() if following != named.get("?")}
    arrays = {
        "shortlist": list(listed),
        "family": [families.setdefault(stem(piece.strip()) or piece, len(families)) for piece in pieces],
        "copied": [
            named.get("?" if piece.strip() in ("_", "") else piece.lower(), token)
            for token, piece in enumerate(pieces)
        ],
        "filler": [not content_words(piece) for piece in pieces],
        "follower": [habits.get(token, UNSURE) for token in range(vocabulary)],
    }
    return {name: np.array(array, np.int32) for name, array in arrays.items()}


class ShortlistDecoder(nn.Module):
    outputs = CausalModel.outputs

    def __init__(self, model: CausalModel, shortlist: np.ndarray) -> None:
        super().__init__()
        self.model, self.shortlist = model, torch.tensor(shortlist).long()
        self.split_head: SplitHead | None = None

    def split(self) -> None:
        """Once the model is in int8."""
        assert isinstance(self.model.head, Int8Dense)
        self.split_head = SplitHead(self.model.head, self.shortlist)

    def forward(
        self,
        tokens: Tensor,
        start: Tensor,
        last: Tensor,
        extra: Tensor,
        cache: list[Tensor],
        memory_keys: Tensor,
        memory_values: Tensor,
    ) -> tuple[Tensor, ...]:
        """Logits [batch, GUESSES + 1, shortlist + extra] after each token up to `last`, then the cache."""
        context = Context(memory=(memory_keys, memory_values), start=start, last=last, cache=cache)
        states = self.model.states(tokens, context)
        places = (last[:, None] + torch.arange(-GUESSES, 1)).clamp(min=0)
        x = self.model.norm(states.gather(1, places[..., None].expand(-1, -1, states.shape[2])))
        if self.split_head:
            return self.split_head(x, extra), *context.updated
        columns = torch.cat([self.shortlist.expand(len(extra), -1), extra], 1)
        return self.model.head(x).gather(2, columns[:, None].expand(-1, GUESSES + 1, -1)), *context.updated


class SplitHead(nn.Module):
    """Takes `head` apart into the shortlist's columns, and a table of which only the pages used are read."""

    def __init__(self, head: Int8Dense, shortlist: Tensor) -> None:
        super().__init__()
        assert head.bias is not None and head.smoothing is None
        self.weight = nn.Buffer(head.weight.T.contiguous())
        self.scale, self.bias = nn.Buffer(head.scale.clone()), nn.Buffer(head.bias.data.clone())
        for tensor in (head.weight, head.scale, head.bias):
            tensor.data = tensor[..., shortlist].contiguous()
        self.listed = head

    def forward(self, x: Tensor, extra: Tensor) -> Tensor:
        def rows(table: Tensor) -> Tensor:
            return nn.functional.embedding(extra, table)

        scale, bias = (rows(each[:, None]).mT for each in (self.scale, self.bias))
        return torch.cat([self.listed(x), x @ rows(self.weight).float().mT * scale + bias], 2)
