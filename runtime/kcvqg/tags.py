"""Zero-shot object tags, from the photo's embedding and the names' text vectors."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from kcvqg.errors import KcvqgError
from kcvqg.words import stem

OBJECTS = 5
ALIKE = 0.6  # the cosine of two names' vectors, less the mean of all, above which only one is kept
SURE = 0.77  # a name's least score over the median name's, as a share of the best one's
# A name that people often use wins a near tie: a blurred phone is no parking meter.
PRIOR, ENOUGH_MENTIONS = 0.004, 100


def _prior(mentions: np.ndarray) -> np.ndarray:
    return (PRIOR * np.log1p(np.minimum(mentions, ENOUGH_MENTIONS) / 2)).astype(np.float32)


class Tagger:
    def __init__(
        self, names: Sequence[str], vectors: np.ndarray, mentions: Mapping[str, int] | None = None
    ) -> None:
        """`mentions` counts the training photos that people described with a name."""
        self.names = list(names)
        self._vectors = vectors.astype(np.float32)  # [names, width]
        self._centre = self._vectors.mean(0)
        self._mentions = np.array([(mentions or {}).get(name, 0) for name in names])
        self._priors = _prior(self._mentions)

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            with safe_open(path, "numpy") as file:
                names = file.metadata()["names"].split("\n")
                mentions = dict(zip(names, file.get_tensor("mentions"), strict=True))
                return cls(names, file.get_tensor("vectors"), mentions)
        except (OSError, SafetensorError) as error:
            raise KcvqgError(f"cannot load {path} ({error}): export the bundle again") from error

    def save(self, path: Path) -> None:
        arrays = {"vectors": self._vectors.astype(np.float16), "mentions": self._mentions}
        save_file(arrays, path, {"names": "\n".join(self.names)})

    def joined(self, names: Sequence[str], vectors: Sequence[np.ndarray], expected: Sequence[str]) -> Self:
        """With further names. Those `expected` near the camera count as common ones."""
        mentions = dict(zip(self.names, self._mentions, strict=True)) | dict.fromkeys(
            expected, ENOUGH_MENTIONS
        )
        return type(self)([*self.names, *names], np.vstack([self._vectors, *vectors]), mentions)

    def scores(self, embedding: np.ndarray) -> np.ndarray:
        # einsum, unlike BLAS, starts no threads to compete with the engine's.
        return np.einsum("nw,w->n", self._vectors, embedding) + self._priors

    def __call__(self, embedding: np.ndarray) -> tuple[str, ...]:
        """One to five names, best first, without doubtful ones or look-alikes: no mammoth by an elephant."""
        scores = self.scores(embedding)
        middle = np.partition(scores, (len(scores) - 1) // 2)[(len(scores) - 1) // 2]
        sure = np.flatnonzero(scores - middle >= SURE * (scores.max() - middle))
        chosen: dict[str, np.ndarray] = {}
        for index in sure[np.argsort(-scores[sure], kind="stable")]:
            name, direction = self.names[index], self._vectors[index] - self._centre
            direction /= max(np.linalg.norm(direction), 1e-9)
            if not any(_same_noun(name, other) or direction @ way > ALIKE for other, way in chosen.items()):
                chosen[name] = direction
            if len(chosen) == OBJECTS:
                break
        return tuple(chosen)


def _same_noun(first: str, second: str) -> bool:
    return stem(first.split()[-1]) == stem(second.split()[-1])
