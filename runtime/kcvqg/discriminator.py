"""Choose: score each fact, and "no knowledge", against the photo and the topic."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kcvqg.bundle import Bundle
from kcvqg.engine import Engine, Tensor, batches
from kcvqg.memo import Memo
from kcvqg.prompts import NO_KNOWLEDGE
from kcvqg.records import Fact
from kcvqg.tokens import Tokenizer, last_positions, pad
from kcvqg.words import stems

CACHED_VECTORS = 4096
PAD_TO = 16
HINTS = 4
CANDIDATES = 6
REVIEWED_LEAD = 50.0  # added to the score of an operator's fact, which comes before all others

Ranking = list[tuple[Fact | None, float]]  # with each one's probability, best first


def hints(fact: str | None, objects: Sequence[str], answer: str | None) -> list[float]:
    """What BART's vector cannot know, since it sees the fact alone.

    Whether this is "no knowledge", whether there is an answer, the share of the answer's words in the
    fact, and the reciprocal rank of the best object that the fact names.
    """
    words = stems(fact or "")
    wanted = stems(answer or "")
    named = (1 / rank for rank, name in enumerate(objects, 1) if stems(name.split()[-1]) & words)
    return [fact is None, answer is not None, len(wanted & words) / max(len(wanted), 1), next(named, 0.0)]


class FactEncoder:
    """BART's last state for each fact."""

    def __init__(self, bundle: Bundle, engine: Engine) -> None:
        self._graph, self._rows = engine.bind("fact_encoder"), engine.rows("fact_encoder")
        self._tokenizer = Tokenizer(bundle.tokenizer("fact_encoder"), framed=True)

    def __call__(self, facts: Sequence[str]) -> list[Tensor]:
        # The padded length sets the order of floating-point sums, so it depends on the fact alone.
        groups: dict[int, list[tuple[str, list[int]]]] = defaultdict(list)
        for fact in facts:
            tokens = self._tokenizer.encode(fact)
            groups[len(tokens) + -len(tokens) % PAD_TO].append((fact, tokens))
        vectors: dict[str, Tensor] = {}
        for length, group in groups.items():
            for batch in batches(len(group), self._rows):
                texts, rows = zip(*group[batch], strict=True)
                found = self._graph(tokens=pad(rows, length), last=last_positions(rows))["vector"]
                vectors |= {fact: vector.copy() for fact, vector in zip(texts, found, strict=True)}
        return [vectors[fact] for fact in facts]


@dataclass(frozen=True)
class Ballot:
    """One request's candidates, at most CANDIDATES, and what they are scored against."""

    facts: Sequence[Fact | None]
    objects: Sequence[str]
    answer: str | None


class Discriminator:
    def __init__(self, bundle: Bundle, engine: Engine) -> None:
        self._engine, self._graph = engine, engine.bind("discriminator")
        self._vectors = Memo(FactEncoder(bundle, engine), CACHED_VECTORS)

    def __call__(self, ballots: Sequence[Ballot], summaries: Tensor) -> list[Ranking]:
        """Each request's candidates."""
        texts = ([fact.text if fact else None for fact in ballot.facts] for ballot in ballots)
        padded = [[*facts, *[None] * (CANDIDATES - len(facts))] for facts in texts]
        vectors = self._vectors([fact or NO_KNOWLEDGE for facts in padded for fact in facts])
        clues = [
            [hints(fact, ballot.objects, ballot.answer) for fact in facts]
            for ballot, facts in zip(ballots, padded, strict=True)
        ]
        found = self._graph(
            facts=[vectors[row] for row in batches(len(vectors), CANDIDATES)],
            hints=np.array(clues, np.float32),
            summary=summaries,
        )
        scores = self._engine.get(found["scores"])
        return [
            _ranked(ballot.facts, row[: len(ballot.facts)])
            for ballot, row in zip(ballots, scores, strict=True)
        ]


def _ranked(facts: Sequence[Fact | None], scores: np.ndarray) -> Ranking:
    scores = scores + REVIEWED_LEAD * np.array([bool(fact and fact.reviewed) for fact in facts])
    odds = np.exp(scores - scores.max())
    return sorted(zip(facts, (odds / odds.sum()).tolist(), strict=True), key=lambda pair: -pair[1])
