"""K-VQG's knowledge triplets, and how the decoder reads and writes them."""

import re
from difflib import get_close_matches
from typing import NamedTuple

from kcvqg.errors import KcvqgError

MASK = "[MASK]"
RELATIONS = (
    "UsedFor", "IsA", "AtLocation", "CapableOf", "HasProperty", "HasA", "MadeUpOf", "ReceivesAction",
    "HasPrerequisite", "HasSubEvent", "DefinedAs", "CreatedBy", "Causes", "Desires", "NotDesires",
)  # fmt: skip
_BY_LETTERS = {name.lower(): name for name in RELATIONS} | {"madeof": "MadeUpOf"}  # ConceptNet's name


class Triplet(NamedTuple):
    head: str
    relation: str
    tail: str


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", text.lower())


def _spoken(relation: str) -> str:
    return re.sub(r"(?<=.)(?=[A-Z])", " ", relation).lower()


def relation_named(text: str) -> str:
    """Case, spaces and underscores do not matter."""
    if _letters(text) not in _BY_LETTERS:
        raise KcvqgError(f"the relation is one of {', '.join(RELATIONS)}, not {text!r}")
    return _BY_LETTERS[_letters(text)]


def triplet_fact(triplet: Triplet) -> str:
    """A masked triplet as a fact with a gap."""
    head, tail = ("_" if end == MASK else end for end in (triplet.head, triplet.tail))
    return f"{head} {_spoken(triplet.relation)} {tail}"


def triplet_line(triplet: Triplet) -> str:
    return f"{_spoken(triplet.relation)} | {triplet.head} | {triplet.tail}"


def read_triplet(line: str) -> Triplet | None:
    parts = [part.strip() for part in line.split("|")[:3]]
    relations = get_close_matches(_letters(parts[0]), _BY_LETTERS, 1)
    if len(parts) < 3 or not all(parts) or not relations:
        return None
    return Triplet(parts[1], _BY_LETTERS[relations[0]], parts[2])
