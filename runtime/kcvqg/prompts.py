"""Every text format that the models see, shared by training, export and the runtime."""

import re
from collections.abc import Sequence

NO_KNOWLEDGE = "no knowledge"
CAPTION_TOPIC = "caption"
PROMPT_OBJECTS = 3  # how many of the photo's objects the decoder is told

FACT_INSTRUCTION = "A short true fact that links each object to its topic.\n"
# The bundle's LLM is tuned to the format. Any other LLM learns it from these model-written examples.
WORKED_FACTS = (
    ("owl", "biology", "Owls have soft feathers that let them fly silently"),
    ("ladder", "safety", "A ladder should stand on firm, level ground"),
    ("bread", "chemistry", "Bread rises because yeast gives off carbon dioxide"),
    ("bicycle", "history", "The first bicycles had no pedals"),
    ("violin", "geography", "The most famous violins were made in Italy"),
    ("window", "physics", "Windows let light through but trap heat inside"),
)


def plain_topic(topic: str) -> str:
    return " ".join(topic.replace("_", " ").lower().split())


def sentence(text: str, end: str) -> str:
    """`text` with single spaces, a capital and `end` as its only closing mark."""
    text = re.sub(r"^[\s.?!]+|[\s.?!]+$", "", " ".join(text.split()))
    return text[:1].upper() + text[1:] + end


def tag_prompt(name: str) -> str:
    return f"a photo of {'an' if name[0] in 'aeiou' else 'a'} {name}"


def fact_prompt(name: str, topic: str, context: str = "") -> str:
    """Follows FACT_INSTRUCTION. The LLM goes on with `fact_line`."""
    return f"{context}{name} + {topic}:"


def fact_line(fact: str) -> str:
    """The line break ends a fact: a period may stand inside one, and a closing one would cost a step."""
    return f" {sentence(fact, '')}\n"


def scene_context(caption: str, objects: Sequence[str]) -> str:
    return f"Scene: {caption} Objects: {', '.join(objects)}.\n"


def worked_instruction() -> str:
    lines = (fact_prompt(name, topic) + fact_line(fact) for name, topic, fact in WORKED_FACTS)
    return FACT_INSTRUCTION + "".join(lines)


def decoder_prompt(
    objects: Sequence[str], topic: str, fact: str | None = None, answer: str | None = None
) -> str:
    """The decoder goes on with a space and the question. No field can hold a line break."""
    fields = {
        "Photo": ", ".join(objects[:PROMPT_OBJECTS]),
        "Fact": fact and fact.removesuffix("."),
        "Topic": topic,
        "Answer": answer,
    }
    return "".join(f"{label} {value}\n" for label, value in fields.items() if value) + "Q"
