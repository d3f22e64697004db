"""The decoder's common slips of English. Some are mended in place; the others call for another draft."""

import re
from collections.abc import Iterator, Sequence

from kcvqg.rules import Fault
from kcvqg.words import content_words, stem

BROKEN, CUT_OFF = 2, 8  # weights. A repeated word, which may well be right, weighs 1

_SINGULAR_VERBS = {"do": "does", "are": "is", "were": "was"}
_PLURAL_VERBS = {singular: plural for plural, singular in _SINGULAR_VERBS.items()}
_VERB = "(?i:do|does|did|is|are|was|were|can|could|would|should|will|might|may|must)"
_PLURAL = (
    r"(?!(?:has|was|its|does|always|sometimes|perhaps|\w+(?:doors|stairs|ics)|gas|canvas|atlas|lens|series"
    r"|species|news|sports|clothes|christmas|thermos|rhinoceros)\b)(?:[a-z]+[^\Wsiu]s|skis|taxis|people|children)(?![\w'-])"
)
_OWNER = r"(?:(?!(?:like|of|in|on|to|an?|the)\b)[\w-]+ ){0,2}(?!it')[\w-]+'s"
# Only the first verb surely stands before its subject: "Why do skaters do this trick?"
_OPENING = re.compile(rf"( ?(?:(?:Wh|How)\w*(?: [\w-]+){{0,2}}? )??)({_VERB}) (.*)")
_ONE = re.compile(r"(?:this|an?) (?!(?:few|lot|couple|pair|group|number)\b|.*(?:'|,| and | or ))")
_MANY = re.compile(rf"(?:this|(?:this|the|an?) {_OWNER}) {_PLURAL}")
_DO_BE = re.compile(
    rf"^( ?Do(?:es)? (?:(?!(?:to|{_VERB}) )\S+ )+?)be(?= \w+(?:ed|en|wn|lt|pt|ld|ade|eard)\b)"
)
_BROKEN = re.compile(
    r"'s (?P<second_owner>[\w-]+)'s|\b(?P<open_end>an?|the|and|or)$"
    # These openings leave no gap for a closing preposition, as "what" does.
    rf"|^ ?(?:{_VERB}|Why|When|Where(?=.* of$)|How(?= {_VERB} ))\b(?!.* (?:wh\w+|how|that|to) )"
    r".* (?!\w+ed in$|care)(?P<stranded>\w+ (?:of|from|with|for|in|into|as))$"
)


def mended(draft: str, *, typed: bool) -> str:
    """With `typed`, the first word is the caller's and stays."""
    draft = _agreed(_without_echo(draft), typed=typed)
    return _DO_BE.sub(r"\1get", draft)  # "Do castles be built of stone?"


def blemishes(draft: str, objects: Sequence[str], *, finished: bool) -> list[Fault]:
    """Of a mended draft, from left to right."""
    found = [Fault(slip.start(slip.lastgroup or 0), weight=BROKEN) for slip in _BROKEN.finditer(draft)]
    if _agreed(draft, typed=False) != draft:  # the type is the verb, so it needs another subject
        found.append(Fault(draft.index(" ", 1), weight=BROKEN))
    if not finished:  # it rambled on to the token limit, so its second half goes
        found.append(Fault(len(draft[: len(draft) // 2].rpartition(" ")[0]), weight=CUT_OFF))
    for word in _repeats(draft, objects):
        found.append(Fault(word.start(), (word[0], word[0].removesuffix("s"), f"{word[0]}s")))
    return sorted(found, key=lambda fault: fault.start)


def _agreed(draft: str, *, typed: bool) -> str:
    """With the first verb, and a "this" after it, in the subject's number."""
    if not (opening := _OPENING.fullmatch(draft)):
        return draft
    before, verb, rest = opening.groups()
    first, forms = not before.strip(), {}
    if _MANY.match(rest):
        forms, rest = _PLURAL_VERBS, re.sub(f"^this (?={_PLURAL})", "these ", rest)
    elif _ONE.match(rest) and (first or verb == "do"):  # people do ask "What colors are this bus?"
        forms = _SINGULAR_VERBS
    if not (form := forms.get(verb.lower())):
        return f"{before}{verb} {rest}"
    return draft if typed and first else f"{before}{form.title() if first else form} {rest}"


def _without_echo(draft: str) -> str:
    """Cuts "the tail of this cat's tail" to "the tail of this cat". A new draft would name another part."""
    ends = {word.start(): word.end() for word in _repeats(draft, ())}
    for mark in re.finditer("(?<! it)'s", draft):
        end = mark.end()
        while end + 1 in ends:
            end = ends[end + 1]
        if end > mark.end() and " " in draft[1 : mark.start()]:  # the first word may be the type
            return _without_echo(draft[: mark.start()] + draft[end:])
    return draft


def _repeats(draft: str, objects: Sequence[str]) -> Iterator[re.Match[str]]:
    """An object's name is a word of its own, so a tennis player may play tennis. "Farm to farm" is fine."""
    names = [found for name in objects if " " in name for found in re.finditer(re.escape(name), draft)]
    seen = set()
    for word in content_words(draft):
        name = next((name[0] for name in names if name.start() <= word.start() < name.end()), "")
        if (key := (name, stem(word[0]))) in seen and not draft.endswith(f"{word[0]} to ", 0, word.start()):
            yield word
        seen.add(key)
