"""The one decode loop: greedy, batched, for questions, captions and facts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from kcvqg.tokens import Codec

NO_REPEAT = 3  # no run of this many tokens is written twice
MIN_TOKENS = 2
MAX_REFUSALS = 64  # the rules give way after this many tokens, so that a step's time is bounded


class LanguageModel(Protocol):
    room: int  # tokens that a sequence can hold

    def step(
        self, sequences: Sequence[int], tokens: Sequence[Sequence[int]], starts: Sequence[int]
    ) -> np.ndarray:
        """Write each sequence's tokens from its start, and give the next logits: [sequences, vocabulary].

        A sequence left out of a step is over.
        """


@dataclass(frozen=True)
class Completion:
    text: str  # without its end mark
    finished: bool  # False if it ran out of tokens


def complete(
    model: LanguageModel, codec: Codec, prompts: Sequence[str], end: str, limit: int
) -> list[Completion]:
    """Continue each prompt by whole words up to `end`, a line break or a special token, in `limit` tokens."""
    encoded = [codec.encode(prompt) for prompt in prompts]
    written: list[list[int]] = [[] for _ in prompts]
    finished = [False] * len(prompts)
    feed = {index: tokens for index, tokens in enumerate(encoded) if len(tokens) <= model.room}
    starts = dict.fromkeys(feed, 0)
    while feed:
        live = list(feed)
        logits = model.step(live, list(feed.values()), [starts[index] for index in live])
        for index, scores in zip(live, logits, strict=True):
            starts[index] += len(feed[index])
            token, finished[index] = _select(scores, written[index], codec, end)
            written[index].append(token)
            feed[index] = [token]
            if finished[index] or len(written[index]) == limit or starts[index] == model.room:
                del feed[index]
    texts = (codec.decode(tokens).partition("\n")[0].partition(end)[0] for tokens in written)
    return [Completion(text, done) for text, done in zip(texts, finished, strict=True)]


def _select(scores: np.ndarray, written: list[int], codec: Codec, end: str) -> tuple[int, bool]:
    """The best allowed token, and whether it ends the text."""
    tail = written[1 - NO_REPEAT :]
    for position in range(NO_REPEAT - 1, len(written)):
        if written[position + 1 - NO_REPEAT : position] == tail:
            scores[written[position]] = -np.inf
    for _ in range(MAX_REFUSALS):
        token = int(scores.argmax())
        # Alone, a word's first token loses its space in some tokenizers.
        piece = codec.decode([token, token])
        ends = not piece or end in piece or "\n" in piece
        too_short = ends and len(written) < MIN_TOKENS
        extends_prompt = not written and " " not in piece
        if not (too_short or extends_prompt):
            break
        scores[token] = -np.inf
    return token, ends
