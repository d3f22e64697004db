"""Asking test rows through the shipped pipeline, with single parts of it exchanged."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from bench.baselines import type_and_answer
from kcvqg import QuestionGenerator, Request
from kcvqg.bundle import Bundle
from kcvqg.engine import Graph, LanguageModel, Tensor
from kcvqg.ort_engine import OrtEngine
from kcvqg.progress import progress
from kcvqg_train.data import Row

TRAINED = ("memory", "focus", "discriminator", "decoder")
Pick = Literal["discriminator", "random fact", "no knowledge"]


class AblatedEngine(OrtEngine):
    """`pick` says how a fact is chosen. The TRAINED graphs come from `trained`, if that is set."""

    def __init__(self, bundle: Bundle) -> None:
        self.pick: Pick = "discriminator"
        self.trained: OrtEngine | None = None
        self._seen: dict[int, dict[str, Tensor]] = {}  # so that all variants share one vision pass
        self._random = np.random.default_rng(0)
        super().__init__(bundle)

    def language_model(self, graph: str, length: int, prefix: Sequence[int] = ()) -> LanguageModel:
        make = self.trained.language_model if self.trained and graph in TRAINED else super().language_model
        return make(graph, length, prefix)

    def bind(self, graph: str, state: Mapping[str, Any] | None = None) -> Graph:
        run = (self.trained.bind if self.trained and graph in TRAINED else super().bind)(graph, state)

        def see(**inputs: Tensor) -> dict[str, Tensor]:
            key = hash(np.asarray(inputs["pixels"]).tobytes())
            if key not in self._seen:
                self._seen[key] = run(**inputs)
            return self._seen[key]

        def choose(**inputs: Tensor) -> dict[str, Tensor]:
            if self.pick == "discriminator":
                return run(**inputs)
            none = inputs["hints"][..., 0]
            return {"scores": none if self.pick == "no knowledge" else self._random.random(none.shape) - none}

        return {"vision": see, "discriminator": choose}.get(graph, run)


def ask_rows(
    label: str, generator: QuestionGenerator, rows: Sequence[Row], shown: Mapping[Path, Path] | None = None
) -> list[str]:
    """Given topic, type and answer. `shown` maps a row's photo to the one that the generator gets."""
    requests = (
        Request(shown[row.image] if shown else row.image, row.plain_topic, *type_and_answer(row))
        for row in progress(rows, label)
    )
    return [question.text for question in generator.ask_many(requests)]
