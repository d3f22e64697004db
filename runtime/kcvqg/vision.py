"""See: the vision pass, once for a photo, and the topic's attention over it, once for a request."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kcvqg.bundle import TAGS, Bundle
from kcvqg.engine import Engine, Frame, Tensor, batches
from kcvqg.memo import Memo
from kcvqg.phrases import PhraseEncoder
from kcvqg.prompts import tag_prompt
from kcvqg.records import Scene
from kcvqg.tags import Tagger
from kcvqg.words import name_key

CACHED_TOPICS = 1024


@dataclass(frozen=True)
class Focus:
    """Scenes as seen from their topics, a row for each request."""

    attention: np.ndarray  # [batch, patches]
    summary: Tensor  # [batch, 2 * width]: the attended patches r, then the topic vector e
    keys: Tensor  # [batch, heads, patches + 1, head width]: the decoder's memory, with r appended
    values: Tensor


class Eye:
    def __init__(self, bundle: Bundle, engine: Engine, expected: Sequence[str] = ()) -> None:
        """`expected` objects join the tag vocabulary."""
        self._engine, self.mark = engine, object()  # Scenes bear the mark, which keeps nothing alive
        self._tower, self._memory, self._focus = map(engine.bind, ("vision", "memory", "focus"))
        self._tagger = Tagger.load(bundle.path / TAGS)
        self._topics = Memo(encode := PhraseEncoder(bundle, engine), CACHED_TOPICS)
        if expected:
            known = {name_key(name): name for name in self._tagger.names}
            new = [name for name in expected if name_key(name) not in known]
            vectors = [engine.get(vector) for vector in encode(list(map(tag_prompt, new)))]
            # A file on most of the vocabulary does not say which of those objects are near.
            near = new if 2 * (len(expected) - len(new)) > len(known) else expected
            self._tagger = self._tagger.joined(new, vectors, [known.get(name_key(n), n) for n in near])

    def see(self, frames: Sequence[Frame]) -> list[Scene]:
        scenes = []
        for batch in batches(len(frames), self._engine.rows("vision")):
            seen = self._tower(pixels=list(map(self._engine.pixels, frames[batch])))
            memory = self._memory(patches=seen["patches"])
            objects = map(self._tagger, self._engine.get(seen["embedding"]))
            rows = zip(objects, seen["patches"], memory["keys"], memory["values"], strict=True)
            scenes += [
                Scene(names, None, patches, keys, values, self.mark) for names, patches, keys, values in rows
            ]
        return scenes

    def focus(self, scenes: Sequence[Scene], topics: Sequence[str]) -> Focus:
        found = self._focus(
            patches=[scene.patches for scene in scenes],
            topic=self._topics(topics),
            keys=[scene.keys for scene in scenes],
            values=[scene.values for scene in scenes],
        )
        attention = self._engine.get(found["attention"])
        return Focus(attention, found["summary"], found["memory_keys"], found["memory_values"])
