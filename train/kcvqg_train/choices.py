"""The discriminator's lessons: sets of candidate facts, one of which is the right one."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random

from kcvqg.discriminator import CANDIDATES
from kcvqg.knowledge import Prompts, fact_prompts
from kcvqg.records import Fact
from kcvqg_train.course import Course
from kcvqg_train.data import GENERAL_TOPIC, Example
from kcvqg_train.lessons import Lesson

JUDGED_ROWS = 1500  # rows whose candidates the decoder scores
JUDGED_EXAMPLES = 12000
LLM_RIVALS = 3
UNANSWERED_SHARE = 0.25  # of the examples given their answer: these lose their fact, so that none fits

Write = Callable[[Iterable[str]], Mapping[str, Sequence[Fact]]]


@dataclass(frozen=True)
class Choice:
    lesson: Lesson
    facts: tuple[Fact | None, ...]  # None is "no knowledge"
    settled: bool = False  # the first is known to be right


def _choice(lesson: Lesson, first: Sequence[Fact | None], rivals: Sequence[Fact]) -> Choice:
    facts = [*first, *(fact for fact in dict.fromkeys(rivals) if fact.text not in lesson.true_facts)]
    return Choice(lesson, tuple(dict.fromkeys([*facts[: CANDIDATES - 1], None])), bool(first))


def _some(facts: Sequence[Fact], count: int, random: Random) -> list[Fact]:
    return random.sample(facts, min(count, len(facts)))


def row_choices(course: Course, write: Write, share: float, random: Random) -> list[Choice]:
    """The LLM's facts compete. A true fact has two further rivals that are true of other photos.

    Without those two, the style of a person's sentence would be enough to find it.
    """
    lessons = [course.lesson(row, random) for row in course.rows]
    true, plain = (
        [each for each in lessons if each.true_facts],
        [each for each in lessons if not each.true_facts],
    )
    plain = [each for each in plain if each.topic != GENERAL_TOPIC] or plain
    people: dict[str, list[Fact]] = defaultdict(list)  # by their photo's main object
    for lesson in true:
        people[lesson.objects[0]] += map(Fact, lesson.true_facts)

    def requested(lesson: Lesson) -> tuple[Lesson, Prompts]:
        lesson = replace(lesson, answer=lesson.answer if random.random() < 0.7 else None)
        if lesson.true_facts:
            return lesson, fact_prompts(lesson.objects, lesson.topic)[:LLM_RIVALS]
        type = lesson.target.split()[0] if random.random() < 0.5 else None
        return lesson, fact_prompts(lesson.objects, lesson.topic, type, lesson.answer)[:LLM_RIVALS]

    judged = random.sample(true, round(share * len(true)))
    judged += random.sample(plain, min(len(plain), round(share * JUDGED_ROWS)))
    requests = list(map(requested, judged))
    facts = write(prompt for _, prompts in requests for prompt in prompts)
    choices = []
    for lesson, prompts in requests:
        first = [Fact(random.choice(lesson.true_facts))] if lesson.true_facts else []
        others = _some(people[lesson.objects[0]], 2, random) if first else []
        choices.append(_choice(lesson, first, others + [fact for each in prompts for fact in facts[each]]))
    return choices


def example_choices(
    course: Course, examples: Sequence[Example], share: float, random: Random
) -> list[Choice]:
    """The rivals are as well written, but off the topic or about something that is not in the photo."""
    by_object: dict[str, list[Example]] = defaultdict(list)
    by_topic: dict[str, list[Example]] = defaultdict(list)
    for example in examples:
        by_object[example.object].append(example)
        by_topic[example.topic].append(example)
    choices = []
    for example in examples[: min(round(share * JUDGED_EXAMPLES), len(course.rows))]:
        lesson = course.example(example, random)
        pools = [by_object[example.object], by_object[random.choice(lesson.objects)]]
        rivals = [
            fact
            for pool in pools
            for fact in _some([Fact(each.fact) for each in pool if each.topic != example.topic], 2, random)
        ]
        absent = [Fact(each.fact) for each in by_topic[example.topic] if each.object not in lesson.objects]
        rivals = _some(absent, 1, random) + rivals
        if random.random() < 0.7:  # an app with a topic of its own seldom has an answer
            choices.append(_choice(replace(lesson, answer=None), [Fact(example.fact)], rivals))
        else:
            choices.append(
                _choice(lesson, [None if random.random() < UNANSWERED_SHARE else Fact(example.fact)], rivals)
            )
    return choices
