"""Zero-shot object tags, from the photo's embedding and the names' text vectors."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from kcvqg.errors import KcvqgError

OBJECTS = 5
ALIKE = 0.6  # the cosine of two names' vectors, less the mean of all, above which only one is kept


class Tagger:
    def __init__(self, names: Sequence[str], vectors: np.ndarray) -> None:
        self.names = list(names)
        self._vectors = vectors.astype(np.float32)  # [names, width]
        self._centre = self._vectors.mean(0)

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            with safe_open(path, "numpy") as file:
                return cls(file.metadata()["names"].split("\n"), file.get_tensor("vectors"))
        except (OSError, SafetensorError) as error:
            raise KcvqgError(f"cannot load {path} ({error}): export the bundle again") from error

    def save(self, path: Path) -> None:
        save_file({"vectors": self._vectors.astype(np.float16)}, path, {"names": "\n".join(self.names)})

    def __call__(self, embedding: np.ndarray) -> tuple[str, ...]:
        """Up to five names, best first, without look-alikes: no mammoth beside an elephant."""
        # einsum, unlike BLAS, starts no threads to compete with the engine's.
        scores = np.einsum("nw,w->n", self._vectors, embedding)
        chosen: dict[str, np.ndarray] = {}
        for index in np.argsort(-scores, kind="stable"):
            name, direction = self.names[index], self._vectors[index] - self._centre
            direction /= max(np.linalg.norm(direction), 1e-9)
            if not any(_same_noun(name, other) or direction @ way > ALIKE for other, way in chosen.items()):
                chosen[name] = direction
            if len(chosen) == OBJECTS:
                break
        return tuple(chosen)


def _same_noun(first: str, second: str) -> bool:
    return first.split()[-1].removesuffix("s") == second.split()[-1].removesuffix("s")
