"""A bounded cache in front of a batched function."""

from collections.abc import Callable, Hashable, Sequence
from typing import Generic, TypeVar

from cachetools import LRUCache

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Memo(Generic[K, V]):
    def __init__(self, compute: Callable[[list[K]], Sequence[V]], size: int) -> None:
        self._compute = compute
        self.cache: LRUCache[K, V] = LRUCache(size)

    def __call__(self, keys: Sequence[K]) -> list[V]:
        """A value for each key. Those that the cache lacks are computed together, once each."""
        found = {key: self.cache[key] for key in keys if key in self.cache}
        missing = [key for key in dict.fromkeys(keys) if key not in found]
        if missing:
            fresh = dict(zip(missing, self._compute(missing), strict=True))
            self.cache.update(fresh)
            found |= fresh
        return [found[key] for key in keys]
