"""The total that a set of bookings holds at each time, with no end date.

Periodic bookings are kept as rules, such as "4 more vcores at 02:00, and again every day". Their occurrences are
expanded only over the time that the caller asks about.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from msgspec import Struct

from clew.core.errors import PlanningError
from clew.core.reservations.definition import Segment
from clew.core.reservations.step_function import StepFunction, fold_into_period
from clew.core.values.units import FOREVER

Span = tuple[int, int]


class SearchBudget:
    """Limits the work of admitting one reservation, because the leader decides nothing else meanwhile."""

    def __init__(self, changes: int) -> None:
        self._left = changes

    def spend(self, changes: int) -> None:
        self._left -= changes
        if self._left < 0:
            raise PlanningError(
                "The plan changes too often in this reservation's window to be searched quickly. "
                "Narrow its window, give it fewer stages, or delete reservations that repeat very often."
            )


class _PeriodicLoad(Struct):
    """The bookings of one resource type that share a period."""

    first_changes: dict[int, int]
    """Each change in level, by the time of its first occurrence."""
    cycle: StepFunction
    """The level over one period, once every booking has begun."""

    def copy(self) -> _PeriodicLoad:
        return _PeriodicLoad(self.first_changes.copy(), self.cycle.copy())

    def add(self, start: int, end: int, amount: int) -> None:
        _count(self.first_changes, start, amount)
        _count(self.first_changes, end, -amount)
        for first, last, _ in fold_into_period([(start, end, amount)], 0, self.cycle.end):
            self.cycle.add(first, last, amount)

    def expand(self, changes: dict[int, int], start: int, end: int, budget: SearchBudget) -> None:
        """Add to `changes` the level at `start`, and every change from then until `end`."""
        period, before = self.cycle.end, changes.get
        budget.spend(len(self.first_changes) * ((end - start) // period + 1))
        for first, amount in self.first_changes.items():
            past = (start - first) // period + 1 if first <= start else 0
            changes[start] += past * amount
            for time in range(first + past * period, end, period):
                changes[time] = before(time, 0) + amount


class PlanLoad:
    """The sum of some allocations, one-off and periodic."""

    def __init__(self) -> None:
        self._one_off: dict[str, StepFunction] = {}
        self._periodic: dict[tuple[str, int], _PeriodicLoad] = {}
        """By resource type and period."""
        # The number of segments that start or end at each time, and that have each period. The sums above cannot
        # give these, because one booking's end can cancel the next one's start.
        self._edges: dict[int, int] = {}
        self._periods: dict[int, int] = {}

    def plus(self, allocation: Iterable[Segment], period_ms: int, sign: int = 1) -> PlanLoad:
        """Like `add`, but returns a changed copy."""
        load = PlanLoad()
        load._one_off = {name: steps.copy() for name, steps in self._one_off.items()}
        load._periodic = {key: repeats.copy() for key, repeats in self._periodic.items()}
        load._edges, load._periods = self._edges.copy(), self._periods.copy()
        load.add(allocation, period_ms, sign)
        return load

    def add(self, allocation: Iterable[Segment], period_ms: int, sign: int = 1) -> None:
        """Add an allocation, or subtract it if `sign` is -1."""
        for segment in allocation:
            start, end = segment.start_time, segment.end_time
            _count(self._edges, start, sign)
            _count(self._edges, end, sign)
            if period_ms:
                _count(self._periods, period_ms, sign)
            for name, amount in segment.resource.as_dict().items():
                if period_ms:
                    self._add_periodic(name, period_ms, start, end, sign * amount)
                else:
                    self._add_one_off(name, start, end, sign * amount)

    def _add_one_off(self, name: str, start: int, end: int, amount: int) -> None:
        steps = self._one_off.setdefault(name, _zero(-FOREVER, FOREVER))
        steps.add(start, end, amount)
        if steps.levels == [0]:
            del self._one_off[name]

    def _add_periodic(self, name: str, period: int, start: int, end: int, amount: int) -> None:
        repeats = self._periodic.setdefault((name, period), _PeriodicLoad({}, _zero(0, period)))
        repeats.add(start, end, amount)
        if not repeats.first_changes:
            del self._periodic[name, period]

    def types(self) -> list[str]:
        return sorted({*self._one_off, *(name for name, _ in self._periodic)})

    def spans_to_check(self, start: int, end: int, *, period_ms: int = 0, margin: int = 0) -> list[Span]:
        """The parts of `start` to `end` that must be examined to see every level that the load takes in it.

        While no booking begins or ends, the load is periodic, so only its first cycle is needed. The cycle's length is
        also made a multiple of `period_ms`. `margin` widens each part on both sides.
        """
        if not self._periods and not period_ms:
            return [(start - margin, end + margin)]
        cycle = math.lcm(period_ms or 1, *self._periods)
        spans: list[Span] = []
        first = last = start
        for edge in sorted(time for time in self._edges if start < time < end + margin):
            if edge - last > 2 * (cycle + margin):
                spans.append((first - margin, last + cycle + margin))
                first = edge
            last = edge
        return [*spans, (first - margin, min(last + cycle, end) + margin)]

    def levels_above(
        self, name: str, spans: Iterable[Span], *, above: int, budget: SearchBudget
    ) -> Iterator[StepFunction]:
        """The level of one resource type over each span in which it exceeds `above`. Other spans are skipped."""
        one_off = self._one_off.get(name) or _zero(-FOREVER, FOREVER)
        repeating = [repeats for (other, _), repeats in self._periodic.items() if other == name]
        # Periods may peak at different times, so this is an upper bound. It avoids expanding a lightly used plan.
        most_repeating = sum(max(repeats.cycle.levels) for repeats in repeating)
        for start, end in spans:
            budget.spend(1)
            if one_off.peak(start, end) + most_repeating <= above:
                continue
            changes = one_off.changes(start, end)
            budget.spend(len(changes))
            for repeats in repeating:
                repeats.expand(changes, start, end, budget)
            steps = StepFunction.of(changes, end)
            if max(steps.levels) > above:
                yield steps


def _count(counts: dict[int, int], key: int, amount: int) -> None:
    counts[key] = counts.get(key, 0) + amount
    if not counts[key]:
        del counts[key]


def _zero(start: int, end: int) -> StepFunction:
    return StepFunction([start, end], [0])
