"""Two baselines that only look up training questions."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from kcvqg.bundle import Bundle
from kcvqg.images import normalize, read_picture
from kcvqg.ort_engine import OrtEngine
from kcvqg.words import find_phrase
from kcvqg_train.data import Row
from kcvqg_train.frozen import in_chunks
from kcvqg_train.metrics import plain
from kcvqg_train.work import Work, file_stamp


def question_type(row: Row) -> str:
    return "".join(letter for letter in row.question.split()[0].lower() if letter.isalpha() or letter == "'")


def type_and_answer(row: Row) -> tuple[str | None, str | None]:
    """As a request takes them: no question can both start with its answer and leave it out."""
    type = question_type(row)
    return None if row.answer and find_phrase(row.answer, type) else type, row.answer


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


def embed_photos(bundle: Bundle, photos: Sequence[Path], cache: Path) -> dict[Path, np.ndarray]:
    tower, form = OrtEngine(bundle).bind("vision"), bundle.manifest.image

    def embed(stamps: Sequence[tuple[str, str]]) -> list[list[float]]:
        pixels = (normalize([read_picture(path, form.size)], form) for path, _ in stamps)
        return [tower(pixels=each)["embedding"][0].tolist() for each in pixels]

    source = bundle.manifest.files["vision.onnx.data"].sha256
    vectors = in_chunks(Work(cache), source, "Embedding photos", list(map(file_stamp, photos)), embed)
    return dict(zip(photos, np.array(vectors, np.float32), strict=True))


def nearest_photo(row: Row, matches: Sequence[Row], embeddings: Mapping[Path, np.ndarray]) -> str:
    return max(matches, key=lambda match: embeddings[match.image] @ embeddings[row.image]).question
