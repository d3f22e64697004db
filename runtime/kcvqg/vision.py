"""See: the vision pass, once for a photo, and the topic's attention over it, once for a request."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kcvqg.bundle import TAGS, Bundle
from kcvqg.engine import Engine
from kcvqg.images import normalize
from kcvqg.memo import Memo
from kcvqg.phrases import PhraseEncoder
from kcvqg.records import Scene
from kcvqg.tags import Tagger

CACHED_TOPICS = 1024


@dataclass(frozen=True)
class Focus:
    """Scenes as seen from their topics, a row for each request."""

    attention: np.ndarray  # [batch, patches]
    summary: np.ndarray  # [batch, 2 * width]: the attended patches r, then the topic vector e
    keys: np.ndarray  # [batch, heads, patches + 1, head width]: the decoder's memory, with r appended
    values: np.ndarray


class Eye:
    def __init__(self, bundle: Bundle, engine: Engine) -> None:
        self._format = bundle.manifest.image
        self._tower, self._memory, self._focus = map(engine.bind, ("vision", "memory", "focus"))
        self._tagger = Tagger.load(bundle.path / TAGS)
        self._topics = Memo(PhraseEncoder(bundle, engine), CACHED_TOPICS)

    def see(self, picture: np.ndarray) -> Scene:
        """One photo already fills the matrix products, so a batch would only cost memory."""
        seen = self._tower(pixels=normalize([picture], self._format))
        memory = self._memory(patches=seen["patches"])
        objects = self._tagger(seen["embedding"][0])
        return Scene(objects, None, seen["patches"][0], memory["keys"][0], memory["values"][0], owner=self)

    def focus(self, scenes: Sequence[Scene], topics: Sequence[str]) -> Focus:
        found = self._focus(
            patches=np.stack([scene.patches for scene in scenes]), topic=np.stack(self._topics(topics))
        )
        keys = np.concatenate([np.stack([scene.keys for scene in scenes]), found["key"]], axis=2)
        values = np.concatenate([np.stack([scene.values for scene in scenes]), found["value"]], axis=2)
        return Focus(found["attention"], found["summary"], keys, values)
