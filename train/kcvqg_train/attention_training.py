"""Training the topic attention: what it looks at must tell which words the question and its answer use.

Trained through the decoder, as in the paper, it settles on a few fixed patches in which the vision tower
keeps a summary of the whole photo, and shows nothing.
"""

import re
from collections import Counter
from collections.abc import Sequence
from random import Random

import torch
from torch import Tensor, nn

from kcvqg_train.decoder_training import BATCH, Student
from kcvqg_train.lessons import Lesson
from kcvqg_train.loop import batches_by_length, fit
from kcvqg_train.work import Work

WORDS = 2048
NARROWNESS = 0.015  # the penalty on each map's distance from a uniform one
FIXED_PLACES = 0.2  # likewise on a batch's mean map, which is far from uniform only if places are favoured


def train_attention(
    student: Student, lessons: Sequence[Lesson], work: Work, seed: int, inputs: object
) -> None:
    focus = student.model.focus
    counts = Counter(word for lesson in lessons for word in _words(lesson)).most_common(WORDS)
    index = {word: number for number, (word, _) in enumerate(counts)}
    guess = nn.Linear(2 * focus.from_patch.in_features, len(counts))
    guess.weight.data.zero_()
    guess.bias.data = torch.tensor([count for _, count in counts]).log()

    def loss(batch: list[Lesson]) -> Tensor:
        attention, summary = focus.attend(*student.features(batch))
        used = torch.zeros(len(batch), len(counts))
        for row, lesson in zip(used, batch, strict=True):
            row[[index[word] for word in _words(lesson) if word in index]] = 1
        surprise = -(guess(summary).float().log_softmax(-1) * used).sum() / used.sum().clamp(min=1)
        maps = attention.float()
        return surprise + NARROWNESS * _from_uniform(maps).mean() + FIXED_PLACES * _from_uniform(maps.mean(0))

    own = [tensor for name, tensor in focus.named_parameters() if not name.startswith("memory.")]
    parameters = [tensor.requires_grad_() for tensor in (*own, *guess.parameters())]
    batches = batches_by_length(lessons, BATCH, bool, Random(seed))
    checkpoint = work.path("attention", inputs, batches, seed)
    fit(
        "Training the attention",
        parameters,
        batches,
        loss,
        rate=1e-3,
        decay=0.1,
        seed=seed,
        checkpoint=checkpoint,
    )
    focus.requires_grad_(False)


def _words(lesson: Lesson) -> list[str]:
    return list(dict.fromkeys(re.findall(r"\w{3,}", f"{lesson.target} {lesson.answer or ''}".lower())))


def _from_uniform(maps: Tensor) -> Tensor:
    """The Kullback-Leibler divergence."""
    return (maps * (maps * maps.shape[-1]).clamp(min=1e-9).log()).sum(-1)
