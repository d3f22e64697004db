"""Ask: the GPT-2 decoder words the question. It also writes captions and triplets."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from kcvqg.briefs import Brief, Intake
from kcvqg.bundle import Bundle
from kcvqg.decode import Draft, complete
from kcvqg.engine import Engine
from kcvqg.errors import KcvqgError
from kcvqg.prompts import CAPTION_TASK, PARSE_TASK, decoder_prompt, sentence
from kcvqg.records import Fact
from kcvqg.rules import Rules
from kcvqg.tokens import Tokenizer
from kcvqg.triplets import Triplet, read_triplet
from kcvqg.vision import Focus

LENGTH = 128  # cache slots for the prompt and the question
QUESTION_TOKENS = 32
CAPTION_TOKENS = 24
DRAFTS, POLISHED_DRAFTS = 16, 2  # the most for one question, and how many are rewritten for a mere blemish
CACHED_WORDS = 4096


@dataclass(frozen=True)
class Order:
    """One question to word."""

    row: int  # of the Focus
    brief: Brief
    objects: Sequence[str]
    fact: Fact | None = None
    avoid: Sequence[str] = ()  # words

    @property
    def answer(self) -> str | None:
        return self.brief.answer or (self.fact.aim if self.fact else None)

    @property
    def prompt(self) -> str:
        return decoder_prompt(
            self.objects, self.brief.topic, self.fact.text if self.fact else None, self.answer
        )

    @property
    def lead(self) -> str:
        """The type is written for the decoder as the question's start, so it is always the first word."""
        return f" {self.brief.type}" if self.brief.type else ""


class Decoder:
    def __init__(self, bundle: Bundle, engine: Engine, *, guarded: bool = True) -> None:
        self._tokenizer, self._guarded = Tokenizer(bundle.tokenizer("decoder")), guarded
        self._model = engine.language_model("decoder", LENGTH)
        self._encode_word = lru_cache(CACHED_WORDS)(self._tokenizer.encode)
        self.intake = Intake(self._tokenizer)

    def questions(self, orders: Sequence[Order], focus: Focus) -> list[str]:
        rules = [Rules.of(order.brief, order.answer, guarded=self._guarded) for order in orders]
        drafts = {
            index: Draft(order.prompt + order.lead, (), self._bans(order, rule))
            for index, (order, rule) in enumerate(zip(orders, rules, strict=True))
        }
        texts = [""] * len(orders)
        for attempt in range(DRAFTS):
            rows = [orders[index].row for index in drafts]
            rests = self._complete(list(drafts.values()), "?", QUESTION_TOKENS, focus, rows)
            for (index, draft), rest in zip(list(drafts.items()), rests, strict=True):
                lead = orders[index].lead
                texts[index] = sentence(lead + rest, "?")
                fault = rules[index].fault(lead + rest, polish=attempt < POLISHED_DRAFTS)
                if fault is None:
                    del drafts[index]
                    continue
                kept = rest[: max(fault.start - len(lead), 0)].rstrip()
                offending = self._tokenizer.encode(rest[len(kept) :])[:1]
                # Each once, or repeats would push earlier bans out of the sequence's few places.
                banned = list(dict.fromkeys([*draft.banned, *self._tokens(fault.avoid), *offending]))
                drafts[index] = Draft(
                    draft.prompt, self._tokenizer.encode(kept)[: QUESTION_TOKENS - 1], banned
                )
            if not drafts:
                return texts
        raise KcvqgError(
            f"every question on {orders[min(drafts)].brief.topic!r} was personal or held its answer: "
            "change the topic, the type or the answer"
        )

    def captions(self, objects: Sequence[Sequence[str]], focus: Focus) -> list[str]:
        drafts = [Draft(decoder_prompt(names, CAPTION_TASK)) for names in objects]
        texts = self._complete(drafts, ".", CAPTION_TOKENS, focus, range(len(drafts)))
        return [sentence(text, ".") for text in texts]

    def triplet(self, objects: Sequence[str], question: str, focus: Focus) -> Triplet:
        draft = Draft(decoder_prompt(objects, PARSE_TASK, question))
        if triplet := read_triplet(self._complete([draft], "\n", QUESTION_TOKENS, focus, [0])[0]):
            return triplet
        raise KcvqgError(f"found no triplet in {question!r}: ask what a thing is, has, does or is for")

    def _bans(self, order: Order, rules: Rules) -> list[int]:
        avoided = dict.fromkeys(self._encode_word(f" {word}")[0] for word in order.avoid)
        return [*avoided, *self._tokens(rules.words_to_avoid())]

    def _tokens(self, words: Sequence[str]) -> list[int]:
        """Of the words that are one token. A longer word's first token would take other words with it."""
        spellings = (self._encode_word(f" {form}") for word in words for form in (word.lower(), word.title()))
        return list(dict.fromkeys(tokens[0] for tokens in spellings if len(tokens) == 1))

    def _complete(
        self, drafts: Sequence[Draft], end: str, limit: int, focus: Focus, rows: Sequence[int]
    ) -> list[str]:
        memory = {"memory_keys": focus.keys, "memory_values": focus.values}
        if list(rows) != list(range(len(focus.attention))):
            memory = {name: [tensor[row] for row in rows] for name, tensor in memory.items()}
        return [each.text for each in complete(self._model, self._tokenizer, drafts, end, limit, memory)]
