"""Two baselines that only look up training questions."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from kcvqg_train.data import Row
from kcvqg_train.metrics import plain


def question_type(row: Row) -> str:
    return "".join(letter for letter in row.question.split()[0].lower() if letter.isalpha() or letter == "'")


def matching(training: Sequence[Row], rows: Sequence[Row]) -> list[list[Row]]:
    """For each row, those with its topic, type and answer; failing that, topic and type; then topic."""

    def keys(row: Row) -> list[tuple[str | None, ...]]:
        key = (row.topic, question_type(row), plain(row.answer or ""))
        return [key[:length] for length in (3, 2, 1, 0)]

    index = defaultdict(list)
    for row in training:
        for key in keys(row):
            index[key].append(row)
    return [next(index[key] for key in keys(row) if key in index) for row in rows]


def most_frequent(matches: Sequence[Row]) -> str:
    return Counter(plain(row.question) for row in matches).most_common(1)[0][0]


def nearest_photo(row: Row, matches: Sequence[Row], embeddings: Mapping[Path, np.ndarray]) -> str:
    return max(matches, key=lambda match: embeddings[match.image] @ embeddings[row.image]).question
