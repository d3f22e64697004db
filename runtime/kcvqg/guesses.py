"""What the decoder is likely to write, from its prompt and from the words that it was trained on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kcvqg.decode import MARKS

GUESSES = 4  # checked in each pass. A bundle's decoder graph is made for this number
UNSURE = -1


@dataclass(frozen=True)
class Lexicon:
    shortlist: np.ndarray  # the tokens that are always scored. The other arrays have a value for each token
    family: np.ndarray  # the same for a word in any case, and for its plural
    copied: np.ndarray  # as it would stand in a question: in lower case, and "?" for a gap or a line break
    filler: np.ndarray  # whether it is a word such as "the" or "is"
    follower: np.ndarray  # the token that often comes next, or UNSURE


class Guesser:
    """A question mostly copies runs of its fact or, where it has none, its objects' names."""

    def __init__(self, lexicon: Lexicon, kinds: np.ndarray, prompt: Sequence[int]) -> None:
        self._lexicon = lexicon
        *lines, begun = np.split(np.array(prompt), np.flatnonzero(kinds[prompt] & MARKS["\n"]) + 1)
        # The lines are the photo, the fact if any, the topic and the answer if any, each after its label.
        source = lines[1] if len(lines) > 2 else lines[0] if lines else begun
        self._source = lexicon.copied[source[1:] if len(source) > 1 else source].tolist()
        self._families = lexicon.family[self._source[:-1]].tolist()
        self._fillers = lexicon.filler[self._source].tolist()
        self._begun = begun.tolist() or [prompt[-1]]

    def __call__(self, written: Sequence[int]) -> list[int]:
        """The next GUESSES tokens, given those that were written after the prompt."""
        text = [*self._begun, *written]
        said = self._lexicon.family[text].tolist()
        for _ in range(GUESSES):
            text.append(self._next(text[-1], said))
            said.append(self._lexicon.family.item(text[-1]))
        return text[-GUESSES:]

    def _next(self, token: int, said: list[int]) -> int:
        families, fillers = self._families, self._fillers
        if said[-1] in families:
            place = families.index(said[-1]) + 1
            moved = place < len(families) and fillers[place] and families[place] in said  # "Why are cats..."
            return self._source[place + moved]
        if (follower := self._lexicon.follower.item(token)) != UNSURE:
            return follower
        unsaid = (n for n, family in enumerate(families) if family not in said and not fillers[n])
        return self._source[next(unsaid, -1)]
