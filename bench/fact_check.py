"""A blind comparison of a bundle's facts with those of fp32 PyTorch, and of an earlier bundle."""

from collections import defaultdict
from pathlib import Path
from random import Random
from typing import Annotated

import numpy as np
import typer
from pydantic import Field

from bench.cases import FOLDER, Blank, Line
from bench.report import Rows, show
from bench.systems import eager_engine
from kcvqg.bundle import TAGS, Bundle
from kcvqg.commands.options import BundleOption, JsonOption, command_line
from kcvqg.engine import Engine
from kcvqg.errors import KcvqgError, exit_on_error
from kcvqg.knowledge import LENGTHS, GraphFacts, fact_prompts
from kcvqg.ort_engine import OrtEngine
from kcvqg.tags import Tagger
from kcvqg_train.data import written_examples
from kcvqg_train.metrics import mean_estimate

PROMPTS = 300
OURS = "bundle"

app = command_line()


class WrittenFact(Line, frozen=True):
    FILE = "facts.tsv"

    system: str
    fact: str


class RatedFact(Line, frozen=True):
    """0 is false or nonsense, 1 odd or off the topic, 2 mostly true, and 3 true, natural and on the topic."""

    FILE = "fact_ratings.tsv"

    prompt: str
    fact: str
    rating: Annotated[Annotated[int, Field(ge=0, le=3)] | None, Blank]


@app.command()
def write(
    bundle: BundleOption = None,
    before: Annotated[Path | None, typer.Option(help="A bundle from before a change.")] = None,
    folder: Path = FOLDER,
) -> None:
    """Write the facts. fact_ratings.tsv gets a shuffled line, without its system, for each one not rated."""
    with exit_on_error():
        opened, random = Bundle.open(bundle), Random(0)
        engines: dict[str, tuple[Bundle, Engine]] = {OURS: (opened, OrtEngine(opened))}
        engines["fp32"] = opened, eager_engine(opened)
        if before:
            engines["before"] = (earlier := Bundle.open(before)), OrtEngine(earlier)
        names, topics = Tagger.load(opened.path / TAGS).names, sorted({e.topic for e in written_examples()})
        prompts = [
            random.choice(fact_prompts([name], random.choice(topics))[:3])
            for name in random.choices(names, k=PROMPTS)
        ]
        written = [
            WrittenFact(case=case, system=system, fact=facts[0].text if facts else "(cut off)")
            for system, source in engines.items()
            for case, facts in enumerate(GraphFacts(*source, LENGTHS["objects"])(list(zip(prompts))))
        ]
        WrittenFact.write(folder, written)
        known, pairs = _ratings(folder), sorted({(each.case, each.fact) for each in written})
        random.shuffle(pairs)
        RatedFact.write(
            folder,
            (
                RatedFact(case=n, prompt=prompts[n], fact=fact, rating=known.get((n, fact)))
                for n, fact in pairs
            ),
        )


@app.command()
def score(folder: Path = FOLDER, as_json: JsonOption = False) -> None:
    """Each system's mean rating, and its paired difference from the bundle's."""
    with exit_on_error():
        ratings, facts = _ratings(folder), defaultdict(list)
        for each in WrittenFact.read(folder):
            if (each.case, each.fact) not in ratings:
                raise KcvqgError(f"{each.fact!r} has no rating: give it one in {folder / RatedFact.FILE}")
            facts[each.system].append((each.case, each.fact))
    scores = {system: np.array([ratings[pair] for pair in pairs]) for system, pairs in facts.items()}
    rows: Rows = {
        system: {
            "rating": mean_estimate(own),
            "bundle minus this": mean_estimate(scores[OURS] - own),
            "other than the bundle's": len(set(facts[system]) - set(facts[OURS])),
        }
        for system, own in scores.items()
    }
    show(
        {"facts": rows}, {"prompts": len(facts[OURS]), "labels": "model-labelled"}, as_json=as_json, digits=2
    )


def _ratings(folder: Path) -> dict[tuple[int, str], int]:
    lines = RatedFact.read(folder) if (folder / RatedFact.FILE).exists() else []
    return {(each.case, each.fact): each.rating for each in lines if each.rating is not None}


if __name__ == "__main__":
    app()
