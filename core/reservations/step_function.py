"""An integer step function of time. YARN's RLESparseResourceAllocation, for one resource type."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping
from heapq import heappop, heappush
from itertools import accumulate, compress
from operator import ne, sub

from msgspec import Struct

Piece = tuple[int, int, int]
"""A start, an end and the level between them. Planning handles thousands at once, so they are bare tuples."""


class StepFunction(Struct):
    """`levels[i]` holds from `times[i]` up to `times[i + 1]`."""

    times: list[int]
    levels: list[int]

    @staticmethod
    def of(changes: Mapping[int, int], end: int) -> StepFunction:
        """The running total of `changes`, from the first of them until `end`."""
        times = sorted(changes)
        return StepFunction([*times, end], list(accumulate(map(changes.__getitem__, times))))

    @staticmethod
    def minimum(pieces: Iterable[Piece], start: int, end: int, at_most: int) -> StepFunction:
        """The pointwise minimum, from `start` to `end`, of `at_most` and the pieces."""
        waiting = sorted(pieces, reverse=True)
        covering = [(at_most, end)]
        steps, time = StepFunction([], []), start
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
        """The slice of `levels` that overlaps the time from `start` to `end`."""
        return slice(max(bisect_right(self.times, start) - 1, 0), min(bisect_left(self.times, end), len(self.levels)))

    def peak(self, start: int, end: int) -> int:
        return max(self.levels[self.indexes(start, end)], default=0)

    def pieces(self) -> Iterable[Piece]:
        """In order of time, with equal neighbours joined."""
        differs = [True, *map(ne, self.levels, self.levels[1:])]
        starts = list(compress(self.times, differs))
        return zip(starts, [*starts[1:], self.end], compress(self.levels, differs), strict=True)

    def copy(self) -> StepFunction:
        return StepFunction(self.times.copy(), self.levels.copy())

    def changes(self, start: int, end: int) -> dict[int, int]:
        """The inverse of `of`: the level at `start`, and each change in it before `end`."""
        within = self.indexes(start, end)
        levels = self.levels[within]
        return dict(zip([start, *self.times[within][1:]], map(sub, levels, [0, *levels]), strict=True))

    def mirrored(self) -> StepFunction:
        """The same function with time reversed, so that `t` becomes `-t`."""
        return StepFunction([-time for time in reversed(self.times)], self.levels[::-1])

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


def fold_into_period(pieces: Iterable[Piece], origin: int, period: int) -> Iterator[Piece]:
    """Shift each piece by whole periods into the period that starts at `origin`. One that wraps around comes twice."""
    for start, end, level in pieces:
        first = origin + (start - origin) % period
        last = first + min(end - start, period)
        yield first, last, level
        if last > origin + period:
            yield origin, last - period, level
