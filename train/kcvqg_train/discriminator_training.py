"""Training the discriminator: on the decoder's verdicts as in the paper, and on rows with a true fact."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random

import torch
from torch import Tensor

from kcvqg.discriminator import CANDIDATES, hints
from kcvqg.prompts import NO_KNOWLEDGE
from kcvqg_export.heads import FactScorer
from kcvqg_train.decoder_training import BATCH, Student
from kcvqg_train.language import line_losses
from kcvqg_train.lessons import Lesson
from kcvqg_train.loop import batches_by_length, fit, mixed_precision

EPOCHS = 8


@dataclass(frozen=True)
class Choice:
    """A lesson's candidates. None is "no knowledge"."""

    lesson: Lesson
    facts: tuple[str | None, ...]


def choice(
    lesson: Lesson, facts: Mapping[str, Sequence[str]], others: Sequence[str], random: Random
) -> Choice:
    """A true fact comes first. Its rivals are the LLM's facts and two of `others`, true of other photos.

    Without those two, the style of a person's sentence would be enough to find it.
    """
    true = [random.choice(lesson.true_facts)] if lesson.true_facts else []
    rivals = lesson.llm_facts(facts)
    if true and not lesson.about:
        rivals = random.sample(others, min(2, len(others))) + random.sample(rivals, len(rivals))
    rivals = [fact for fact in dict.fromkeys(rivals) if fact not in lesson.true_facts]
    answer = lesson.answer if random.random() < (0.35 if lesson.about else 0.7) else None
    return Choice(replace(lesson, answer=answer), (*(true + rivals)[: CANDIDATES - 1], None))


@torch.no_grad()
def positives(student: Student, choices: Sequence[Choice]) -> list[int]:
    """The true fact where there is one; else the candidate under which the decoder's loss is lowest."""

    def positive(each: Choice) -> int:
        if each.lesson.true_facts:
            return 0
        lines = [student.line(replace(each.lesson, fact=fact)) for fact in each.facts]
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
        starts = range(0, len(lessons), BATCH)
        features = (student.features(lessons[first : first + BATCH]) for first in starts)
        summaries = torch.cat([student.model.focus.attend(*each)[1] for each in features])
    padded = [(each.lesson, each.facts + (None,) * (CANDIDATES - len(each.facts))) for each in choices]
    states = torch.stack(
        [torch.stack([vectors[fact or NO_KNOWLEDGE] for fact in facts]) for _, facts in padded]
    )
    clues = torch.tensor(
        [[hints(fact, lesson.objects, lesson.answer) for fact in facts] for lesson, facts in padded]
    )
    padding = torch.arange(CANDIDATES) >= torch.tensor([len(each.facts) for each in choices])[:, None]
    targets = torch.tensor(labels)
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
