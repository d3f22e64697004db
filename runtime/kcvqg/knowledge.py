"""Know: the LLM writes facts about a photo's objects and the topic."""

import re
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Protocol

from kcvqg.bundle import Bundle
from kcvqg.decode import Completion, Draft, complete
from kcvqg.engine import Engine
from kcvqg.memo import Memo
from kcvqg.prompts import AIM, FACT_INSTRUCTION, fact_prompt, scene_context, sentence
from kcvqg.records import Fact
from kcvqg.tags import OBJECTS
from kcvqg.tokens import Tokenizer

FACT_TOKENS = 24
CACHED_FACTS = 16384
# Cache slots for the instruction, a prompt and a fact. Attention reads them all, so they are kept few.
LENGTHS = {"objects": 64, "scene": 128}
KINDS = ("why", "how", "where", "which", "who", "when")  # of question that a fact can be written for
_NO_SUBJECT = re.compile(r"yes|no|none|\d\d?", re.IGNORECASE)  # answers that no fact can be built around

Prompts = tuple[str, ...]  # those of one request


class FactWriter(Protocol):
    def __call__(self, requests: Sequence[Prompts]) -> list[list[Fact]]: ...


def fact_prompts(
    objects: Sequence[str],
    topic: str,
    type: str | None = None,
    answer: str | None = None,
    caption: str | None = None,
) -> Prompts:
    """One for each object. Where there are fewer than five, further ones ask for other kinds of fact."""
    if answer and _NO_SUBJECT.fullmatch(answer):
        answer = None
    if type and type.lower() not in ("what", *KINDS):
        type = None
    context = "" if caption is None else scene_context(caption, objects)
    kinds = [type] if type else [None, *KINDS]
    prompts = (context + fact_prompt(name, topic, kind, answer) for kind in kinds for name in objects)
    return tuple(islice(prompts, OBJECTS))


def whole_facts(completions: Iterable[Completion]) -> list[Fact]:
    """The different facts, without those that were cut off."""
    facts: dict[str, Fact] = {}
    for each in completions:
        text = sentence(each.text.replace(AIM, " "), ".")
        aim = each.text.rpartition(AIM)[2].strip(" .") if AIM in each.text else ""
        if each.finished and " " in text:
            facts.setdefault(text, Fact(text, aim or None))
    return list(facts.values())


class GraphFacts:
    """The bundle's LLM. A fact depends on its own prompt alone, so each is cached alone."""

    def __init__(self, bundle: Bundle, engine: Engine, length: int) -> None:
        tokenizer = Tokenizer(bundle.tokenizer("llm"))
        model = engine.language_model("llm", length, tokenizer.encode(FACT_INSTRUCTION))
        self._facts: Memo[str, Completion] = Memo(
            lambda prompts: complete(model, tokenizer, list(map(Draft, prompts)), "\n", FACT_TOKENS),
            CACHED_FACTS,
        )

    def __call__(self, requests: Sequence[Prompts]) -> list[list[Fact]]:
        written = iter(self._facts([prompt for prompts in requests for prompt in prompts]))
        return [whole_facts(islice(written, len(prompts))) for prompts in requests]
