"""Every text format that the models see, shared by training, export and the runtime."""

import re
from collections.abc import Sequence

from kcvqg.words import find_phrase

NO_KNOWLEDGE = "no knowledge"
# The decoder's other tasks. A caller's topic is lower case, so it cannot be one of them.
CAPTION_TASK, TRIPLET_TASK, PARSE_TASK = "Caption", "Triplet", "Parse"
QUESTION_LABEL = "Q"
PROMPT_OBJECTS = 3  # how many of the photo's objects the decoder is told

FACT_INSTRUCTION = "True facts\n"
AIM = "|"  # in the LLM's line, it stands before the closing words, which are what to ask for
# The bundle's LLM is tuned to the format. Any other LLM learns it from these model-written examples.
WORKED_FACTS = (
    ("owl", "biology", None, None, "Owls fly silently thanks to | their soft feathers"),
    ("ladder", "safety", "where", None, "A ladder should stand | on firm, level ground"),
    ("bread", "chemistry", "why", None, "Bread rises | because yeast gives off gas"),
    ("violin", "geography", None, "Italy", "The most famous violins were made in Italy"),
    ("bicycle", "history", "how", None, "The first bicycles were moved | by pushing with the feet"),
    ("window", "physics", None, None, "Windows let light through but trap | heat"),
)


def plain_topic(topic: str) -> str:
    return " ".join(topic.replace("_", " ").lower().split())


def sentence(text: str, end: str) -> str:
    """`text` with single spaces, a capital and `end` as its only closing mark."""
    text = re.sub(r"^[\s.?!]+|[\s.?!]+$", "", " ".join(text.split()))
    return text[:1].upper() + text[1:] + end


def tag_prompt(name: str) -> str:
    return f"a photo of {'an' if name[0] in 'aeiou' else 'a'} {name}"


def fact_prompt(name: str, topic: str, type: str | None = None, answer: str | None = None) -> str:
    """Follows FACT_INSTRUCTION. The LLM goes on with a `fact_line` that suits the type and has the answer."""
    return f"{name} + {topic}" + (f", {type.lower()}" if type else "") + (f" = {answer}:" if answer else ":")


def fact_line(fact: str, aim: str | None = None) -> str:
    """The line break ends a fact: a period may stand inside one, and a closing one would cost a step."""
    fact = sentence(fact, "")
    return f" {fact[: -len(aim)]}{AIM} {fact[-len(aim) :]}\n" if aim else f" {fact}\n"


def scene_context(caption: str, objects: Sequence[str]) -> str:
    return f"Scene: {caption} Objects: {', '.join(objects)}.\n"


def worked_instruction() -> str:
    lines = (
        fact_prompt(name, topic, type, answer) + fact_line(fact)
        for name, topic, type, answer, fact in WORKED_FACTS
    )
    return "A short true fact that links each object to its topic.\n" + "".join(lines)


def decoder_prompt(
    objects: Sequence[str], topic: str, fact: str | None = None, answer: str | None = None
) -> str:
    """The decoder goes on with a space and the question. No field can hold a line break.

    The answer is cut out of the fact, so that the decoder sees what to ask for and cannot copy it.
    """
    if fact and answer and (gap := find_phrase(answer, fact)):
        fact = f"{fact[: gap.start()]}_{fact[gap.end() :]}"
    fields = {
        "Photo": ", ".join(objects[:PROMPT_OBJECTS]),
        "Fact": fact and fact.removesuffix("."),
        "Topic": topic,
        "Answer": answer,
    }
    return "".join(f"{label} {value}\n" for label, value in fields.items() if value) + QUESTION_LABEL
