"""What the decoder is taught: every source of data as one kind of record, and the mix for each epoch."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random

import torch
from torch import Tensor

from kcvqg.knowledge import fact_prompts
from kcvqg.prompts import CAPTION_TOPIC, PROMPT_OBJECTS, decoder_prompt, sentence, tag_prompt
from kcvqg_train.data import GENERAL_TOPIC, Example, Label, Row
from kcvqg_train.frozen import Photos

SIMILAR_PHOTOS = 20
GENERAL_SHARE = 0.5  # rows without a topic or a fact that an epoch takes, for each row with one
WRITTEN_SHARE = 0.4  # likewise, written examples
TRUE_FACT_SHARE = 0.85
KEPT_SHARE = 0.25  # of the lessons without a true fact, in the last pass
UNTITLED_SHARE = 0.35  # of its written examples, which lose their topic


@dataclass(frozen=True)
class Lesson:
    photo: int
    objects: tuple[str, ...]
    topic: str
    target: str  # a question or a caption
    answer: str | None = None
    fact: str | None = None
    true_facts: tuple[str, ...] = ()  # those that the question rests on
    about: str | None = None  # for a written example, its object

    @property
    def prompt(self) -> str:
        return decoder_prompt(self.objects, self.topic, self.fact, self.answer)

    @property
    def fact_prompts(self) -> tuple[str, ...]:
        """For the LLM's candidates. A written example brings the fact about its own object."""
        return fact_prompts([name for name in self.objects if name != self.about], self.topic)

    def llm_facts(self, facts: Mapping[str, Sequence[str]]) -> list[str]:
        return [fact for prompt in self.fact_prompts for fact in facts[prompt]]


def row_lessons(rows: Sequence[Row], photos: Photos) -> list[Lesson]:
    def lesson(row: Row) -> Lesson:
        photo = photos.index[row.image]
        answer = " ".join((row.answer or "").split()) or None
        question = sentence(row.question, "?")
        return Lesson(
            photo, photos.objects[photo], row.plain_topic, question, answer, None, tuple(row.true_facts)
        )

    return list(map(lesson, rows))


def caption_lessons(labels: Sequence[Label], photos: Photos) -> list[list[Lesson]]:
    """For each captioned photo, a lesson for each of its captions."""
    captioned = ((photos.index[label.image], label.captions) for label in labels if label.captions)
    return [
        [Lesson(photo, photos.objects[photo], CAPTION_TOPIC, sentence(caption, ".")) for caption in captions]
        for photo, captions in captioned
    ]


class Pairing:
    """Finds a written example a training photo that shows its object, or else one that looks most like it."""

    def __init__(self, photos: Photos, allowed: Sequence[int], phrases: Mapping[str, Tensor]) -> None:
        self._photos, self._allowed, self._phrases = photos, allowed, phrases
        self._embeddings = photos.embeddings[list(allowed)]
        self._tagged: dict[str, list[list[int]]] = defaultdict(lambda: [[] for _ in range(PROMPT_OBJECTS)])
        for photo in allowed:
            for rank, name in enumerate(photos.objects[photo][:PROMPT_OBJECTS]):
                self._tagged[name][rank].append(photo)

    def shows(self, name: str) -> bool:
        return name in self._tagged

    def __call__(self, example: Example, random: Random) -> Lesson:
        # Mostly the photo's main object, as people ask about that; not always, so that the fact decides.
        (rank,) = random.choices(range(PROMPT_OBJECTS), [0.3**rank for rank in range(PROMPT_OBJECTS)])
        if self.shows(example.object) and self._tagged[example.object][rank]:
            photo = random.choice(self._tagged[example.object][rank])
        else:
            scores = self._embeddings @ self._phrases[tag_prompt(example.object)]
            similar = torch.topk(scores, min(SIMILAR_PHOTOS, len(scores))).indices.tolist()
            photo = self._allowed[random.choice(similar)]
        others = [name for name in self._photos.objects[photo] if name != example.object]
        objects = (*others[:rank], example.object, *others[rank:4])
        return Lesson(
            photo,
            objects,
            example.topic,
            example.question,
            example.answer,
            None,
            (example.fact,),
            example.object,
        )


@dataclass(frozen=True)
class Course:
    rows: Sequence[Lesson]
    captions: Sequence[Sequence[Lesson]]
    examples: Sequence[Example]
    pairing: Pairing

    def epoch(self, facts: Mapping[str, Sequence[str]], random: Random) -> list[Lesson]:
        """Each lesson with a fact drawn for it, or none, and its answer sometimes left out."""
        core = [row for row in self.rows if row.topic != GENERAL_TOPIC or row.true_facts] or list(self.rows)
        general = [row for row in self.rows if row.topic == GENERAL_TOPIC and not row.true_facts]
        general = random.sample(general, min(len(general), round(GENERAL_SHARE * len(core))))
        examples = random.sample(self.examples, min(len(self.examples), round(WRITTEN_SHARE * len(core))))

        def draw(lesson: Lesson) -> Lesson:
            if lesson.true_facts and random.random() < TRUE_FACT_SHARE:
                fact: str | None = random.choice(lesson.true_facts)
            elif lesson.about:  # under another fact, it would teach the decoder to ignore facts
                fact = None
            else:
                fact = random.choice([None, None, *lesson.llm_facts(facts)])
            # An app with a topic of its own seldom has an answer.
            keep_answer = random.random() < (0.35 if lesson.about else 0.8)
            return replace(lesson, fact=fact, answer=lesson.answer if keep_answer else None)

        lessons = [*core, *general, *(self.pairing(example, random) for example in examples)]
        return [*map(draw, lessons), *map(random.choice, self.captions)]

    def fact_pass(self, facts: Mapping[str, Sequence[str]], random: Random) -> list[Lesson]:
        """A short last pass, in which a fact shapes the question unless the topic alone does.

        Most of an epoch's facts are the LLM's and beside the question, which teaches ignoring them.
        """
        lessons = []
        for lesson in self.epoch(facts, random):
            if lesson.about and random.random() < UNTITLED_SHARE:
                lessons.append(replace(lesson, topic=GENERAL_TOPIC))
            elif lesson.true_facts or random.random() < KEPT_SHARE:
                unrelated = lesson.topic == GENERAL_TOPIC and lesson.fact not in lesson.true_facts
                lessons.append(replace(lesson, fact=None) if unrelated else lesson)
        return lessons
