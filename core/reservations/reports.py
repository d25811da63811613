"""What is told of reservations."""

from msgspec import Struct

from clew.core.access.decisions import acl_allows, administers_plan
from clew.core.ids import ReservationId
from clew.core.queries.base import Query, QueryContext
from clew.core.reservations import validation
from clew.core.reservations.decisions import overbooked
from clew.core.reservations.definition import ReservationDefinition, Segment
from clew.core.reservations.lifecycle import ReservationState
from clew.core.reservations.state import Reservation
from clew.core.resources import Resource
from clew.core.values.units import DAY

_AT_RISK = "Its queue has lost capacity. Unless that returns, the reservation is dropped when its time comes."


class ReservationReport(Struct, frozen=True, kw_only=True):
    reservation_id: str
    user: str
    queue: str
    state: ReservationState
    definition: ReservationDefinition
    allocation: tuple[Segment, ...]
    """For one that repeats, the first occurrence."""
    accept_time: int
    finish_time: int
    room: Resource
    """What it holds now."""
    used: Resource
    at_risk: bool
    """Its queue has become too small to keep it, at some time in the next day."""
    diagnostics: str


class ListReservations(Query[list[ReservationReport]], frozen=True, kw_only=True):
    """Reservations that hold room at some time from `start` to `end`, or the one with the id, in order of start."""

    queue: str | None = None
    reservation_id: str | None = None
    start: int | None = None
    end: int | None = None
    ended: bool = False
    """Also those that were deleted, dropped, or expired long ago."""

    def answer(self, view: QueryContext) -> list[ReservationReport]:
        cluster = view.cluster
        start, end = validation.listing_window(self.start, self.end)
        if self.reservation_id:
            text = str(ReservationId(self.reservation_id))
            one = cluster.reservations.get(text) or cluster.finished_store.reservation(text)
            found = [one] if one else []
        else:
            found = [*cluster.reservations.values(), *(cluster.finished_store.reservations() if self.ended else ())]
            found = [r for r in found if r.booking.start_time <= end and r.booking.end_time > start]
        if self.queue is not None:
            queue = cluster.queues.named(validation.require_queue(self.queue))
            validation.require_reservable(queue.path, queue.settings.plan)
            found = [r for r in found if r.queue == queue.path]
        found = sorted((r for r in found if may_see(view, r)), key=lambda r: (r.booking.start_time, r.id))
        queues = {r.queue for r in found if r.live}
        at_risk = {each for queue in queues for each in overbooked(cluster, queue, view.now, view.now + DAY)}
        return [_report(reservation, reservation.id in at_risk) for reservation in found]


def may_see(view: QueryContext, reservation: Reservation) -> bool:
    caller, queue = view.caller, view.cluster.queues.nearest(reservation.queue)
    plan = queue.settings.plan
    if plan is None or plan.view is None or caller.user == reservation.user:
        return True
    return acl_allows(plan.view, caller) or administers_plan(caller, queue)


def _report(reservation: Reservation, at_risk: bool) -> ReservationReport:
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
    )
