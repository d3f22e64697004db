"""How much of each kind of lesson the decoder's passes hold."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Self, TypeVar

from kcvqg.words import find_phrase
from kcvqg_train import lessons
from kcvqg_train.data import GENERAL_TOPIC, Example, Label, Row, TextRow
from kcvqg_train.lessons import Lesson
from kcvqg_train.tagging import NameFinder, Pairing

T = TypeVar("T")
Teach = Callable[[TextRow, int, tuple[str, ...]], Lesson]


@dataclass(frozen=True)
class Mix:
    """Lessons of each kind, for each row with a photo and a topic or a fact. A pass has all of those."""

    general: float  # other rows with a photo
    text_only: float
    triplets: float  # text-only ones; a pass has all that have a photo
    parses: float
    captions: float
    examples: float


GROUNDWORK = Mix(general=0.45, text_only=0.6, triplets=0.7, parses=0.45, captions=0.15, examples=0)
EPOCH = Mix(general=0.1, text_only=0.08, triplets=0.2, parses=0.1, captions=0.06, examples=1.2)


def shown_names(row: TextRow, find: NameFinder) -> list[str]:
    """What the missing photo is known to show."""
    head = [row.triplet.head] if row.triplet else find(row.question)
    return list(dict.fromkeys(name.lower() for name in (*row.objects, *head) if name))


class Course:
    def __init__(
        self,
        rows: Sequence[Row],
        text_only: Mapping[TextRow, Sequence[str]],
        labels: Sequence[Label],
        index: Mapping[Path, int],
        pairing: Pairing,
    ) -> None:
        """`text_only` has each row's `shown_names`."""
        self.rows, self._shown, self._index, self._pairing = rows, text_only, index, pairing
        self._captioned = [label for label in labels if label.captions]

    def without(self, topic: str) -> Self:
        """The same course with no row on `topic`."""
        other = copy(self)
        other.rows = [row for row in self.rows if row.plain_topic != topic]
        other._shown = {row: names for row, names in self._shown.items() if row.plain_topic != topic}
        return other

    def lesson(self, row: TextRow, random: Random, teach: Teach = lessons.question_lesson) -> Lesson:
        photo = (
            self._index[row.image] if isinstance(row, Row) else self._pairing.like(self._shown[row], random)
        )
        return teach(row, photo, self._pairing.tags[photo])

    def example(self, example: Example, random: Random) -> Lesson:
        return lessons.example_lesson(example, *self._pairing.showing(example.object, random), random)

    def one_pass(self, mix: Mix, examples: Sequence[Example], random: Random) -> list[Lesson]:
        general = [row for row in self.rows if row.plain_topic == GENERAL_TOPIC and not row.facts]
        core = [row for row in self.rows if row.plain_topic != GENERAL_TOPIC or row.facts] or general

        def share(items: Sequence[T], part: float) -> list[T]:
            return random.sample(items, min(len(items), round(part * len(core))))

        text_only = [row for row in self._shown if not row.triplet and _stands_alone(row)]
        rows = [*core, *share(general, mix.general), *share(text_only, mix.text_only)]
        found = [self.lesson(row, random).drawn(random) for row in rows]
        found += [self.example(each, random).drawn(random) for each in share(examples, mix.examples)]
        seen, unseen = ([row for row in each if row.masked_triplet] for each in (self.rows, self._shown))
        for teach, part in ((lessons.triplet_lesson, mix.triplets), (lessons.parse_lesson, mix.parses)):
            found += [self.lesson(row, random, teach) for row in (*seen, *share(unseen, part))]
        for label in share(self._captioned, mix.captions):
            photo = self._index[label.image]
            found.append(
                random.choice(lessons.caption_lessons(label.captions, photo, self._pairing.tags[photo]))
            )
        return found


def _stands_alone(row: TextRow) -> bool:
    """A reason that only describes the missing photo would teach the decoder to pass over facts."""
    if row.facts:
        return all(find_phrase(row.answer or "", fact) for fact in row.facts)
    return row.plain_topic != GENERAL_TOPIC
