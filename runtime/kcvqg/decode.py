"""The one decode loop: greedy, batched, for questions, captions and facts, on every engine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from kcvqg.engine import LanguageModel, Tensor, batches
from kcvqg.errors import KcvqgError
from kcvqg.tokens import Codec
from kcvqg_kernels.select_token import BROKEN, CUT, ENDED, LIVE, MAX_BANNED, MAX_TOKENS, SEQUENCE, SPACE

MARKS = {" ": SPACE, "\n": 2, "?": 4, ".": 8}  # the bits of a token's kind. A bundle stores them.


@dataclass(frozen=True)
class Draft:
    prompt: str
    begun: Sequence[int] = ()  # the completion's first tokens, fewer than its limit
    banned: Sequence[int] = ()  # the last MAX_BANNED count


@dataclass(frozen=True)
class Completion:
    text: str  # without its end mark
    finished: bool  # False if it ran out of tokens


def token_kinds(codec: Codec, vocabulary: int) -> np.ndarray:
    """uint8 [vocabulary]: the marks in each token. A special token counts as a line break."""
    # Alone, a word's first token loses its space in some tokenizers.
    pieces = (codec.decode([token, token]) or "\n" for token in range(vocabulary))
    return np.array([sum(bit for mark, bit in MARKS.items() if mark in piece) for piece in pieces], np.uint8)


def complete(
    model: LanguageModel,
    codec: Codec,
    drafts: Sequence[Draft],
    end: str,
    limit: int,
    memory: Mapping[str, Tensor] | None = None,
) -> list[Completion]:
    """Continue each draft by whole words up to `end`, a line break or a special token, in `limit` tokens.

    `memory` holds further inputs of the graph, with a row for each draft.
    """
    completions = []
    for batch in batches(len(drafts), model.rows):
        encoded = [[*codec.encode(draft.prompt), *draft.begun] for draft in drafts[batch]]
        sequences = np.zeros(len(encoded), SEQUENCE)
        for row, draft in enumerate(drafts[batch]):
            if draft.begun or draft.banned:
                sequence, banned = sequences[row], draft.banned[-MAX_BANNED:]
                sequence["count"], sequence["bans"] = len(draft.begun), len(banned)
                sequence["written"][: len(draft.begun)], sequence["banned"][: len(banned)] = (
                    draft.begun,
                    banned,
                )
        sequences["position"] = [len(tokens) - 1 for tokens in encoded]
        room = model.room - sequences["position"] + sequences["count"]
        sequences["limit"] = np.minimum(min(limit, MAX_TOKENS), room)
        sequences["ends"] = MARKS[end] | MARKS["\n"]
        sequences["state"] = np.where(sequences["limit"] > sequences["count"], LIVE, CUT)
        rows = {name: tensor[batch] for name, tensor in (memory or {}).items()}
        model.begin([tokens[: model.room] for tokens in encoded], sequences, rows)
        while LIVE in (sequences := model.sequences())["state"]:
            model.step()
        if BROKEN in sequences["state"]:
            raise KcvqgError("a language model gave scores that are not numbers: export the bundle again")
        for written, count, state in zip(
            sequences["written"], sequences["count"], sequences["state"], strict=True
        ):
            text = codec.decode(written[:count].tolist())
            completions.append(Completion(text.partition("\n")[0].partition(end)[0], bool(state == ENDED)))
    return completions
