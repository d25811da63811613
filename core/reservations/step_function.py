"""A whole number that changes in steps over a stretch of time."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping
from heapq import heappop, heappush
from itertools import accumulate, compress
from operator import ne, sub

from msgspec import Struct

Piece = tuple[int, int, int]
"""A start, an end and the level between them. Planning handles thousands at once, so they are bare tuples."""


class Steps(Struct):
    """`levels[i]` holds from `times[i]` up to `times[i + 1]`."""

    times: list[int]
    levels: list[int]

    @staticmethod
    def of(changes: Mapping[int, int], end: int) -> Steps:
        """The running total of `changes`, from the first of them until `end`."""
        times = sorted(changes)
        return Steps([*times, end], list(accumulate(map(changes.__getitem__, times))))

    @staticmethod
    def lowest(pieces: Iterable[Piece], start: int, end: int, ceiling: int) -> Steps:
        """At each time from `start` to `end`, the lowest of `ceiling` and the pieces that cover it."""
        waiting = sorted(pieces, reverse=True)
        covering = [(ceiling, end)]
        steps, time = Steps([], []), start
        while time < end:
            while waiting and waiting[-1][0] <= time:
                _, until, level = waiting.pop()
                heappush(covering, (level, until))
            while covering[0][1] <= time:
                heappop(covering)
            level, until = covering[0]
            if not steps.levels or steps.levels[-1] != level:
                steps.times.append(time)
                steps.levels.append(level)
            time = min(until, waiting[-1][0]) if waiting else until
        steps.times.append(end)
        return steps

    @property
    def start(self) -> int:
        return self.times[0]

    @property
    def end(self) -> int:
        return self.times[-1]

    def indexes(self, start: int, end: int) -> slice:
        """Which levels hold at some time from `start` to `end`."""
        return slice(max(bisect_right(self.times, start) - 1, 0), min(bisect_left(self.times, end), len(self.levels)))

    def peak(self, start: int, end: int) -> int:
        return max(self.levels[self.indexes(start, end)], default=0)

    def pieces(self) -> Iterable[Piece]:
        """In order of time, with equal neighbours joined."""
        differs = [True, *map(ne, self.levels, self.levels[1:])]
        starts = list(compress(self.times, differs))
        return zip(starts, [*starts[1:], self.end], compress(self.levels, differs), strict=True)

    def copy(self) -> Steps:
        return Steps(self.times.copy(), self.levels.copy())

    def changes(self, start: int, end: int) -> dict[int, int]:
        """What `of` would need to give these steps from `start` to `end`."""
        within = self.indexes(start, end)
        levels = self.levels[within]
        return dict(zip([start, *self.times[within][1:]], map(sub, levels, [0, *levels]), strict=True))

    def mirrored(self) -> Steps:
        """With time running backwards, so that `t` becomes `-t`."""
        return Steps([-time for time in reversed(self.times)], self.levels[::-1])

    def add(self, start: int, end: int, amount: int) -> None:
        first, last = self._split(max(start, self.start)), self._split(min(end, self.end))
        self.levels[first:last] = [level + amount for level in self.levels[first:last]]
        for index in last, first:
            if 0 < index < len(self.levels) and self.levels[index] == self.levels[index - 1]:
                del self.times[index], self.levels[index]

    def _split(self, time: int) -> int:
        index = bisect_left(self.times, time)
        if self.times[index] != time:
            self.times.insert(index, time)
            self.levels.insert(index, self.levels[index - 1])
        return index


def folded(pieces: Iterable[Piece], origin: int, period: int) -> Iterator[Piece]:
    """Each piece, moved back by whole periods into the one that starts at `origin`."""
    for start, end, level in pieces:
        first = origin + (start - origin) % period
        last = first + min(end - start, period)
        yield first, last, level
        if last > origin + period:
            yield origin, last - period, level
