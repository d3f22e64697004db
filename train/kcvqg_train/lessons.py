"""What the decoder is taught: every source of data as one kind of record."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random

from kcvqg.prompts import CAPTION_TASK, PARSE_TASK, TRIPLET_TASK, decoder_prompt, sentence
from kcvqg.triplets import triplet_fact, triplet_line
from kcvqg_train.data import Example, TextRow

TRUE_FACT_SHARE = 0.85
ANSWER_SHARE = 0.8
BARE_ANSWER_SHARE = 0.35  # of written answers that lose their first preposition, as a caller's would


@dataclass(frozen=True)
class Lesson:
    photo: int
    objects: tuple[str, ...]
    topic: str
    target: str  # a question, a caption or a triplet
    answer: str | None = None
    fact: str | None = None
    true_facts: tuple[str, ...] = ()  # those that the question rests on

    @property
    def prompt(self) -> str:
        return decoder_prompt(self.objects, self.topic, self.fact, self.answer)

    def drawn(self, random: Random) -> "Lesson":
        """With one of its facts and its answer, each sometimes left out so that it stays optional."""
        keep_fact = self.true_facts and random.random() < TRUE_FACT_SHARE
        fact = random.choice(self.true_facts) if keep_fact else None
        return replace(self, fact=fact, answer=self.answer if random.random() < ANSWER_SHARE else None)


def question_lesson(row: TextRow, photo: int, objects: tuple[str, ...]) -> Lesson:
    answer = " ".join((row.answer or "").split()) or None
    question = sentence(row.question, "?")
    return Lesson(photo, objects, row.plain_topic, question, answer, None, tuple(row.true_facts))


def triplet_lesson(row: TextRow, photo: int, objects: tuple[str, ...]) -> Lesson:
    assert row.masked_triplet
    fact = triplet_fact(row.masked_triplet)
    return Lesson(photo, objects, TRIPLET_TASK, sentence(row.question, "?"), fact=fact)


def parse_lesson(row: TextRow, photo: int, objects: tuple[str, ...]) -> Lesson:
    assert row.triplet
    return Lesson(
        photo, objects, PARSE_TASK, f"{triplet_line(row.triplet)}\n", fact=sentence(row.question, "?")
    )


def caption_lessons(captions: Sequence[str], photo: int, objects: tuple[str, ...]) -> list[Lesson]:
    return [Lesson(photo, objects, CAPTION_TASK, sentence(caption, ".")) for caption in captions]


def example_lesson(example: Example, photo: int, objects: tuple[str, ...], random: Random) -> Lesson:
    answer = bare_answer(example.answer) if random.random() < BARE_ANSWER_SHARE else example.answer
    return Lesson(photo, objects, example.topic, example.question, answer, None, (example.fact,))


def bare_answer(answer: str) -> str:
    return re.sub(r"^(?:in|on|at|by|with|from|for|during|through|because of|thanks to) (?=\w)", "", answer)
