"""The tokens that the decoder learns to write, for its shortlist and for guessing its next ones."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import pairwise

from kcvqg.guesses import UNSURE
from kcvqg.prompts import QUESTION_LABEL
from kcvqg.tokens import Codec

OFTEN = 0.15  # the least share of a follower. Below it, a word of the prompt is the better guess
DOUBT = 2  # added to a token's count, so that one sighting is no habit


def find_followers(codec: Codec, targets: Iterable[str]) -> dict[int, int]:
    """For each token of the targets, the one that often comes next, or UNSURE."""
    seen: dict[int, Counter[int]] = defaultdict(Counter)
    for target in targets:
        for token, following in pairwise([*codec.encode(f"{QUESTION_LABEL} {target}"), UNSURE]):
            seen[token][following] += 1
    best = {token: counts.most_common(1)[0] for token, counts in seen.items()}
    return {
        token: following if count >= OFTEN * (seen[token].total() + DOUBT) else UNSURE
        for token, (following, count) in best.items()
    }
