"""Zero-shot object tags, from the photo's embedding and the names' text vectors."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from kcvqg.errors import KcvqgError

OBJECTS = 5
SHORTLIST = 48
EXPLAINED = 0.5  # how much of a chosen name's score is taken from the names that resemble it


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
        """Up to five names, best first.

        The plain top five are one object and four look-alikes. So each pick lowers the names that
        resemble it, and rules out those that share its noun.
        """
        # einsum, unlike BLAS, starts no threads to compete with the engine's.
        scores = np.einsum("nw,w->n", self._vectors, embedding)
        best = np.argsort(-scores, kind="stable")[:SHORTLIST]
        names = [self.names[index] for index in best]
        evidence = scores[best] - scores.mean()
        directions = self._vectors[best] - self._centre
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        chosen: list[str] = []
        while len(chosen) < OBJECTS and np.isfinite(evidence).any():
            pick = int(evidence.argmax())
            chosen.append(names[pick])
            likeness = np.einsum("nw,w->n", directions, directions[pick]).clip(0)
            evidence -= EXPLAINED * likeness * max(evidence[pick], 0)
            evidence[[_same_noun(name, names[pick]) for name in names]] = -np.inf
        return tuple(chosen)


def _same_noun(first: str, second: str) -> bool:
    return first.split()[-1].removesuffix("s") == second.split()[-1].removesuffix("s")
