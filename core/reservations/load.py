"""How much is booked at each time, from now until for ever.

Periodic bookings are kept as rules, such as "4 more vcores at 02:00, and again every day". Their repeats are spelled
out only over the time that a question needs.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from msgspec import Struct

from clew.core.errors import PlanningError
from clew.core.reservations.definition import Segment
from clew.core.reservations.step_function import Steps, folded
from clew.core.values.units import FOREVER

Span = tuple[int, int]


class SearchBudget:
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


class _Repeats(Struct):
    """The bookings of one resource type that share a period."""

    firsts: dict[int, int]
    """Each change in level, at the first time that it happens."""
    cycle: Steps
    """The level over one period, once every booking has begun."""

    def copy(self) -> _Repeats:
        return _Repeats(self.firsts.copy(), self.cycle.copy())

    def add(self, start: int, end: int, amount: int) -> None:
        _count(self.firsts, start, amount)
        _count(self.firsts, end, -amount)
        for first, last, _ in folded([(start, end, amount)], 0, self.cycle.end):
            self.cycle.add(first, last, amount)

    def spell_out(self, changes: dict[int, int], start: int, end: int, effort: SearchBudget) -> None:
        """Add to `changes` the level at `start`, and every change from then until `end`."""
        period, before = self.cycle.end, changes.get
        effort.spend(len(self.firsts) * ((end - start) // period + 1))
        for first, amount in self.firsts.items():
            past = (start - first) // period + 1 if first <= start else 0
            changes[start] += past * amount
            for time in range(first + past * period, end, period):
                changes[time] = before(time, 0) + amount


class Load:
    """The sum of some allocations, one-off and periodic."""

    def __init__(self) -> None:
        self._once: dict[str, Steps] = {}
        self._repeats: dict[tuple[str, int], _Repeats] = {}
        """By resource type and period."""
        # These two count segments, because in a sum one booking's end can hide the next one's start.
        self._edges: dict[int, int] = {}
        self._periods: dict[int, int] = {}

    def plus(self, allocation: Iterable[Segment], period_ms: int, sign: int = 1) -> Load:
        """As `add`, but on a copy."""
        load = Load()
        load._once = {name: steps.copy() for name, steps in self._once.items()}
        load._repeats = {key: repeats.copy() for key, repeats in self._repeats.items()}
        load._edges, load._periods = self._edges.copy(), self._periods.copy()
        load.add(allocation, period_ms, sign)
        return load

    def add(self, allocation: Iterable[Segment], period_ms: int, sign: int = 1) -> None:
        """With `sign` -1, take the allocation away."""
        for segment in allocation:
            start, end = segment.start_time, segment.end_time
            _count(self._edges, start, sign)
            _count(self._edges, end, sign)
            if period_ms:
                _count(self._periods, period_ms, sign)
            for name, amount in segment.resource.as_dict().items():
                if period_ms:
                    self._add_repeating(name, period_ms, start, end, sign * amount)
                else:
                    self._add_once(name, start, end, sign * amount)

    def _add_once(self, name: str, start: int, end: int, amount: int) -> None:
        steps = self._once.setdefault(name, _zero(-FOREVER, FOREVER))
        steps.add(start, end, amount)
        if steps.levels == [0]:
            del self._once[name]

    def _add_repeating(self, name: str, period: int, start: int, end: int, amount: int) -> None:
        repeats = self._repeats.setdefault((name, period), _Repeats({}, _zero(0, period)))
        repeats.add(start, end, amount)
        if not repeats.firsts:
            del self._repeats[name, period]

    def types(self) -> list[str]:
        return sorted({*self._once, *(name for name, _ in self._repeats)})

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

    def over(self, name: str, spans: Iterable[Span], *, above: int, effort: SearchBudget) -> Iterator[Steps]:
        """The level of one type over each span, leaving out spans in which it never goes `above` that much."""
        once = self._once.get(name) or _zero(-FOREVER, FOREVER)
        repeating = [repeats for (other, _), repeats in self._repeats.items() if other == name]
        # Periods may peak at different times, so this is only a bound. It spares a roomy plan all spelling out.
        most_repeating = sum(max(repeats.cycle.levels) for repeats in repeating)
        for start, end in spans:
            effort.spend(1)
            if once.peak(start, end) + most_repeating <= above:
                continue
            changes = once.changes(start, end)
            effort.spend(len(changes))
            for repeats in repeating:
                repeats.spell_out(changes, start, end, effort)
            steps = Steps.of(changes, end)
            if max(steps.levels) > above:
                yield steps


def _count(counts: dict[int, int], key: int, amount: int) -> None:
    counts[key] = counts.get(key, 0) + amount
    if not counts[key]:
        del counts[key]


def _zero(start: int, end: int) -> Steps:
    return Steps([start, end], [0])
