"""A sorted set whose members' sort keys can change. The timers and the scheduler use it as a priority queue."""

from bisect import bisect_left, insort
from collections.abc import Hashable
from typing import Any, Generic, TypeVar

M = TypeVar("M", bound=Hashable)
Key = tuple[Any, ...]


class Ranking(Generic[M]):
    """`order` lists (key, member), lowest key first. Keys must be unique, unless the members can be compared too."""

    __slots__ = ("_entries", "order")

    def __init__(self) -> None:
        self.order: list[tuple[Key, M]] = []
        self._entries: dict[M, tuple[Key, M]] = {}

    def set(self, member: M, key: Key) -> None:
        old, order = self._entries.get(member), self.order
        if old is not None:
            if old[0] == key:
                return
            # The member that moves is usually the first, which has just been served.
            del order[0 if order[0] is old else bisect_left(order, old)]
        entry = self._entries[member] = (key, member)
        insort(order, entry)

    def discard(self, member: M) -> None:
        old = self._entries.pop(member, None)
        if old is not None:
            del self.order[0 if self.order[0] is old else bisect_left(self.order, old)]
