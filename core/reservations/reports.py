"""The query that lists reservations, and the report that it returns."""

from collections.abc import Iterator
from itertools import islice

from msgspec import Struct
from msgspec.structs import force_setattr

from clew.core.access.decisions import acl_allows, administers_plan
from clew.core.ids import ReservationId
from clew.core.queries.base import LongQuery, QueryContext
from clew.core.reservations import validation
from clew.core.reservations.decisions import overbooked
from clew.core.reservations.definition import ReservationDefinition, Segment
from clew.core.reservations.lifecycle import ReservationState
from clew.core.reservations.plan import Booking
from clew.core.reservations.state import Reservation
from clew.core.resources import ZERO, Resource
from clew.core.values.steps import Steps, map_in_steps
from clew.core.values.units import DAY

DROPPED_LISTED_FOR = 7 * DAY
DROPPED_SEARCHED = 1_000
"""How many of the most recently finished reservations are searched for dropped ones."""
_AT_RISK = "Its queue has lost capacity. Unless the capacity returns, the reservation is dropped just before it starts."
_NOT_SENT = Segment(0, 0, ZERO)


class ReservationReport(Struct, frozen=True, kw_only=True):
    """A reservation's definition, where the planner placed it, and its state."""

    reservation_id: str
    user: str
    queue: str
    state: ReservationState
    definition: ReservationDefinition
    allocation: tuple[Segment, ...]
    """Where the planner placed it. For a recurring reservation, this is the first occurrence."""
    accept_time: int
    finish_time: int
    """When it expired, was deleted or was dropped. 0 while it is live."""
    room: Resource
    """The resources that it guarantees now."""
    used: Resource
    at_risk: bool
    """Whether its queue has become too small to keep it, at some time in the next day."""
    diagnostics: str
    """Why it was dropped, or why it is at risk."""
    occurrence: Segment = _NOT_SENT
    """The start, the end and the peak of the occurrence that is under way, or else of the next one.

    For a recurring reservation that has ended, this is the occurrence that was under way or next at that time.
    """

    def __post_init__(self) -> None:
        if self.occurrence == _NOT_SENT and self.allocation:
            # A 0.1.0 server reports only the first occurrence.
            force_setattr(self, "occurrence", Booking(self.user, self.allocation).occurrence_at(0))


class ListReservations(LongQuery[list[ReservationReport]], frozen=True, kw_only=True):
    """The reservations that overlap the time from `start` to `end`, or the one with the id, soonest first."""

    queue: str | None = None
    reservation_id: str | None = None
    start: int | None = None
    end: int | None = None
    ended: bool = False
    """Include all that were deleted, dropped, or expired long ago."""
    dropped: bool = False
    """Include those that were dropped in the last week, if they are among the last 1,000 to have ended."""

    def steps(self, view: QueryContext) -> Steps[list[ReservationReport]]:
        cluster = view.cluster
        start, end = validation.listing_window(self.start, self.end)
        if self.reservation_id:
            text = str(ReservationId(self.reservation_id))
            one = cluster.reservations.get(text) or cluster.finished_store.reservation(text)
            found = [one] if one else []
        else:
            found = yield from self._search(view)
            found = [r for r in found if r.booking.start_time <= end and r.booking.end_time > start]
        if self.queue is not None:
            queue = cluster.queues.named(validation.require_queue(self.queue))
            validation.require_reservable(queue.path, queue.settings.plan)
            found = [r for r in found if r.queue == queue.path]
        found = [r for r in found if may_see(view, r)]
        queues = {r.queue for r in found if r.live}
        at_risk = {each for queue in queues for each in overbooked(cluster, queue, view.now, view.now + DAY)}
        reports = yield from map_in_steps(lambda r: _report(r, view.now, at_risk=r.live and r.id in at_risk), found)
        return sorted(reports, key=lambda report: (report.occurrence.start_time, report.reservation_id))

    def _search(self, view: QueryContext) -> Steps[list[Reservation]]:
        found = dict(view.cluster.reservations)
        for each in self._finished(view):
            just_dropped = each.state is ReservationState.DROPPED and each.finish_time > view.now - DROPPED_LISTED_FOR
            if self.ended or just_dropped:
                found[each.id] = each
            yield
        return list(found.values())

    def _finished(self, view: QueryContext) -> Iterator[Reservation]:
        count = None if self.ended else DROPPED_SEARCHED if self.dropped else 0
        return islice(view.cluster.finished_store.reservations(), count)


def may_see(view: QueryContext, reservation: Reservation) -> bool:
    """Whether the caller may list this reservation, and read its events."""
    caller, queue = view.caller, view.cluster.queues.nearest(reservation.queue)
    plan = queue.settings.plan
    if plan is None or plan.view is None or caller.user == reservation.user:
        return True
    return acl_allows(plan.view, caller) or administers_plan(caller, queue)


def _report(reservation: Reservation, now: int, *, at_risk: bool) -> ReservationReport:
    return ReservationReport(
        reservation_id=reservation.id,
        user=reservation.user,
        queue=reservation.queue,
        state=reservation.state,
        definition=reservation.definition,
        allocation=reservation.booking.allocation,
        accept_time=reservation.accept_time,
        finish_time=reservation.finish_time,
        room=reservation.room,
        used=reservation.used,
        at_risk=at_risk,
        diagnostics=_AT_RISK if at_risk else reservation.diagnostics,
        occurrence=reservation.booking.occurrence_at(reservation.finish_time or now),
    )
