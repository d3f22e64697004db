"""Ask: the GPT-2 decoder words the question. It also writes captions and triplets."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter

from kcvqg.briefs import Brief, Intake
from kcvqg.bundle import Bundle
from kcvqg.decode import Completion, Draft, complete
from kcvqg.engine import Engine
from kcvqg.errors import KcvqgError, or_raise
from kcvqg.grammar import blemishes, mended
from kcvqg.prompts import CAPTION_TASK, PARSE_TASK, decoder_prompt, sentence
from kcvqg.records import Fact
from kcvqg.rules import Fault, Rules
from kcvqg.tokens import Tokenizer
from kcvqg.triplets import Triplet, read_triplet
from kcvqg.vision import Focus

LENGTH = 128  # cache slots for the prompt and the question
QUESTION_TOKENS = 32
CAPTION_TOKENS = 24
DRAFTS, PASSABLE_DRAFTS = 16, 3  # the most for one question, and the most of them that keep the rules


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
        self.intake = Intake(self._tokenizer)

    def questions(self, orders: Sequence[Order], focus: Focus) -> list[str]:
        return list(map(or_raise, self.each_question(orders, focus)))

    def each_question(self, orders: Sequence[Order], focus: Focus) -> list[str | KcvqgError]:
        rules = [Rules.of(order.brief, order.answer, guarded=self._guarded) for order in orders]
        drafts = {
            index: Draft(order.prompt + order.lead, (), self._bans(order, rule))
            for index, (order, rule) in enumerate(zip(orders, rules, strict=True))
        }
        passable: list[list[tuple[int, str]]] = [[] for _ in orders]  # each with its blemishes' weight
        for _ in range(DRAFTS):
            rows = [orders[index].row for index in drafts]
            written = self._complete(list(drafts.values()), "?", QUESTION_TOKENS, focus, rows)
            for index, rest in zip(list(drafts), written, strict=True):
                order = orders[index]
                text, fault = _checked(order.lead, rest.text, rules[index])
                if not fault:
                    found = blemishes(text, order.objects, finished=rest.finished)
                    passable[index].append((sum(each.weight for each in found), text))
                    fault = found[0] if found and len(passable[index]) < PASSABLE_DRAFTS else None
                if fault:
                    drafts[index] = self._redraft(drafts[index], order.lead, text, fault)
                else:
                    del drafts[index]
            if not drafts:
                break
        return [
            sentence(min(found, key=itemgetter(0))[1], "?")
            if found
            else KcvqgError(
                f"every question on {order.brief.topic!r} was personal or held its answer: "
                "change the topic, the type or the answer"
            )
            for order, found in zip(orders, passable, strict=True)
        ]

    def captions(self, objects: Sequence[Sequence[str]], focus: Focus) -> list[str]:
        drafts = [Draft(decoder_prompt(names, CAPTION_TASK)) for names in objects]
        written = self._complete(drafts, ".", CAPTION_TOKENS, focus, range(len(drafts)))
        return [sentence(each.text, ".") for each in written]

    def triplet(self, objects: Sequence[str], question: str, focus: Focus) -> Triplet:
        draft = Draft(decoder_prompt(objects, PARSE_TASK, question))
        if triplet := read_triplet(self._complete([draft], "\n", QUESTION_TOKENS, focus, [0])[0].text):
            return triplet
        raise KcvqgError(f"found no triplet in {question!r}: ask what a thing is, has, does or is for")

    def _redraft(self, draft: Draft, lead: str, text: str, fault: Fault) -> Draft:
        kept = text[len(lead) : fault.start].rstrip()
        offending = self._tokenizer.encode(text[len(lead) + len(kept) :])[:1]
        banned = _latest([*self._tokens(fault.avoid), *draft.banned, *offending])
        return Draft(draft.prompt, self._tokenizer.encode(kept)[: QUESTION_TOKENS - 1], banned)

    def _bans(self, order: Order, rules: Rules) -> list[int]:
        avoided = (self.intake.word_tokens(word)[0] for word in order.avoid)
        return _latest([*self._tokens(rules.words_to_avoid()), *avoided])

    def _tokens(self, words: Sequence[str]) -> list[int]:
        """Of the words that are one token. A longer word's first token would take other words with it."""
        spellings = (self.intake.word_tokens(form) for word in words for form in (word.lower(), word.title()))
        return [tokens[0] for tokens in spellings if len(tokens) == 1]

    def _complete(
        self, drafts: Sequence[Draft], end: str, limit: int, focus: Focus, rows: Sequence[int]
    ) -> list[Completion]:
        memory = {"memory_keys": focus.keys, "memory_values": focus.values}
        if list(rows) != list(range(len(focus.attention))):
            memory = {name: [tensor[row] for row in rows] for name, tensor in memory.items()}
        return complete(self._model, self._tokenizer, drafts, end, limit, memory)


def _checked(lead: str, rest: str, rules: Rules) -> tuple[str, Fault | None]:
    """A mend that breaks a rule is undone, since no ban could stop it from coming back."""
    text = mended(draft := lead + rest, typed=bool(lead))
    fault = rules.fault(text)
    return (draft, rules.fault(draft)) if fault and text != draft else (text, fault)


def _latest(bans: list[int]) -> list[int]:
    """Each ban once, in its last place, since a sequence holds only the last few.

    So a rule's words go first: they merely save drafts, as every text is checked anyway.
    """
    return list(dict.fromkeys(reversed(bans)))[::-1]
