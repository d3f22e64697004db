"""Ask: the GPT-2 decoder words the question, and the caption for `knowledge="scene"`."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from kcvqg.bundle import Bundle
from kcvqg.decode import complete
from kcvqg.engine import Engine
from kcvqg.errors import KcvqgError
from kcvqg.prompts import CAPTION_TOPIC, decoder_prompt, plain_topic, sentence
from kcvqg.tokens import Tokenizer
from kcvqg.vision import Focus

LENGTH = 128  # cache slots for the prompt and the question
QUESTION_TOKENS = 32
CAPTION_TOKENS = 24
MAX_CHARACTERS = 200
MAX_TOKENS = {"topic": 16, "type": 4, "answer": 20, "fact": 36}


@dataclass(frozen=True)
class Brief:
    """A request's text, checked and tidied."""

    topic: str
    type: str | None
    answer: str | None


class Decoder:
    def __init__(self, bundle: Bundle, engine: Engine) -> None:
        self._tokenizer = Tokenizer(bundle.tokenizer("decoder"))
        self._model = engine.language_model("decoder", LENGTH)

    def brief(self, topic: str, type: str | None, answer: str | None) -> Brief:
        topic = plain_topic(_tidy("topic", topic))
        if not any(character.isalnum() for character in topic):
            raise KcvqgError('the topic is empty: give one, such as "history"')
        type = _tidy("type", type).capitalize()
        if type and not type.replace("'", "").isalpha():
            raise KcvqgError(f'the type is the question\'s first word, such as "where", not {type!r}')
        answer = _tidy("answer", answer)
        for field, text in {"topic": topic, "type": type, "answer": answer}.items():
            if not self.fits(field, text):
                raise KcvqgError(f"the {field} is longer than {MAX_TOKENS[field]} tokens: shorten it")
        return Brief(topic, type or None, answer or None)

    def fits(self, field: str, text: str) -> bool:
        return len(self._tokenizer.encode(f" {text}")) <= MAX_TOKENS[field]

    def questions(
        self,
        briefs: Sequence[Brief],
        objects: Sequence[Sequence[str]],
        facts: Sequence[str | None],
        focus: Focus,
    ) -> list[str]:
        # The type is written for the decoder as the question's start, so it is always the first word.
        leads = [f" {brief.type}" if brief.type else "" for brief in briefs]
        prompts = [
            decoder_prompt(names, brief.topic, fact, brief.answer) + lead
            for brief, names, fact, lead in zip(briefs, objects, facts, leads, strict=True)
        ]
        rests = self._complete(prompts, "?", QUESTION_TOKENS, focus)
        return [sentence(lead + rest, "?") for lead, rest in zip(leads, rests, strict=True)]

    def captions(self, objects: Sequence[Sequence[str]], focus: Focus) -> list[str]:
        prompts = [decoder_prompt(names, CAPTION_TOPIC) for names in objects]
        return [sentence(text, ".") for text in self._complete(prompts, ".", CAPTION_TOKENS, focus)]

    def _complete(self, prompts: Sequence[str], end: str, limit: int, focus: Focus) -> list[str]:
        memory = {"memory_keys": focus.keys, "memory_values": focus.values}
        return [each.text for each in complete(self._model, self._tokenizer, prompts, end, limit, memory)]


def _tidy(field: str, text: str | None) -> str:
    if text is None:
        return ""
    if not isinstance(text, str):
        raise KcvqgError(f"the {field} must be text, not {type(text).__name__}")
    if len(text) > MAX_CHARACTERS:
        raise KcvqgError(f"the {field} is longer than {MAX_CHARACTERS} characters: shorten it")
    # Format characters, such as a zero-width space, come along unseen when text is pasted.
    visible = "".join(character for character in text if unicodedata.category(character) != "Cf")
    text = " ".join(unicodedata.normalize("NFC", visible).split())
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in text):
        raise KcvqgError(f"the {field} holds control characters or bytes that are not UTF-8: retype it")
    return text
