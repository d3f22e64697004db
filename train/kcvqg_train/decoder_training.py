"""Training the decoder together with its memory."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from random import Random

import torch
from torch import Tensor

from kcvqg.tokens import Tokenizer
from kcvqg_export.model import Kcvqg
from kcvqg_train.frozen import Photos
from kcvqg_train.language import Line, line_losses, target_count
from kcvqg_train.lessons import Lesson
from kcvqg_train.loop import batches_by_length, cast_frozen, fit
from kcvqg_train.work import Work

BATCH = 32
STATISTICS_PHOTOS = 256


class Student:
    """The trained path from a lesson's cached features to its loss."""

    def __init__(self, model: Kcvqg, photos: Photos, phrases: Mapping[str, Tensor]) -> None:
        self.model, self._photos, self._phrases = model, photos, phrases
        self._tokenizer = Tokenizer(model.tokenizers["decoder"])

    def fit_patch_statistics(self) -> None:
        self.model.memory.standardize.fit(torch.stack(self._photos.patches[:STATISTICS_PHOTOS]))

    def fit_topic_statistics(self, lessons: Sequence[Lesson]) -> None:
        topics = sorted({lesson.topic for lesson in lessons})
        self.model.focus.standardize.fit(torch.stack([self._phrases[topic] for topic in topics]))

    def line(self, lesson: Lesson) -> Line:
        return Line.of(self._tokenizer, lesson.prompt, f" {lesson.target}")

    def features(self, lessons: Sequence[Lesson]) -> tuple[Tensor, Tensor]:
        """The patches and the topics' vectors."""
        patches = torch.stack([self._photos.patches[lesson.photo].float() for lesson in lessons])
        return patches, torch.stack([self._phrases[lesson.topic] for lesson in lessons])

    def look(self, lessons: Sequence[Lesson]) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """The summary [r, e] and the decoder's memory."""
        patches, topics = self.features(lessons)
        _, summary, keys, values = self.model.focus(patches, topics, *self.model.memory(patches))
        return summary, (keys, values)

    def loss(self, lessons: Sequence[Lesson]) -> Tensor:
        lines = list(map(self.line, lessons))
        return line_losses(self.model.decoder, lines, self.look(lessons)[1]).sum() / target_count(lines)

    def batches(self, lessons: Sequence[Lesson], random: Random) -> list[list[Lesson]]:
        return batches_by_length(lessons, BATCH, lambda lesson: len(self.line(lesson).tokens), random)


def train_decoder(
    label: str,
    student: Student,
    epochs: Sequence[Sequence[Lesson]],
    held_out: Mapping[str, Sequence[Lesson]],
    work: Work,
    *,
    rate: float,
    seed: int,
    inputs: object,
) -> Path:
    """`inputs` names all else that the result depends on. Gives the checkpoint."""
    random = Random(seed)
    batches = [batch for lessons in epochs for batch in student.batches(lessons, random)]
    checks = {name: student.batches(lessons, Random(0)) for name, lessons in held_out.items() if lessons}

    def validate() -> str:
        losses = {name: sum(map(student.loss, check)) / len(check) for name, check in checks.items()}
        return ", ".join(f"{name} {loss:.3f}" for name, loss in losses.items())

    parameters = [
        tensor.requires_grad_()
        for name, tensor in student.model.trained().items()
        if name.startswith(("decoder.", "memory.")) and isinstance(tensor, torch.nn.Parameter)
    ]
    cast_frozen(student.model.decoder)
    checkpoint = work.path("decoder", inputs, batches, rate, seed)
    fit(
        label,
        parameters,
        batches,
        student.loss,
        rate=rate,
        decay=0.1,
        seed=seed,
        checkpoint=checkpoint,
        validate=validate if checks else None,
    )
    return checkpoint
