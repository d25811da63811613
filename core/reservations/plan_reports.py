"""The query that shows a queue's plan over time: how much is reserved, by which reservations, and how much is free.

It sweeps through the plan from one change to the next and never samples, so even the shortest booking is counted.
"""

from collections.abc import Callable, Mapping
from functools import cache
from heapq import heappop, heappush

from msgspec import Struct
from msgspec.structs import replace

from clew.core.errors import InvalidRequestError
from clew.core.queries.base import LongQuery, QueryContext
from clew.core.reservations import validation
from clew.core.reservations.plan import Booking
from clew.core.reservations.policies import user_peak_limit
from clew.core.reservations.reports import may_see
from clew.core.reservations.state import Reservation
from clew.core.resources import ZERO, Resource
from clew.core.scheduling.queue_shares import plan_capacity
from clew.core.values import limits
from clew.core.values.steps import Steps, scan_in_steps
from clew.core.values.units import MINUTE

MAX_BUCKETS = 1_000
MAX_INTERVALS = 2 * MAX_BUCKETS + 1
MAX_CHANGES = 100_000
"""How many starts and ends of bookings one plan's report may read. The report is cut short there."""
_REPEATS_SHOWN = 2


class PlanInterval(Struct, frozen=True, kw_only=True):
    """What a plan holds from `start_time` up to, but not including, `end_time`."""

    start_time: int
    end_time: int
    exact: bool
    """False if shorter intervals were merged into it. Each resource type is then given as it is at its peak."""
    reserved: Resource
    """The sum of `reservations` and `unlisted`."""
    free: Resource
    """What a new reservation could have for the whole interval."""
    reservations: dict[str, Resource]
    """By id, for the reservations that the caller may list."""
    unlisted: Resource
    """The sum of the reservations that the caller may not list."""


class PlanReport(Struct, frozen=True, kw_only=True):
    """A reservable queue's plan over a window of time."""

    queue: str
    capacity: Resource
    """The most that the planner books at one time: the queue's steady fair share, rounded down."""
    user_limit: Resource | None
    """The most that one user may have booked at one time. Null if the queue sets no such limit."""
    start_time: int
    end_time: int
    intervals: list[PlanInterval]
    """In order and without gaps, from `start_time`."""
    complete: bool
    """False if the plan changes too often for one report. Ask again from the end of the last interval."""
    names: dict[str, str]
    """By id, the name of each reservation in `intervals`."""


class ListPlans(LongQuery[list[PlanReport]], frozen=True, kw_only=True):
    """The plan of one queue, or of every queue that has live reservations.

    A plan holds its live reservations and those that expired recently. Deleted and dropped ones leave no trace in it.
    """

    queue: str | None = None
    start: int | None = None
    """Now, unless set."""
    end: int | None = None
    """Unless set, a little after the last one-off reservation, or after two repeats of a recurring one."""
    buckets: int | None = None
    """If set, neighbouring intervals are merged while together they are no longer than this fraction of the window."""

    def steps(self, view: QueryContext) -> Steps[list[PlanReport]]:
        limits.require_range(self.buckets, "The number of buckets", 1, MAX_BUCKETS)
        for time in (self.start, self.end):
            limits.require_range(time, "A time in milliseconds", 0, view.now + 2 * validation.MAX_AHEAD)
        start = view.now if self.start is None else self.start
        if self.end is not None and self.end <= start:
            raise InvalidRequestError("The window must end after it begins. It begins now unless a start is given.")
        plans = self._reservations_by_queue(view)
        everything = [each for reservations in plans.values() for each in reservations]
        ends = yield from scan_in_steps(lambda some: [_shown_until(each.booking, start) for each in some], everything)
        ahead = max([start + MINUTE, *ends]) - start
        end = self.end or start + ahead + ahead // 20
        resolution = (end - start) // self.buckets if self.buckets else 0
        reports = []
        for path, reservations in sorted(plans.items()):
            reports.append((yield from _report(view, path, reservations, start, end, resolution)))
        return reports

    def _reservations_by_queue(self, view: QueryContext) -> dict[str, list[Reservation]]:
        cluster = view.cluster
        plans = {path: [cluster.reservations[each] for each in plan.bookings] for path, plan in cluster.plans.items()}
        if self.queue is None:
            return {path: held for path, held in plans.items() if any(each.live for each in held)}
        queue = cluster.queues.named(validation.require_queue(self.queue))
        validation.require_reservable(queue.path, queue.settings.plan)
        return {queue.path: plans.get(queue.path, [])}


def _shown_until(booking: Booking, start: int) -> int:
    if booking.period_ms:
        return max(booking.start_time, start) + _REPEATS_SHOWN * booking.period_ms
    return booking.end_time


def _report(
    view: QueryContext, path: str, reservations: list[Reservation], start: int, end: int, resolution: int
) -> Steps[PlanReport]:
    queue = view.cluster.queues.nearest(path)
    capacity, settings = plan_capacity(view.cluster, queue), queue.settings.plan
    by_id = {each.id: each for each in reservations}
    is_listed = cache(lambda reservation_id: may_see(view, by_id[reservation_id]))
    sweep = _Sweep({each.id: each.booking for each in reservations}, start, end)
    yield from sweep.begin()
    intervals: list[PlanInterval] = []
    while not intervals or (sweep.may_go_on and len(intervals) < MAX_INTERVALS):
        interval = yield from _next_interval(sweep, resolution, capacity, is_listed)
        if intervals and replace(intervals[-1], start_time=interval.start_time, end_time=sweep.time) == interval:
            interval = replace(interval, start_time=intervals.pop().start_time)
        intervals.append(interval)
    return PlanReport(
        queue=path,
        capacity=capacity,
        user_limit=user_peak_limit(settings, capacity) if settings else None,
        start_time=start,
        end_time=end,
        intervals=intervals,
        complete=sweep.time == end,
        names={each: by_id[each].definition.name for interval in intervals for each in interval.reservations},
    )


class _Sweep:
    """Moves through a window from one change in any booking to the next."""

    def __init__(self, bookings: Mapping[str, Booking], start: int, end: int) -> None:
        self.bookings = bookings
        self.time = start
        self.held: dict[str, Resource] = {}
        """By reservation id, what each booking holds at `time`. Those that hold nothing are left out."""
        self.total = ZERO
        self.changes_left = MAX_CHANGES
        self._end = end
        self._upcoming: list[tuple[int, str]] = [(end, "")]
        """A heap of each booking's next change, and the end of the window."""

    @property
    def next_change(self) -> int:
        return self._upcoming[0][0]

    @property
    def may_go_on(self) -> bool:
        return self.time < self._end and self.changes_left > 0

    def begin(self) -> Steps[None]:
        for reservation_id in self.bookings:
            self._update(reservation_id)
            yield

    def advance(self) -> Steps[list[str]]:
        """Move to the next change, and return the ids of the bookings that change then."""
        self.time, changed = self.next_change, []
        while self.next_change == self.time < self._end:
            changed.append(heappop(self._upcoming)[1])
            self._update(changed[-1])
            yield
        self.changes_left -= len(changed)
        return changed

    def _update(self, reservation_id: str) -> None:
        booking = self.bookings[reservation_id]
        self.total -= self.held.pop(reservation_id, ZERO)
        if reserved := booking.reserved_at(self.time):
            self.held[reservation_id] = reserved
            self.total += reserved
        if (change := booking.next_change(self.time)) is not None:
            heappush(self._upcoming, (change, reservation_id))


def _next_interval(
    sweep: _Sweep, resolution: int, capacity: Resource, is_listed: Callable[[str], bool]
) -> Steps[PlanInterval]:
    """The interval up to the sweep's next change, merged with as many more as end within `resolution` of its start."""
    start, holders = sweep.time, set(sweep.held)
    # Each holder is reported again in every interval, which costs as much as a change does.
    sweep.changes_left -= len(holders)
    peaks: dict[str, tuple[int, int]] = {}  # By resource type: the largest total so far, and its time.
    exact = True
    while True:
        for name, amount in sweep.total.as_dict().items():
            if name not in peaks or amount > peaks[name][0]:
                peaks[name] = amount, sweep.time
        changed = yield from sweep.advance()
        if not sweep.may_go_on or sweep.next_change > start + resolution:
            break
        holders.update(changed)
        exact = False
    listed, unlisted = {}, ZERO
    for reservation_id in sorted(holders):
        booking = sweep.bookings[reservation_id]
        at_peak = Resource.of({name: booking.reserved_at(time)[name] for name, (_, time) in peaks.items()})
        if not is_listed(reservation_id):
            unlisted += at_peak
        elif at_peak:
            listed[reservation_id] = at_peak
        yield
    reserved = Resource.of({name: amount for name, (amount, _) in peaks.items()})
    return PlanInterval(
        start_time=start,
        end_time=sweep.time,
        exact=exact,
        reserved=reserved,
        free=capacity - capacity.min(reserved),
        reservations=listed,
        unlisted=unlisted,
    )
