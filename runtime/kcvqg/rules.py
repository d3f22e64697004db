"""What a question must not do. The decoder rewrites a draft from its first fault on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from kcvqg.briefs import Brief
from kcvqg.personal import GENDERED_WORDS, find_personal, invites_personal
from kcvqg.words import content_words, find_phrase


@dataclass(frozen=True)
class Fault:
    start: int  # in the draft. The token there is banned
    avoid: Sequence[str] = ()  # further words to ban
    weight: int = 1  # where every draft has a blemish, the lightest is taken


@dataclass(frozen=True)
class Rules:
    answer: str | None
    guarded: bool  # against personal questions
    invited: bool  # the topic or the answer invites one

    @classmethod
    def of(cls, brief: Brief, aim: str | None, *, guarded: bool) -> Self:
        """`aim` is the caller's answer or else the fact's."""
        answer = None if aim and brief.type and find_phrase(aim, brief.type) else aim
        return cls(answer, guarded, guarded and invites_personal(brief.topic, aim))

    def words_to_avoid(self) -> list[str]:
        """Banned from the start, which saves most rewriting."""
        words = [word[0] for word in content_words(self.answer or "")]
        return [*(words if len(words) == 1 else ()), *(GENDERED_WORDS if self.invited else ())]

    def fault(self, draft: str) -> Fault | None:
        if self.guarded and (personal := find_personal(draft, invited=self.invited)):
            return Fault(personal.start(personal.lastgroup or 0), GENDERED_WORDS)
        if self.answer and (leak := find_phrase(self.answer, draft)):
            return Fault(leak.start())
        return None
