"""Whether each part of the model does its job: the discriminator, the facts and the topic attention."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations
from random import Random

import numpy as np

from bench.baselines import type_and_answer
from kcvqg.discriminator import Ballot, Discriminator
from kcvqg.images import read_frame
from kcvqg.knowledge import LENGTHS, GraphFacts, fact_prompts
from kcvqg.ort_engine import OrtEngine
from kcvqg.progress import progress
from kcvqg.records import Fact
from kcvqg.vision import Eye
from kcvqg.wording import Decoder, Order
from kcvqg_train.data import Row

RIVALS = 5
ATTENTION_TOPICS = ("color", "counting", "scene recognition", "activity recognition", "biology", "safety")


def measure_parts(engine: OrtEngine, rows: Sequence[Row]) -> dict[str, dict[str, float]]:
    """On the rows with a true fact: each measure's mean, and how many rows it is over."""
    bundle, random = engine.bundle, Random(0)
    eye, decoder, discriminator = Eye(bundle, engine), Decoder(bundle, engine), Discriminator(bundle, engine)
    writer = GraphFacts(bundle, engine, LENGTHS["objects"])
    truths = {
        row: next((Fact(fact) for fact in row.true_facts if decoder.intake.fits("fact", fact)), None)
        for row in rows
    }
    cases = [
        (row, truth, eye.see([read_frame(row.image, bundle.manifest.image.size, 0)])[0])
        for row, truth in truths.items()
        if truth
    ]
    found: dict[str, list[float]] = defaultdict(list)
    for row, truth, scene in progress(cases, "Checking the parts"):
        brief = decoder.intake.brief(row.plain_topic, *type_and_answer(row))
        focus = eye.focus([scene], [brief.topic])
        # Facts on other topics make up the five where the LLM wrote fewer.
        written: list[Fact] = []
        for topic in (brief.topic, "science", "history", "everyday life", "materials", "safety"):
            if len(written) < RIVALS:
                written = list(dict.fromkeys(written + writer([fact_prompts(scene.objects, topic)])[0]))
        people = sorted(
            {
                fact
                for other, fact, seen in cases
                if other.image != row.image and fact != truth and seen.objects[0] in scene.objects
            },
            key=repr,
        )
        for kind, rivals in {
            "the LLM's facts": written,
            "people's facts": random.sample(people, len(people)),
        }.items():
            if len(rivals) < RIVALS:
                continue
            for given, answer in {"": brief.answer, ", no answer given": None}.items():
                ballot = Ballot([*rivals[:RIVALS], truth], scene.objects, answer)
                best, _ = discriminator([ballot], focus.summary)[0][0]
                found[f"true fact picked against five of {kind}{given}"].append(best == truth)
        if written:
            facts = (truth, random.choice(written))
            first, second = decoder.questions([Order(0, brief, scene.objects, fact) for fact in facts], focus)
            found["question changes with another fact"].append(first != second)
        maps = eye.focus([scene] * len(ATTENTION_TOPICS), ATTENTION_TOPICS).attention
        pairs = list(combinations(maps, 2))
        found["attention that moves between two topics"].append(
            np.mean([abs(a - b).sum() / 2 for a, b in pairs])
        )
        found["attention's peak moves between two topics"].append(
            np.mean([a.argmax() != b.argmax() for a, b in pairs])
        )
    return {
        name: {"percent": 100 * float(np.mean(values)), "rows": len(values)} for name, values in found.items()
    }
