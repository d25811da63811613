"""The commands that submit, update and delete reservations."""

from collections.abc import Iterator

from msgspec.structs import replace

from clew.core.access.caller import Caller
from clew.core.access.decisions import acl_allows, administers_plan, require_submit
from clew.core.commands.base import Command
from clew.core.errors import AccessDeniedError, ConflictError
from clew.core.events.base import Event
from clew.core.ids import ReservationId
from clew.core.queries.base import QueryContext
from clew.core.queues.config import PlanSettings
from clew.core.queues.size_decisions import granted_size
from clew.core.queues.state import Queue
from clew.core.reservations import validation
from clew.core.reservations.decisions import advance_reservation
from clew.core.reservations.definition import ReservationDefinition, Segment
from clew.core.reservations.events import ReservationAccepted, ReservationDeleted, ReservationUpdated
from clew.core.reservations.lifecycle import ReservationState
from clew.core.reservations.plan import Plan
from clew.core.reservations.planner import admit
from clew.core.reservations.state import Reservation
from clew.core.scheduling.queue_shares import plan_capacity
from clew.core.state.cluster import Cluster


class SubmitReservation(Command[str], frozen=True):
    """Reserve resources in a queue's plan under a new reservation id, and return that id."""

    reservation_id: str
    queue: str
    definition: ReservationDefinition

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        reservation_id = str(ReservationId(validation.require_id(self.reservation_id)))
        queue = cluster.queues.named(validation.require_queue(self.queue))
        if earlier := cluster.reservations.get(reservation_id) or cluster.finished_store.reservation(reservation_id):
            if (earlier.user, earlier.queue, earlier.definition) != (caller.user, queue.path, self.definition):
                raise ConflictError(f"{reservation_id} is a different reservation. Update it, or use a new id.")
            return
        settings = validation.require_reservable(queue.path, queue.settings.plan)
        if settings.submit is None:
            require_submit(caller, queue)
        elif not acl_allows(settings.submit, caller) and not administers_plan(caller, queue):
            raise AccessDeniedError(f"{caller.user} may not reserve in {queue.path}. Ask one of its administrators.")
        if queue.settings.stopped:
            raise ConflictError(f"{queue.path} is stopped, and takes no reservations. Choose another queue.")
        allocation = _plan(cluster, queue, settings, self.definition, caller.user, now)
        yield ReservationAccepted(reservation_id, caller.user, queue.path, self.definition, allocation)
        yield from advance_reservation(cluster, cluster.reservations[reservation_id], now)

    def reply(self, view: QueryContext) -> str:
        return str(ReservationId(self.reservation_id))


class UpdateReservation(Command[None], frozen=True):
    """Replace a reservation's definition. If the new one does not fit, the old one is kept."""

    reservation_id: str
    definition: ReservationDefinition

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        reservation = require_own_reservation(cluster, caller, self.reservation_id)
        if reservation.definition == self.definition:
            return
        queue = cluster.queues[reservation.queue]
        settings = validation.require_plan(reservation.id, queue.settings.plan)
        allocation = _plan(cluster, queue, settings, self.definition, reservation.user, now, reservation.id)
        yield ReservationUpdated(reservation.id, self.definition, allocation)
        yield from advance_reservation(cluster, reservation, now)


class DeleteReservation(Command[None], frozen=True):
    """Delete a reservation. Its applications keep running as ordinary work of its queue."""

    reservation_id: str

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        earlier = cluster.finished_store.reservation(str(ReservationId(validation.require_id(self.reservation_id))))
        if earlier and earlier.state is ReservationState.DELETED:
            _require_owner(cluster, caller, earlier)
        else:
            yield ReservationDeleted(require_own_reservation(cluster, caller, self.reservation_id).id)


def require_own_reservation(cluster: Cluster, caller: Caller, reservation_id: str) -> Reservation:
    """A live reservation that the caller may change and use."""
    text = str(ReservationId(validation.require_id(reservation_id)))
    reservation = cluster.finished_store.reservation(text) or validation.require_known(text, cluster.reservations)
    _require_owner(cluster, caller, reservation)
    if not reservation.live:
        raise ConflictError(f"{text} is {reservation.state}. Make a new reservation.")
    return reservation


def _require_owner(cluster: Cluster, caller: Caller, reservation: Reservation) -> None:
    if caller.user != reservation.user and not administers_plan(caller, cluster.queues.nearest(reservation.queue)):
        raise AccessDeniedError(f"{reservation.id} belongs to {reservation.user}. Ask them, or make your own.")


def _plan(
    cluster: Cluster,
    queue: Queue,
    settings: PlanSettings,
    definition: ReservationDefinition,
    user: str,
    now: int,
    replacing: str | None = None,
) -> tuple[Segment, ...]:
    capacity = plan_capacity(cluster, queue)
    validation.require_valid(definition, now=now, capacity=capacity)
    # Book the sizes that will be granted after rounding, or the reservation's own containers would not fit in it.
    stages = (
        replace(each, capability=granted_size(cluster.queues, queue, each.capability)) for each in definition.stages
    )
    return admit(
        cluster.plans.get(queue.path) or Plan(),
        replace(definition, stages=tuple(stages)),
        user=user,
        capacity=capacity,
        settings=settings,
        now=now,
        max_container=queue.max_container(),
        replacing=replacing,
    )
