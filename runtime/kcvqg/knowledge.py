"""Know: the LLM writes a fact about each of a photo's objects and the topic."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Protocol

from kcvqg.bundle import Bundle
from kcvqg.decode import Completion, complete
from kcvqg.engine import Engine
from kcvqg.memo import Memo
from kcvqg.prompts import FACT_INSTRUCTION, fact_prompt, scene_context, sentence
from kcvqg.tokens import Tokenizer

FACT_TOKENS = 24
CACHED_FACTS = 16384
# Cache slots for the instruction, a prompt and a fact. Attention reads them all, so they are kept few.
LENGTHS = {"objects": 64, "scene": 128}

Prompts = tuple[str, ...]  # those of one request


class FactWriter(Protocol):
    def __call__(self, requests: Sequence[Prompts]) -> list[list[str]]: ...


def fact_prompts(objects: Sequence[str], topic: str, caption: str | None = None) -> Prompts:
    context = "" if caption is None else scene_context(caption, objects)
    return tuple(fact_prompt(name, topic, context) for name in objects)


def whole_facts(completions: Iterable[Completion]) -> list[str]:
    """The different facts, without those that were cut off."""
    facts = (sentence(each.text, ".") for each in completions if each.finished)
    return list(dict.fromkeys(fact for fact in facts if " " in fact))


class GraphFacts:
    """The bundle's LLM. A fact depends on its own prompt alone, so each is cached alone."""

    def __init__(self, bundle: Bundle, engine: Engine, length: int) -> None:
        tokenizer = Tokenizer(bundle.tokenizer("llm"))
        model = engine.language_model("llm", length, tokenizer.encode(FACT_INSTRUCTION))
        self._facts: Memo[str, Completion] = Memo(
            lambda prompts: complete(model, tokenizer, prompts, "\n", FACT_TOKENS), CACHED_FACTS
        )

    def __call__(self, requests: Sequence[Prompts]) -> list[list[str]]:
        written = iter(self._facts([prompt for prompts in requests for prompt in prompts]))
        return [whole_facts(islice(written, len(prompts))) for prompts in requests]
