"""Choose: score each fact, and "no knowledge", against the photo and the topic."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from kcvqg.bundle import Bundle
from kcvqg.engine import Engine
from kcvqg.memo import Memo
from kcvqg.prompts import NO_KNOWLEDGE
from kcvqg.records import Candidate
from kcvqg.tokens import Tokenizer, last_positions, pad

CACHED_VECTORS = 4096
PAD_TO = 16
HINTS = 4
_FILLER = frozenset(("a", "an", "the", "to", "of", "in", "on", "it", "and", "for", "with", "by"))


def hints(fact: str | None, objects: Sequence[str], answer: str | None) -> list[float]:
    """What BART's vector cannot know, since it sees the fact alone.

    Whether this is "no knowledge", whether there is an answer, the share of the answer's words in the
    fact, and the reciprocal rank of the best object that the fact names.
    """
    words = _stems(fact or "")
    wanted = _stems(answer or "")
    named = (1 / rank for rank, name in enumerate(objects, 1) if _stems(name.split()[-1]) & words)
    return [fact is None, answer is not None, len(wanted & words) / max(len(wanted), 1), next(named, 0.0)]


def _stems(text: str) -> set[str]:
    words = set(re.findall(r"\w+", text.lower())) - _FILLER
    return {re.sub(r"(?<=..)(ie|y|s*e|s+)$", "", word.removesuffix("s")) for word in words}


class FactEncoder:
    """BART's last state for each fact."""

    def __init__(self, bundle: Bundle, engine: Engine) -> None:
        self._graph = engine.bind("fact_encoder")
        self._tokenizer = Tokenizer(bundle.tokenizer("fact_encoder"), framed=True)

    def __call__(self, facts: Sequence[str]) -> list[np.ndarray]:
        # The padded length sets the order of floating-point sums, so it depends on the fact alone.
        groups: dict[int, dict[str, list[int]]] = defaultdict(dict)
        for fact in facts:
            tokens = self._tokenizer.encode(fact)
            groups[len(tokens) + -len(tokens) % PAD_TO][fact] = tokens
        vectors: dict[str, np.ndarray] = {}
        for length, group in groups.items():
            rows = list(group.values())
            found = self._graph(tokens=pad(rows, length), last=last_positions(rows))["vector"]
            vectors |= {fact: vector.copy() for fact, vector in zip(group, found, strict=True)}
        return [vectors[fact] for fact in facts]


class Discriminator:
    def __init__(self, bundle: Bundle, engine: Engine) -> None:
        self._graph = engine.bind("discriminator")
        self._vectors = Memo(FactEncoder(bundle, engine), CACHED_VECTORS)

    def __call__(
        self, facts: Sequence[str | None], summary: np.ndarray, objects: Sequence[str], answer: str | None
    ) -> list[Candidate]:
        """One request's candidates, best first."""
        vectors = np.stack(self._vectors([fact or NO_KNOWLEDGE for fact in facts]))
        clues = np.array([hints(fact, objects, answer) for fact in facts], np.float32)
        scores = self._graph(facts=vectors[None], hints=clues[None], summary=summary[None])["scores"][0]
        odds = np.exp(scores - scores.max())
        candidates = [
            Candidate(fact, float(share)) for fact, share in zip(facts, odds / odds.sum(), strict=True)
        ]
        return sorted(candidates, key=lambda candidate: -candidate.score)
