"""Several questions for one request that really differ."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from kcvqg.wording import Order
from kcvqg.words import WORD, content_words, find_phrase, stems

MAX_COUNT = 10
ALIKE = 0.6  # the share of their content words in common, from which two questions count as one
ROUNDS = 3  # for each question wanted


def alike(first: str, second: str) -> bool:
    one, other = stems(first), stems(second)
    return len(one & other) >= ALIKE * len(one | other)


def different_questions(
    orders: Sequence[Order], count: int, word: Callable[[Sequence[Order]], list[str]]
) -> list[tuple[Order, str]]:
    """`orders` has one for each candidate, best first.

    Each fact gives a question, unless "no knowledge" is best. Any more come without a fact, and without
    the key words of those before them.
    """
    free = next(order for order in orders if not order.fact)
    waiting = [orders[0], *filter(_can_follow, orders[1:])] if orders[0].fact else []
    found: list[tuple[Order, str]] = []
    for _ in range(ROUNDS * count):
        if not (missing := count - len(found)):
            break
        batch, waiting = waiting[:missing] or [free], waiting[missing:]
        for order, text in zip(batch, word(batch), strict=True):
            if not any(alike(text, earlier) for _, earlier in found):
                found.append((order, text))
            free = replace(free, avoid=(*free.avoid, *_key_words(free, text)))
    return found


def _can_follow(order: Order) -> bool:
    """A fact without the caller's answer would lead to another answer."""
    return bool(order.fact and (not order.brief.answer or find_phrase(order.brief.answer, order.fact.text)))


def _key_words(order: Order, text: str) -> list[str]:
    """The photo's objects count only where no other word is new, since they tie a question to the photo."""
    kept = stems(f"{order.brief.topic} many much kind type")
    words = [word[0] for word in content_words(text) if not stems(word[0]) & kept]
    objects = stems(" ".join(order.objects))
    others = [word for word in words if word not in order.avoid and not stems(word) & objects]
    found = others or words or WORD.findall(text)[-1:]
    return [form for word in found for form in (word, word.removesuffix("s")) if form]
