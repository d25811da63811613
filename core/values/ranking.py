"""A sorted set whose members' sort keys can change. The timers and the scheduler use it as a priority queue."""

from bisect import bisect_left
from collections.abc import Hashable
from typing import Any, Generic, TypeVar

M = TypeVar("M", bound=Hashable)
Key = tuple[Any, ...]


class Ranking(Generic[M]):
    """`order` lists (key, member), lowest key first. No two members may have the same key."""

    __slots__ = ("_key_of", "_keys", "order")

    def __init__(self) -> None:
        self.order: list[tuple[Key, M]] = []
        self._keys: list[Key] = []
        """The keys of `order`. Searching pairs would compare each key twice."""
        self._key_of: dict[M, Key] = {}

    def set(self, member: M, key: Key) -> None:
        old, keys = self._key_of.get(member), self._keys
        if old is not None:
            if old == key:
                return
            # The member that moves is usually the first, which has just been served.
            at = 0 if keys[0] is old else bisect_left(keys, old)
            del keys[at], self.order[at]
        at = bisect_left(keys, key)
        keys.insert(at, key)
        self.order.insert(at, (key, member))
        self._key_of[member] = key

    def discard(self, member: M) -> None:
        old, keys = self._key_of.pop(member, None), self._keys
        if old is not None:
            at = 0 if keys[0] is old else bisect_left(keys, old)
            del keys[at], self.order[at]
