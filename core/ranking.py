"""A set kept in order of keys that change."""

from bisect import bisect_left, insort
from collections.abc import Hashable
from typing import Any, Generic, TypeVar

M = TypeVar("M", bound=Hashable)
Key = tuple[Any, ...]


class Ranking(Generic[M]):
    """Members by key, lowest first. No two members may have equal keys, unless the members can be compared too."""

    __slots__ = ("_entries", "order")

    def __init__(self) -> None:
        self.order: list[tuple[Key, M]] = []
        self._entries: dict[M, tuple[Key, M]] = {}

    def set(self, member: M, key: Key) -> None:
        old = self._entries.get(member)
        if old is not None:
            if old[0] == key:
                return
            del self.order[bisect_left(self.order, old)]
        entry = self._entries[member] = (key, member)
        insort(self.order, entry)

    def discard(self, member: M) -> None:
        old = self._entries.pop(member, None)
        if old is not None:
            del self.order[bisect_left(self.order, old)]
