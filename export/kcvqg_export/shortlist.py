"""The decoder as a CPU runs it: it checks guessed tokens, and scores only likely ones."""

from collections.abc import Mapping
from typing import cast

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
        self.model, self._shortlist = model, torch.tensor(shortlist).long()
        self._gain = cast(nn.LayerNorm, model.norm).weight.detach().clone()  # before any smoothing
        self.unlisted: UnlistedHead | None = None

    def shorten(self) -> None:
        """Cut the output layer down to the shortlist, once the model is in int8."""
        head, norm = self.model.head, self.model.norm
        assert isinstance(head, Int8Dense) and isinstance(norm, nn.LayerNorm) and head.bias is not None
        self.unlisted = UnlistedHead(self._gain / norm.weight.data, head.bias.data.clone())
        for tensor in (head.weight, head.scale, head.bias):
            tensor.data = tensor[..., self._shortlist].contiguous()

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
        if self.unlisted:
            others = self.unlisted(x, extra, self.model.embed(extra))
            return torch.cat([self.model.head(x), others], 2), *context.updated
        columns = torch.cat([self._shortlist.expand(len(extra), -1), extra], 1)
        return self.model.head(x).gather(2, columns[:, None].expand(-1, GUESSES + 1, -1)), *context.updated


class UnlistedHead(nn.Module):
    """Scores single tokens by their embeddings, which are also the rows of GPT-2's output layer."""

    def __init__(self, unsmoothing: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.unsmoothing, self.bias = nn.Buffer(unsmoothing), nn.Buffer(bias[:, None])

    def forward(self, x: Tensor, tokens: Tensor, embeddings: Tensor) -> Tensor:
        return x * self.unsmoothing @ embeddings.mT + nn.functional.embedding(tokens, self.bias).mT
