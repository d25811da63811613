"""The sharing policies, which decide whether a plan may take one more booking.

NO_OVERCOMMIT only keeps the total within the plan's capacity. CAPACITY_OVER_TIME also limits each user's peak, and
their average over a sliding window. Reaching a limit exactly is allowed.
"""

from bisect import bisect_right
from collections.abc import Iterator
from fractions import Fraction
from itertools import accumulate
from operator import mul, sub

from msgspec import Struct

from clew.core.errors import OverCommitError, PlanningQuotaError
from clew.core.queues.config import PlanSettings, SharingPolicy
from clew.core.reservations.booked_load import PlanLoad, SearchBudget, Span
from clew.core.reservations.definition import Segment
from clew.core.reservations.plan import Booking, Plan
from clew.core.reservations.step_function import StepFunction
from clew.core.resources import GPUS, MEMORY, VCORES, Resource
from clew.core.values.units import HOUR, SECOND, format_duration, format_time

MAX_SEARCH_STEPS = 500_000
"""How many of a plan's changes may be examined to admit one reservation."""


class PlanLimit(Struct, frozen=True):
    """A load, and the maximum that it may reach at any one time."""

    load: PlanLoad
    maximum: Resource


class AdmissionPolicy:
    """The limits on one user's next booking. A booking that it replaces is left out of the plan."""

    def __init__(
        self, plan: Plan, *, user: str, capacity: Resource, settings: PlanSettings, replacing: str | None = None
    ) -> None:
        self.budget = SearchBudget(MAX_SEARCH_STEPS)
        self._settings = settings
        self._plan_limit = PlanLimit(plan.load(without=replacing), capacity)
        self._own_load = plan.load(user=user, without=replacing)
        peak = user_peak_limit(settings, capacity)
        self._user_limit = None if peak is None else PlanLimit(self._own_load, peak)

    @property
    def limits(self) -> list[PlanLimit]:
        """The limits that apply at every instant. The planner places stages within them."""
        return [self._plan_limit, self._user_limit] if self._user_limit else [self._plan_limit]

    def require_within_limits(self, booking: Booking, since: int) -> None:
        """Refuse a booking that would break one of `limits` at some time from `since` on."""
        if self._user_limit and (short := self._first_shortfall(self._user_limit, booking, since)):
            raise PlanningQuotaError(
                f"{booking.user} may reserve {self._settings.user_peak_percent:g}% of the plan at once "
                f"({self._user_limit.maximum}), which is {_describe(short)}. Ask for less, or for another time."
            )
        if short := self._first_shortfall(self._plan_limit, booking, since):
            raise OverCommitError(
                f"The plan ({self._plan_limit.maximum}) is {_describe(short)}. Ask for less, or for another time."
            )

    def _first_shortfall(self, limit: PlanLimit, booking: Booking, since: int) -> Segment | None:
        """The first interval in which the booking takes the load over the limit, and the largest excess in it."""
        load = limit.load.plus(booking.allocation, booking.period_ms)
        spans = _spans(load, booking, since)
        firsts = {}
        for name in _types(booking):
            maximum = limit.maximum[name]
            for steps in load.levels_above(name, spans, above=maximum, budget=self.budget):
                if excess := next(_excesses(steps, maximum, booking, name), None):
                    firsts[name] = excess, steps
                    # Other types matter only if they run short before this excess is over.
                    spans = [(start, min(end, excess[1])) for start, end in spans if start < excess[1]]
                    break
        if not firsts:
            return None
        start, end = min(excess for excess, _ in firsts.values())
        lacking = {
            name: steps.peak(excess[0], min(end, excess[1])) - limit.maximum[name]
            for name, (excess, steps) in firsts.items()
            if excess[0] < end
        }
        return Segment(start, end, Resource.of(lacking))

    def require_average(self, booking: Booking, since: int) -> None:
        """Refuse a booking that would take its user over their average in a window that ends from `since` on."""
        window, percent = self._settings.window_ms, self._settings.user_average_percent
        if not _is_limit(self._settings, percent):
            return
        load = self._own_load.plus(booking.allocation, booking.period_ms)
        spans = _spans(load, booking, since, margin=window)
        for name in _types(booking):
            quota = int(self._plan_limit.maximum[name] * _fraction(percent) * window)
            for steps in load.levels_above(name, spans, above=quota // window, budget=self.budget):
                self.budget.spend(2 * len(steps.levels))
                for total, start in _windows_above(steps, window, quota):
                    # Count a window that only touches the booking: moved by a millisecond, it would overlap it.
                    parts = booking.occurrences(max(start - 1, since), start + window + 1)
                    self.budget.spend(len(parts))
                    if any(part.resource[name] for part in parts):
                        raise PlanningQuotaError(
                            f"{booking.user} may reserve {percent:g}% of the plan on average over any "
                            f"{format_duration(window)}. From {format_time(start)} to {format_time(start + window)} "
                            f"that is {_usage(name, quota)}, and this would go over it by "
                            f"{_usage(name, total - quota)}. "
                            "Ask for less, for a shorter time, or for another time."
                        )


def user_peak_limit(settings: PlanSettings, capacity: Resource) -> Resource | None:
    """The most that one user may have booked at one time, or None if only the plan's capacity limits that."""
    if not _is_limit(settings, settings.user_peak_percent):
        return None
    part = _fraction(settings.user_peak_percent)
    return Resource.of({name: int(amount * part) for name, amount in capacity.as_dict().items()})


def _is_limit(settings: PlanSettings, percent: float) -> bool:
    return settings.policy is SharingPolicy.CAPACITY_OVER_TIME and percent < 100


def _fraction(percent: float) -> Fraction:
    """Converted from its decimal digits, so that 0.3% of 1,000 is exactly 3."""
    return Fraction(str(percent)) / 100


def _spans(load: PlanLoad, booking: Booking, since: int, margin: int = 0) -> list[Span]:
    start = max(since, booking.start_time)
    return load.spans_to_check(start, booking.end_time, margin=margin) if start < booking.end_time else []


def _types(booking: Booking) -> list[str]:
    sizes = {segment.resource for segment in booking.allocation}
    return [name for name, amount in Resource.total(sizes).as_dict().items() if amount]


def _excesses(steps: StepFunction, maximum: int, booking: Booking, name: str) -> Iterator[tuple[int, int]]:
    """Each interval in which the level is above `maximum` and the booking holds some of that resource type."""
    for start, end, exceeds in StepFunction(steps.times, [level > maximum for level in steps.levels]).pieces():
        parts = [part for part in booking.occurrences(start, end) if part.resource[name]] if exceeds else []
        starts, ends = {part.start_time for part in parts}, {part.end_time for part in parts}
        yield from zip(sorted(starts - ends), sorted(ends - starts), strict=True)


def _windows_above(steps: StepFunction, window: int, allowed: int) -> list[tuple[int, int]]:
    """The integral and the start of each window whose integral exceeds `allowed`: largest first, then earliest.

    The integral is linear in the window's start until either end meets a change, so only those windows are tried.
    """
    times, levels = steps.times, [*steps.levels, 0]
    integrals = list(accumulate(map(mul, levels, map(sub, times[1:], times)), initial=0))

    def until(time: int) -> int:
        index = bisect_right(times, time) - 1
        return integrals[index] + levels[index] * (time - times[index])

    first, last = steps.start, steps.end - window
    starts = {start for time in times for start in (time, time - window) if first <= start <= last}
    found = [(total, start) for start in starts if (total := until(start + window) - until(start)) > allowed]
    return sorted(found, key=lambda over: (-over[0], over[1]))


def _describe(short: Segment) -> str:
    return f"short of {short.resource} from {format_time(short.start_time)} to {format_time(short.end_time)}"


def _usage(name: str, integral: int) -> str:
    """An amount multiplied by milliseconds, in words such as `60 vcore-hours`."""
    unit, size = {MEMORY: ("GiB", 1024), VCORES: ("vcore", 1), GPUS: ("GPU", 1)}.get(name, (name, 1))
    time, length = ("hour", HOUR) if integral >= size * HOUR else ("second", SECOND)
    amount = f"{integral / (size * length):,.3f}".rstrip("0").rstrip(".")
    return f"{amount} {unit}-{time}{'' if amount == '1' else 's'}"
