"""A whole training run, stage by stage. Each stage resumes from the work folder."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from random import Random

import torch

from kcvqg.errors import KcvqgError
from kcvqg.prompts import CAPTION_TOPIC, NO_KNOWLEDGE, tag_prompt
from kcvqg_export.model import Kcvqg, read_recipe
from kcvqg_export.progress import console
from kcvqg_export.recipe import Recipe
from kcvqg_train import frozen
from kcvqg_train.attention_training import train_attention
from kcvqg_train.data import GENERAL_TOPIC, Example, Label, Row, is_personal
from kcvqg_train.decoder_training import Student, train_decoder
from kcvqg_train.discriminator_training import Choice, choice, positives, train_discriminator
from kcvqg_train.lessons import Course, Lesson, Pairing, caption_lessons, row_lessons
from kcvqg_train.llm_tuning import tune_llm
from kcvqg_train.work import Work, file_stamp

JUDGED_ROWS = 3000  # rows whose six candidates the decoder scores
JUDGED_EXAMPLES = 2500
HELD_OUT_EXAMPLES = 0.02


@dataclass(frozen=True)
class Data:
    rows: Sequence[Row]
    validation: Sequence[Row]
    labels: Sequence[Label]
    examples: Sequence[Example]
    names: Sequence[str]  # the tag vocabulary


def train(data: Data, start: Path | Recipe, out: Path, work: Work, *, epochs: int, seed: int) -> None:
    """Go on from the weights at `start`, keeping their LLM and attention, or train all from a recipe."""
    rows = [row for row in data.rows if not is_personal(row.question)]
    if not rows:
        raise KcvqgError(
            "every row asks about a person's body, gender, origin, religion or health: add others"
        )
    console.print(f"{len(rows)} rows; left out {len(data.rows) - len(rows)} that ask about personal traits")
    fresh = isinstance(start, Recipe)
    recipe = start if isinstance(start, Recipe) else read_recipe(start)

    graphs = ("vision", "text", "fact_encoder")
    encoders = frozen.partial_bundle(work.path("encoders", recipe), partial(Kcvqg, recipe), graphs)
    images = [record.image for record in (*data.rows, *data.validation, *data.labels)]
    photos = frozen.see_photos(work, encoders, images, data.names)
    if isinstance(start, Recipe):
        torch.manual_seed(seed)
        start = tune_llm(Kcvqg(recipe), data.examples, data.labels, work, seed)
    llm = frozen.partial_bundle(work.path("llm", file_stamp(start)), partial(Kcvqg.load, start), ("llm",))

    lessons, validation = row_lessons(rows, photos), row_lessons(data.validation, photos)
    topics = {
        CAPTION_TOPIC,
        GENERAL_TOPIC,
        *(each.topic for each in lessons + validation),
        *(e.topic for e in data.examples),
    }
    phrases = frozen.phrase_vectors(
        work, encoders, topics | {tag_prompt(each.object) for each in data.examples}
    )
    pairing = Pairing(photos, sorted({lesson.photo for lesson in lessons}), phrases)
    random = Random(seed)
    examples = random.sample(data.examples, len(data.examples))
    held = round(HELD_OUT_EXAMPLES * len(examples))
    course = Course(lessons, caption_lessons(data.labels, photos), examples[held:], pairing)
    judged = _judged_lessons(course, random)
    facts = frozen.llm_facts(
        work, llm, (prompt for each in (*lessons, *judged) for prompt in each.fact_prompts)
    )

    student = Student(Kcvqg.load(start), photos, phrases)
    plan = [course.epoch(facts, random) for _ in range(epochs)]
    inputs = (file_stamp(start), list(map(file_stamp, photos.index)))
    if fresh:
        student.fit_statistics(plan[0])
        train_attention(student, [lesson for epoch in plan for lesson in epoch], work, seed, inputs)
    held_out = {
        "validation": [each for each in validation if each.topic != GENERAL_TOPIC] or validation,
        "written examples": [
            replace(pairing(each, random), fact=each.fact, answer=None) for each in examples[:held]
        ],
    }
    decoder = train_decoder(
        student, plan, held_out, work, rate=1e-3 if fresh else 3e-4, seed=seed, inputs=inputs
    )
    last = [course.fact_pass(facts, Random(seed))]
    decoder = train_decoder(student, last, held_out, work, rate=4e-4, seed=seed, inputs=decoder.name)

    choices = _choices(judged, facts, random)
    labels = frozen.in_chunks(work, decoder, "Labelling choices", choices, partial(positives, student))
    vectors = frozen.fact_vectors(
        work, encoders, (fact or NO_KNOWLEDGE for each in choices for fact in each.facts)
    )
    checkpoint = work.path("discriminator", decoder.name, choices)
    train_discriminator(student, choices, labels, vectors, fresh=fresh, seed=seed, checkpoint=checkpoint)
    student.model.save(out)


def _judged_lessons(course: Course, random: Random) -> list[Lesson]:
    """The discriminator's lessons: all rows with a true fact, and a share of the rest."""
    plain = [row for row in course.rows if not row.true_facts]
    plain = [row for row in plain if row.topic != GENERAL_TOPIC] or plain
    shown = [example for example in course.examples if course.pairing.shows(example.object)]
    return [
        *(row for row in course.rows if row.true_facts),
        *random.sample(plain, min(len(plain), JUDGED_ROWS)),
        *(course.pairing(example, random) for example in shown[: min(JUDGED_EXAMPLES, len(course.rows))]),
    ]


def _choices(lessons: Sequence[Lesson], facts: Mapping[str, Sequence[str]], random: Random) -> list[Choice]:
    alike: dict[str, list[str]] = defaultdict(list)  # people's facts, by their photo's main object
    for lesson in lessons:
        if not lesson.about:
            alike[lesson.objects[0]] += lesson.true_facts
    return [choice(lesson, facts, alike[lesson.objects[0]], random) for lesson in lessons]
