"""The training photos' tags, and finding a photo for text that came without one."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from random import Random

import numpy as np
import torch
from torch import Tensor

from kcvqg.prompts import PROMPT_OBJECTS
from kcvqg.tags import OBJECTS, Tagger
from kcvqg.words import WORD, stem

PLAUSIBLE = 10  # a word counts as a mention of a name only in photos where the name ranks this high
SIMILAR_PHOTOS = 40
LOWER_RANK = 0.2  # how much less often an example's object takes each further place among the tags


def _key(text: str) -> tuple[str, ...]:
    return tuple(map(stem, WORD.findall(text)))


class NameFinder:
    def __init__(self, names: Iterable[str]) -> None:
        self._names = {_key(name): name for name in names}

    def __call__(self, text: str) -> list[str]:
        """The names that the text uses."""
        words = _key(text)
        runs = (words[start : start + size] for start in range(len(words)) for size in (1, 2, 3))
        return list(dict.fromkeys(self._names[run] for run in runs if run in self._names))


def count_mentions(tagger: Tagger, embeddings: Tensor, texts: Mapping[int, Sequence[str]]) -> dict[str, int]:
    """For each name, the photos that look like it and that people's texts name it for."""
    find, counts = NameFinder(tagger.names), Counter[str]()
    for photo, said in texts.items():
        likely = np.argsort(-tagger.scores(embeddings[photo].numpy()))[:PLAUSIBLE]
        counts.update({tagger.names[index] for index in likely} & set(find(" ".join(said))))
    return dict(sorted(counts.items()))


class Pairing:
    """Chooses among the `allowed` photos. `vectors` has the text vector of each name that it is given."""

    def __init__(
        self,
        embeddings: Tensor,
        tags: Sequence[tuple[str, ...]],
        allowed: Sequence[int],
        vectors: Mapping[str, Tensor],
    ) -> None:
        self.tags, self._allowed, self._vectors = tags, allowed, vectors
        self._embeddings = embeddings[list(allowed)]
        self._similar = lru_cache(None)(self._most_similar)
        self._tagged: dict[tuple[str, int], list[int]] = defaultdict(list)
        for photo in allowed:
            for rank, name in enumerate(tags[photo]):
                self._tagged[name, rank].append(photo)

    def like(self, names: Iterable[str], random: Random) -> int:
        """A photo that looks as if it showed all of the names."""
        return self._allowed[random.choice(self._similar(tuple(sorted(names))))]

    def showing(self, name: str, random: Random) -> tuple[int, tuple[str, ...]]:
        """A photo and its tags, with `name` among them: mostly first, not always, so that facts decide."""
        (rank,) = random.choices(range(PROMPT_OBJECTS), [LOWER_RANK**rank for rank in range(PROMPT_OBJECTS)])
        tagged = self._tagged.get((name, rank))
        photo = random.choice(tagged) if tagged else self.like([name], random)
        others = [other for other in self.tags[photo] if other != name]
        return photo, (*others[:rank], name, *others[rank : OBJECTS - 1])

    def _most_similar(self, names: tuple[str, ...]) -> list[int]:
        scores = self._embeddings @ torch.stack([self._vectors[name] for name in names]).sum(0)
        return torch.topk(scores, min(SIMILAR_PHOTOS, len(scores))).indices.tolist()
