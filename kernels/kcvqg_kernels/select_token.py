"""Choosing a sequence's next token. The CPU runs this; a GPU runs select_token.cu, which must agree."""

import numpy as np

NO_REPEAT = 3  # no run of this many tokens is written twice
MIN_TOKENS = 2
MAX_TOKENS = 32
MAX_BANNED = 64
SPACE = 1  # in a token's kind: it begins a word. The other bits are end marks.
LIVE, ENDED, CUT, BROKEN = range(4)
THREADS = 1024  # in the kernel's one block for each sequence

SEQUENCE = np.dtype(
    [
        ("position", np.int32),  # of its last token
        ("count", np.int32),  # tokens written
        ("limit", np.int32),
        ("ends", np.int32),  # the kinds of token that end it
        ("state", np.int32),
        ("bans", np.int32),  # how many of `banned` count
        ("written", np.int32, MAX_TOKENS),
        ("banned", np.int32, MAX_BANNED),  # tokens that it must not write
    ]
)


def select_token(scores: np.ndarray, kinds: np.ndarray, sequence: np.void) -> None:
    """Append the best allowed token to a live SEQUENCE. Overwrites `scores`."""
    position, count, limit, ends, state, bans = sequence.item()[:6]
    if state != LIVE:
        return
    earlier = sequence["written"][:count].tolist()
    for place in range(NO_REPEAT - 1, count):
        if earlier[place + 1 - NO_REPEAT : place] == earlier[1 - NO_REPEAT :]:
            scores[earlier[place]] = -np.inf
    scores[sequence["banned"][:bans]] = -np.inf
    if count < MIN_TOKENS:
        scores[kinds & ends != 0] = -np.inf
    if count == 0:  # or it would extend the prompt's last word
        scores[kinds & SPACE == 0] = -np.inf
    token = scores.argmax()
    if not np.isfinite(scores[token]):
        sequence["state"] = BROKEN
        return
    sequence["written"][count] = token
    sequence["position"], sequence["count"] = position + 1, count + 1
    sequence["state"] = ENDED if kinds[token] & ends else CUT if count + 1 == limit else LIVE
