"""How much is booked at each time, from now until for ever.

A load is kept as its changes: "4 more vcores at 02:00, and again every day". Adding a booking is then cheap, and
repeats are spelled out only over the time that a question needs.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping

from clew.core.errors import PlanningError
from clew.core.reservations.definition import Segment
from clew.core.reservations.steps import Steps
from clew.core.units import FOREVER

Span = tuple[int, int]
_Changes = dict[int, int]
"""By how much a level changes at each time."""


class Effort:
    """A bound on the work of one admission, since the cluster decides nothing else meanwhile."""

    def __init__(self, changes: int) -> None:
        self._left = changes

    def spend(self, changes: int) -> None:
        self._left -= changes
        if self._left < 0:
            raise PlanningError(
                "The plan changes too often over the time that this reservation covers to be searched quickly. "
                "Narrow its window, give it fewer stages, or delete reservations that repeat very often."
            )


class Load:
    """The sum of some allocations, one-off and periodic."""

    def __init__(self) -> None:
        self._changes: dict[tuple[str, int], _Changes] = {}
        """By resource type and period. A periodic change is listed at the first time that it happens."""
        # These two count segments, because one booking's end can cancel the next one's start in `_changes`.
        self._edges: dict[int, int] = {}
        self._periods: dict[int, int] = {}

    def copy(self) -> Load:
        load = Load()
        load._changes = {key: changes.copy() for key, changes in self._changes.items()}
        load._edges, load._periods = self._edges.copy(), self._periods.copy()
        return load

    def add(self, allocation: Iterable[Segment], period_ms: int, sign: int = 1) -> None:
        """With `sign` -1, take the allocation away."""
        for segment in allocation:
            _count(self._edges, segment.start_time, sign)
            _count(self._edges, segment.end_time, sign)
            if period_ms:
                _count(self._periods, period_ms, sign)
            for name, amount in segment.resource.as_dict().items():
                changes = self._changes.setdefault((name, period_ms), {})
                _count(changes, segment.start_time, sign * amount)
                _count(changes, segment.end_time, -sign * amount)
                if not changes:
                    del self._changes[name, period_ms]

    def types(self) -> set[str]:
        return {name for name, _ in self._changes}

    def spans(self, start: int, end: int, *, period_ms: int = 0, reach: int = 0) -> list[Span]:
        """Parts of `start` to `end` that show all that happens in it, however long it is.

        Where no booking begins or ends, the load only repeats itself, so one cycle stands for the rest. The cycle is
        also a multiple of `period_ms`. `reach` widens each part, for a caller that looks that far to both sides.
        """
        if not self._periods and not period_ms:
            return [(start - reach, end + reach)]
        cycle = math.lcm(period_ms or 1, *self._periods)
        spans: list[Span] = []
        first = last = start
        for edge in sorted(time for time in self._edges if start < time < end + reach):
            if edge - last > 2 * (cycle + reach):
                spans.append((first - reach, last + cycle + reach))
                first = edge
            last = edge
        return [*spans, (first - reach, min(last + cycle, end) + reach)]

    def over(self, name: str, spans: Iterable[Span], *, above: int, effort: Effort) -> Iterator[Steps]:
        """The level of one type over each span, leaving out spans in which it never goes `above` that much."""
        once = Steps.of({-FOREVER: 0} | self._changes.get((name, 0), {}), FOREVER)
        repeating = {period: changes for (other, period), changes in self._changes.items() if other == name and period}
        effort.spend(len(once.levels))
        # Periods may peak at different times, so this is only a bound. It spares a roomy plan all spelling out.
        most_repeating = sum(_peak(period, changes, effort) for period, changes in repeating.items())
        for start, end in spans:
            if once.peak(start, end) + most_repeating <= above:
                continue
            within = once.indexes(start, end)
            levels = once.levels[within]
            times = [start, *once.times[within][1:]]
            changes = dict(zip(times, map(int.__sub__, levels, [0, *levels]), strict=False))
            steps = _spell_out(repeating, changes, start, end, effort)
            if max(steps.levels) > above:
                yield steps


def _count(counts: dict[int, int], key: int, amount: int) -> None:
    counts[key] = counts.get(key, 0) + amount
    if not counts[key]:
        del counts[key]


def _peak(period: int, changes: _Changes, effort: Effort) -> int:
    all_begun = max(changes)
    return max(_spell_out({period: changes}, {all_begun: 0}, all_begun, all_begun + period, effort).levels)


def _spell_out(repeating: Mapping[int, _Changes], changes: _Changes, start: int, end: int, effort: Effort) -> Steps:
    """`changes`, which begin at `start`, together with every repeat until `end`."""
    for period, firsts in repeating.items():
        effort.spend(len(firsts))
        for first, amount in firsts.items():
            past = max((start - first) // period + 1, 0)
            changes[start] += past * amount
            repeats = range(first + past * period, end, period)
            effort.spend(len(repeats))
            for time in repeats:
                changes[time] = changes.get(time, 0) + amount
    return Steps.of(changes, end)
