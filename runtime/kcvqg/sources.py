"""Know: each request's candidate facts, from the operator's file first and then from an LLM."""

import os
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from kcvqg.briefs import Brief, Intake
from kcvqg.bundle import Bundle
from kcvqg.discriminator import CANDIDATES, Ballot
from kcvqg.engine import Engine
from kcvqg.errors import KcvqgError
from kcvqg.facts_file import FactsFile
from kcvqg.knowledge import LENGTHS, FactWriter, GraphFacts, Prompts, fact_prompts
from kcvqg.personal import find_personal
from kcvqg.records import Fact, File, Knowledge, Scene
from kcvqg.words import find_phrase

FACTS = CANDIDATES - 1


def fact_writer(
    bundle: Bundle, engine: Engine, knowledge: Knowledge, llm: bool | File, threads: int | None
) -> FactWriter | None:
    if not isinstance(llm, bool | str | os.PathLike):
        raise KcvqgError(f"llm is True, False or the path of a GGUF file, not {llm!r}")
    if knowledge == "none" or llm is False:
        return None
    if llm is True:
        return GraphFacts(bundle, engine, LENGTHS[knowledge])
    from kcvqg.gguf import GgufFacts

    return GgufFacts(Path(llm), threads, on_gpu=engine.device != "cpu")


class Sources:
    def __init__(
        self, file: FactsFile | None, writer: FactWriter | None, intake: Intake, *, guarded: bool
    ) -> None:
        self._file, self._writer, self._intake, self._guarded = file, writer, intake, guarded

    def ballots(self, scenes: Sequence[Scene], briefs: Sequence[Brief], count: int) -> list[Ballot]:
        """The LLM is asked only where the file has facts for fewer than `count` questions."""
        requests = list(zip(scenes, briefs, strict=True))
        found = [self._reviewed(scene, brief) for scene, brief in requests]
        if self._writer:
            short = [row for row, facts in enumerate(found) if len(facts) < count]
            prompts = [
                fact_prompts(scene.objects, brief.topic, brief.type, brief.answer, scene.caption)
                for scene, brief in map(requests.__getitem__, short)
            ]
            for row, written in zip(short, self.written(prompts), strict=True):
                found[row] += written
        return [
            Ballot([*facts[:FACTS], None], scene.objects, brief.answer)
            for (scene, brief), facts in zip(requests, found, strict=True)
        ]

    def written(self, prompts: Sequence[Prompts]) -> list[list[Fact]]:
        """The LLM's facts that are fit to use."""
        assert self._writer
        return [list(filter(self._usable, facts)) for facts in self._writer(prompts)]

    def _reviewed(self, scene: Scene, brief: Brief) -> list[Fact]:
        facts = self._file.about(scene.objects, brief.topic) if self._file else ()
        answer = brief.answer
        return list(
            islice((f for f in facts if not answer or find_phrase(answer, f"{f.text} {f.aim or ''}")), FACTS)
        )

    def _usable(self, fact: Fact) -> bool:
        return self._intake.fits("fact", fact.text) and not (self._guarded and find_personal(fact.text))
