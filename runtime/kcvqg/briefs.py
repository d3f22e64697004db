"""A request's text, checked and tidied."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from kcvqg.errors import KcvqgError
from kcvqg.prompts import plain_topic, sentence
from kcvqg.tokens import Codec
from kcvqg.triplets import MASK, Triplet, relation_named
from kcvqg.words import WORD, find_phrase

MAX_CHARACTERS = 400
CACHED_WORDS = 16384
MAX_TOKENS = {"topic": 16, "type": 4, "answer": 20, "object": 8, "fact": 48, "question": 48}
MAX_TOKENS |= dict.fromkeys(Triplet._fields, 20)


@dataclass(frozen=True)
class Brief:
    topic: str
    type: str | None = None
    answer: str | None = None


class Intake:
    """Refuses what is too long for the decoder, whose tokenizer `codec` is."""

    def __init__(self, codec: Codec) -> None:
        self.word_tokens = lru_cache(CACHED_WORDS)(lambda word: tuple(codec.encode(f" {word}")))

    def fits(self, field: str, text: str) -> bool:
        """No token spans a space, so a long facts file needs each word encoded only once."""
        limit = MAX_TOKENS[field]
        return len(text.encode()) < limit or sum(map(len, map(self.word_tokens, text.split()))) <= limit

    def optional(self, field: str, text: object) -> str | None:
        tidy = _tidy(field, text)
        if not self.fits(field, tidy):
            raise KcvqgError(f"the {field} is longer than {MAX_TOKENS[field]} tokens: shorten it")
        return tidy or None

    def required(self, field: str, text: object) -> str:
        tidy = self.optional(field, text) or ""
        if not any(character.isalnum() for character in tidy):
            raise KcvqgError(f"the {field} is empty: give one in words")
        return tidy

    def name(self, field: str, text: object) -> str:
        """A topic or an object, whose case, spacing and underscores do not matter."""
        return self.required(field, plain_topic(_tidy(field, text)))

    def brief(self, topic: str, type: str | None, answer: str | None) -> Brief:
        topic, type = self.name("topic", topic), self.optional("type", _tidy("type", type).capitalize())
        if type and not type.replace("'", "").isalpha():
            raise KcvqgError(f'the type is the question\'s first word, such as "where", not {type!r}')
        answer = self.optional("answer", answer)
        if type and answer and find_phrase(answer, type):
            raise KcvqgError(
                f"a question that starts with {type!r} would hold its answer: change one of them"
            )
        return Brief(topic, type, answer)

    def question(self, text: object) -> str:
        return sentence(self.required("question", text), "?")

    def triplet(self, triplet: object) -> Triplet:
        if isinstance(triplet, str) or not isinstance(triplet, Sequence) or len(triplet) != 3:
            raise KcvqgError(f"a triplet is three texts, such as ({MASK!r}, 'UsedFor', 'store spices')")
        head, relation, tail = map(self.required, Triplet._fields, triplet)
        ends = [
            MASK if end.upper() == MASK else " ".join(WORD.findall(plain_topic(end))) for end in (head, tail)
        ]
        if ends.count(MASK) != 1:
            raise KcvqgError(f"either a triplet's head or its tail must be {MASK}: the end to ask for")
        return Triplet(ends[0], relation_named(relation), ends[1])


def _tidy(field: str, text: object) -> str:
    if text is None:
        return ""
    if not isinstance(text, str):
        raise KcvqgError(f"the {field} must be text, not {type(text).__name__}")
    if len(text) > MAX_CHARACTERS:
        raise KcvqgError(f"the {field} is longer than {MAX_CHARACTERS} characters: shorten it")
    if text.isascii() and text.isprintable():
        return " ".join(text.split())
    # Format characters, such as a zero-width space, come along unseen when text is pasted.
    visible = "".join(character for character in text if unicodedata.category(character) != "Cf")
    text = " ".join(unicodedata.normalize("NFC", visible).split())
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in text):
        raise KcvqgError(f"the {field} holds control characters or bytes that are not UTF-8: retype it")
    return text
