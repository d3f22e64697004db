"""Comparing English texts by their words."""

import re

WORD = re.compile(r"\w+")
_FILLER = re.compile(
    r"an?|the|to|of|in|on|at|its?|and|or|for|with|by|from|as|is|are|was|were|be|do|does|did|has|have|s"
    r"|can|could|would|should|might|will|may|must|this|that|these|those|like|one|there|here|they|their|your?"
    r"|what|which|who|why|how|where|when",
    re.IGNORECASE,
)
# What is left of a plural's "es" once its "s" is gone, with any "s" that the singular loses too.
_ENDING = re.compile(r"(?:(?<=.[xzho])e|(.[su]|ga|len|canva|iri|manti|atla|cero|thermo)se)$")
_ARTICLE = r"(?:an?|the)\s+"


def stem(word: str) -> str:
    """The same for a noun's singular and its regular plural, but not for a van and a vane."""
    return _ENDING.sub(r"\1", re.sub(r"(?<=..)ie$", "y", word.lower().removesuffix("s")))


def content_words(text: str) -> list[re.Match[str]]:
    return [word for word in WORD.finditer(text) if not _FILLER.fullmatch(word[0])]


def stems(text: str) -> set[str]:
    return {stem(word[0]) for word in content_words(text)}


def find_phrase(phrase: str, text: str) -> re.Match[str] | None:
    """Where `phrase` last stands in `text`, in any case, with or without its article or an ending."""
    words = WORD.findall(bare := re.sub(f"^{_ARTICLE}", "", phrase, flags=re.IGNORECASE))
    if not words:
        return None
    words[-1] = re.sub(r"(?<=..[^s])s$", "", words[-1])
    article = "" if bare == phrase else f"(?:{_ARTICLE})?"
    ending = r"\w*" if len(words[-1]) > 4 else "(?:e?s)?"  # "skate" gives "skater" away; "car" not "carry"
    body = r"\W+".join(words)
    return [None, *re.finditer(rf"\b{article}{body}{ending}\b", text, re.IGNORECASE)][-1]


def name_key(name: str) -> str:
    """The same however a name is spaced, capitalized or made plural."""
    return " ".join(map(stem, WORD.findall(name)))
