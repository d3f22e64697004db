"""Training the discriminator: on the decoder's verdicts as in the paper, and on rows with a true fact."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random

import torch
from torch import Tensor

from kcvqg.discriminator import CANDIDATES, hints
from kcvqg.engine import batches as slices
from kcvqg.prompts import NO_KNOWLEDGE
from kcvqg_export.heads import FactScorer
from kcvqg_train.choices import Choice
from kcvqg_train.decoder_training import BATCH, Student
from kcvqg_train.language import line_losses
from kcvqg_train.loop import batches_by_length, fit, mixed_precision

EPOCHS = 6
RIDGE = 2000.0
SENSE_WEIGHT, GOOD_RATING = 4.0, 2  # the score for each point of rating, and the rating that adds none


@torch.no_grad()
def positives(student: Student, choices: Sequence[Choice]) -> list[int]:
    """The known one, else the candidate under which the decoder's loss is lowest."""

    def positive(each: Choice) -> int:
        if each.settled:
            return 0
        lesson = each.lesson
        lines = [
            student.line(
                replace(lesson, fact=fact.text, answer=lesson.answer or fact.aim) if fact else lesson
            )
            for fact in each.facts
        ]
        keys, values = (part.expand(len(lines), -1, -1, -1) for part in student.look([each.lesson])[1])
        return int(line_losses(student.model.decoder, lines, (keys, values)).argmin())

    with mixed_precision():
        return list(map(positive, choices))


def train_discriminator(
    student: Student,
    choices: Sequence[Choice],
    labels: Sequence[int],
    vectors: Mapping[str, Tensor],
    *,
    fresh: bool,
    seed: int,
    checkpoint: Path,
) -> None:
    scorer: FactScorer = student.model.discriminator
    with torch.no_grad():
        lessons = [each.lesson for each in choices]
        features = (student.features(lessons[part]) for part in slices(len(lessons), BATCH))
        summaries = torch.cat([student.model.focus.attend(*each)[1] for each in features])
    texts = ([fact.text if fact else None for fact in each.facts] for each in choices)
    padded = [
        (lesson, facts + [None] * (CANDIDATES - len(facts)))
        for lesson, facts in zip(lessons, texts, strict=True)
    ]
    states = torch.stack(
        [torch.stack([vectors[fact or NO_KNOWLEDGE] for fact in facts]) for _, facts in padded]
    )
    clues = torch.tensor(
        [[hints(fact, lesson.objects, lesson.answer) for fact in facts] for lesson, facts in padded]
    )
    padding = torch.arange(CANDIDATES) >= torch.tensor([len(each.facts) for each in choices])[:, None]
    targets = torch.tensor(labels)
    scorer.sense.zero_()  # or the MLP would learn to undo it
    scorer.sense_bias.zero_()
    if fresh:
        scorer.standardize.fit(states)

    def loss(rows: list[int]) -> Tensor:
        (scores,) = scorer(states[rows], clues[rows], summaries[rows])
        return torch.nn.functional.cross_entropy(scores.masked_fill(padding[rows], -torch.inf), targets[rows])

    random = Random(seed)
    batches = [
        batch for _ in range(EPOCHS) for batch in batches_by_length(range(len(choices)), 64, bool, random)
    ]
    parameters = list(scorer.requires_grad_().train().parameters())
    fit(
        "Training the discriminator",
        parameters,
        batches,
        loss,
        rate=1e-3,
        decay=1.0,
        seed=seed,
        checkpoint=checkpoint,
    )
    scorer.eval()


def fit_sense(scorer: FactScorer, ratings: Mapping[str, int], vectors: Mapping[str, Tensor]) -> None:
    """A ridge regression from a fact's BART state to its rating."""
    states = scorer.standardize(torch.stack([vectors[fact] for fact in ratings]))
    wanted = torch.tensor(list(ratings.values()))[:, None] - float(GOOD_RATING)
    centred = states - states.mean(0)
    weights = torch.linalg.solve(centred.T @ centred + RIDGE * torch.eye(states.shape[1]), centred.T @ wanted)
    scorer.sense.copy_(SENSE_WEIGHT * weights)
    scorer.sense_bias.copy_(SENSE_WEIGHT * (wanted - states @ weights).mean())
