"""A whole training run, stage by stage. Each stage resumes from the work folder."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from random import Random

import numpy as np
import torch
from torch import Tensor

from kcvqg.bundle import Bundle
from kcvqg.errors import KcvqgError
from kcvqg.personal import find_personal
from kcvqg.progress import console
from kcvqg.prompts import CAPTION_TASK, NO_KNOWLEDGE, PARSE_TASK, TRIPLET_TASK, tag_prompt
from kcvqg.tags import Tagger
from kcvqg.tokens import Tokenizer
from kcvqg_export.model import Kcvqg
from kcvqg_export.recipe import Recipe
from kcvqg_train import frozen, lessons
from kcvqg_train.attention_training import train_attention
from kcvqg_train.choices import example_choices, row_choices
from kcvqg_train.course import EPOCH, GROUNDWORK, Course, shown_names
from kcvqg_train.data import GENERAL_TOPIC, Example, Label, Row, TextRow, rated_facts
from kcvqg_train.decoder_training import Student, train_decoder
from kcvqg_train.discriminator_training import fit_sense, positives, train_discriminator
from kcvqg_train.followers import find_followers
from kcvqg_train.lessons import Lesson
from kcvqg_train.llm_tuning import tune_llm
from kcvqg_train.lookahead_training import random_prompts, train_lookahead, written_facts
from kcvqg_train.tagging import NameFinder, Pairing, count_mentions
from kcvqg_train.work import Work, file_stamp

HELD_OUT_EXAMPLES = 0.015
ATTENTION_LESSONS = 50_000


@dataclass(frozen=True)
class Data:
    rows: Sequence[Row]
    validation: Sequence[Row]
    labels: Sequence[Label]
    examples: Sequence[Example]
    names: Sequence[str]  # the tag vocabulary
    text_only: Sequence[TextRow] = ()

    def targets(self) -> list[str]:
        """Every text that the decoder is taught to write."""
        rows, random = [*self.rows, *self.text_only], Random(0)
        taught = chain(  # no target depends on the photo
            (lessons.question_lesson(row, 0, ()) for row in rows),
            (lessons.example_lesson(example, 0, (), random) for example in self.examples),
            (lessons.parse_lesson(row, 0, ()) for row in rows if row.triplet),
            *(lessons.caption_lessons(label.captions, 0, ()) for label in self.labels),
        )
        return [lesson.target for lesson in taught]


class Run:
    """The model, and the data as the frozen models see it."""

    def __init__(self, data: Data, start: Path | Recipe, work: Work, seed: int) -> None:
        rows = [row for row in data.rows if not find_personal(row.question)]
        if not rows:
            raise KcvqgError(
                "every row asks about a person's body, race, religion, gender or health: add others"
            )
        console.print(
            f"{len(rows)} rows; left out {len(data.rows) - len(rows)} that ask about personal traits"
        )
        self.data, self.work, self.seed = data, work, seed
        self._llm: object = start if isinstance(start, Recipe) else file_stamp(start)  # names its adapter
        torch.manual_seed(seed)
        self.model = Kcvqg(start) if isinstance(start, Recipe) else Kcvqg.load(start)
        if isinstance(start, Recipe) or self.model.followers:  # weights without them score every token
            self.model.followers |= find_followers(
                Tokenizer(self.model.tokenizers["decoder"]), data.targets()
            )
        recipe = self.model.recipe
        folder = work.path("encoders", recipe.vision, recipe.fact_encoder)
        self.encoders = frozen.partial_bundle(
            folder, partial(Kcvqg, recipe), ("vision", "text", "fact_encoder")
        )
        images = [
            *(row.image for row in (*data.rows, *data.validation)),
            *(each.image for each in data.labels),
        ]
        photos = frozen.see_photos(work, self.encoders, images)
        # Names all that the decoder's next stage starts from.
        self.origin: object = (self._llm, list(map(file_stamp, photos.index)))

        vectors = self._name_vectors(data.names)
        tagger = partial(Tagger, data.names, np.stack([vectors[name] for name in data.names]))
        if isinstance(start, Recipe):
            said: dict[int, list[str]] = defaultdict(list)
            for row in rows:
                said[photos.index[row.image]] += [row.question, row.answer or ""]
            for label in data.labels:
                said[photos.index[label.image]] += [*label.objects, *label.captions]
            self.model.mentions = count_mentions(tagger(), photos.embeddings, said)
        tags = list(map(tagger(self.model.mentions), photos.embeddings.numpy()))

        find = NameFinder(data.names)
        shown = {row: shown_names(row, find) for row in data.text_only if not find_personal(row.question)}
        further = {*(name for names in shown.values() for name in names), *(e.object for e in data.examples)}
        vectors |= self._name_vectors(further - vectors.keys())
        pairing = Pairing(photos.embeddings, tags, sorted({photos.index[row.image] for row in rows}), vectors)
        text_only = {row: names for row, names in shown.items() if names}
        self.course = Course(rows, text_only, data.labels, photos.index, pairing)

        topics = {CAPTION_TASK, TRIPLET_TASK, PARSE_TASK, *(example.topic for example in data.examples)}
        topics |= {row.plain_topic for row in (*rows, *data.validation, *text_only)}
        self.student = Student(self.model, photos, frozen.phrase_vectors(work, self.encoders, topics))

    def _name_vectors(self, names: Iterable[str]) -> dict[str, Tensor]:
        prompts = {name: tag_prompt(name) for name in names}
        vectors = frozen.phrase_vectors(self.work, self.encoders, prompts.values())
        return {name: vectors[prompt] for name, prompt in prompts.items()}

    def teach(
        self, label: str, passes: Sequence[Sequence[Lesson]], rate: float, held: Sequence[Example] = ()
    ) -> None:
        """Train the decoder, and report its loss on the validation rows and the `held` examples."""
        random, rows = Random(0), self.data.validation
        titled = [row for row in rows if row.plain_topic != GENERAL_TOPIC] or rows
        triplets = [row for row in rows if row.masked_triplet]
        held_out = {
            "validation": [self.course.lesson(row, random) for row in titled],
            "triplets": [self.course.lesson(row, random, lessons.triplet_lesson) for row in triplets],
            "parses": [self.course.lesson(row, random, lessons.parse_lesson) for row in triplets],
            "written examples": [replace(self.course.example(each, random), fact=each.fact) for each in held],
        }
        self.origin = train_decoder(
            label, self.student, passes, held_out, self.work, rate=rate, seed=self.seed, inputs=self.origin
        ).name

    def lay_groundwork(self) -> None:
        self.student.fit_patch_statistics()
        self.teach("Laying the groundwork", [self.course.one_pass(GROUNDWORK, (), Random(self.seed))], 1e-3)

    def tune_llm(self) -> None:
        self._llm = tune_llm(self.model, self.data.examples, self.data.labels, self.work, self.seed).name

    def fresh_copy(self) -> Kcvqg:
        """For an export, which uses a model up and needs its frozen layers in fp32."""
        self.model.save(path := self.work.folder / "unfinished.safetensors")
        return Kcvqg.load(path)

    def llm_bundle(self) -> Bundle:
        return frozen.partial_bundle(self.work.path("llm", self._llm), self.fresh_copy, ("llm",))

    def teach_lookahead(self, llm: Bundle) -> None:
        prompts = random_prompts(self.data.examples, self.data.names, Random(self.seed))
        facts = written_facts(self.work, llm, prompts)
        self.model.lookahead = train_lookahead(self.fresh_copy().llm, facts, self.work, self.seed)

    def teach_attention(self, lessons: Sequence[Lesson], *, use_topic: bool = True) -> None:
        """Without `use_topic`, every topic gets the same vector."""
        self.student.fit_topic_statistics(lessons)
        if not use_topic:
            self.model.focus.standardize.deviation.fill_(torch.inf)
        train_attention(self.student, lessons, self.work, self.seed, self.origin)

    def teach_discriminator(
        self, examples: Sequence[Example], llm: Bundle, *, fresh: bool, share: float = 1
    ) -> None:
        """On `share` of its usual lessons."""
        random, write = Random(self.seed), partial(frozen.llm_facts, self.work, llm)
        choices = row_choices(self.course, write, share, random)
        choices += example_choices(self.course, examples, share, random)
        label = partial(positives, self.student)
        labels = frozen.in_chunks(self.work, repr(self.origin), "Labelling choices", choices, label)
        texts = (fact.text if fact else NO_KNOWLEDGE for each in choices for fact in each.facts)
        vectors = frozen.fact_vectors(self.work, self.encoders, texts)
        checkpoint = self.work.path("discriminator", self.origin, choices)
        train_discriminator(
            self.student, choices, labels, vectors, fresh=fresh, seed=self.seed, checkpoint=checkpoint
        )
        ratings = rated_facts()
        fit_sense(self.model.discriminator, ratings, frozen.fact_vectors(self.work, self.encoders, ratings))


def train(data: Data, start: Path | Recipe, out: Path, work: Work, *, epochs: int, seed: int) -> None:
    """Go on from the weights at `start`, keeping their LLM and attention, or train all from a recipe."""
    run, random, fresh = Run(data, start, work, seed), Random(seed), isinstance(start, Recipe)
    if fresh:
        run.lay_groundwork()
        run.tune_llm()
    examples = random.sample(data.examples, len(data.examples))
    held = round(HELD_OUT_EXAMPLES * len(examples))
    passes = [run.course.one_pass(EPOCH, examples[held:], random) for _ in range(epochs)]
    if fresh:
        run.teach_attention(list(chain(*passes))[:ATTENTION_LESSONS])
    run.teach("Training the decoder", passes, 1e-3 if fresh else 3e-4, examples[:held])
    run.teach_discriminator(examples[held:], llm := run.llm_bundle(), fresh=fresh)
    if fresh:
        run.teach_lookahead(llm)
    run.model.save(out)
