"""The paper's Table 1 protocol: train without a topic, then test on it. Each run has the same budget."""

from collections.abc import Sequence
from random import Random
from typing import get_args

from bench.ablation import TRAINED, AblatedEngine, Pick, ask_rows
from kcvqg import QuestionGenerator
from kcvqg.bundle import WEIGHTS, Bundle
from kcvqg.ort_engine import OrtEngine
from kcvqg.prompts import PARSE_TASK, TRIPLET_TASK
from kcvqg_export.model import Kcvqg, read_header
from kcvqg_train.course import Mix
from kcvqg_train.data import Row
from kcvqg_train.frozen import partial_bundle
from kcvqg_train.run import Data, Run
from kcvqg_train.work import Work

TOPICS = ("activity recognition", "attribute", "color", "counting", "object recognition")
SAMPLES = 8_000
NO_VECTOR = "no topic vector"
MIX = Mix(general=0.8, text_only=0.2, triplets=0, parses=0, captions=0, examples=0.4)
DISCRIMINATOR_SHARE = 0.08


class LeftOut:
    """All trained parts start anew but the LLM, which is the bundle's and has learned from no row."""

    def __init__(self, bundle: Bundle, data: Data, work: Work, samples: int) -> None:
        self._bundle, self._engine, self._samples = bundle, AblatedEngine(bundle), samples
        self._run = Run(data, read_header(bundle.path / WEIGHTS).recipe, work, seed=0)
        self._run.student.fit_patch_statistics()
        self._course, self._origin = self._run.course, self._run.origin
        self._initial = {name: tensor.clone() for name, tensor in self._run.model.trained().items()}

    def ask(self, topic: str, rows: Sequence[Row], *, without_vector: bool) -> dict[str, list[str]]:
        """By variant: each way to pick a fact and, from a second run, NO_VECTOR."""
        asked = self._cached(topic, rows, get_args(Pick), vector=True)
        if without_vector:
            asked[NO_VECTOR] = self._cached(topic, rows, ["discriminator"], vector=False)["discriminator"]
        return asked

    def _cached(
        self, topic: str, rows: Sequence[Row], picks: Sequence[Pick], *, vector: bool
    ) -> dict[str, list[str]]:
        run = self._run
        run.course, run.origin = self._course.without(topic), (self._origin, vector)
        lessons = run.course.one_pass(MIX, run.data.examples, Random(0))
        lessons = [each for each in lessons if each.topic not in (TRIPLET_TASK, PARSE_TASK)]
        lessons = Random(0).sample(lessons, min(self._samples, len(lessons)))
        key = (run.origin, lessons, self._bundle.manifest.files)

        def train() -> Kcvqg:
            for name, tensor in run.model.trained().items():
                tensor.data.copy_(self._initial[name])
            run.model.requires_grad_(False)
            run.teach_attention(lessons, use_topic=vector)
            run.teach(f"Training without {topic}", [lessons], 1e-3)
            run.teach_discriminator(run.data.examples, self._bundle, fresh=True, share=DISCRIMINATOR_SHARE)
            return run.fresh_copy()

        def ask() -> dict[str, list[str]]:
            self._engine.trained = OrtEngine(partial_bundle(run.work.path("left-out", key), train, TRAINED))
            generator, asked = QuestionGenerator(self._bundle, self._engine), {}
            for self._engine.pick in picks:
                asked[str(self._engine.pick)] = ask_rows(f"{topic}, {self._engine.pick}", generator, rows)
            return asked

        return run.work.cached(ask, "left-out-questions", key, rows, picks)
