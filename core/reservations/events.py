"""The events of a reservation's life."""

from clew.core.events.base import Event
from clew.core.reservations.definition import ReservationDefinition, Segment
from clew.core.reservations.lifecycle import RESERVATION
from clew.core.reservations.plan import Booking, Plan
from clew.core.reservations.state import Reservation
from clew.core.resources import ZERO, Resource
from clew.core.state import accounting
from clew.core.state.cluster import Cluster


class ReservationAccepted(Event, frozen=True):
    """A reservation was accepted into a queue's plan."""

    reservation_id: str
    user: str
    queue: str
    definition: ReservationDefinition
    allocation: tuple[Segment, ...]
    """Where the planner placed it. For a recurring reservation, this is the first occurrence."""

    def apply(self, cluster: Cluster) -> None:
        booking = Booking(self.user, self.allocation, self.definition.period_ms)
        reservation = Reservation(
            self.reservation_id,
            self.user,
            self.queue,
            self.definition,
            booking,
            RESERVATION.initial,
            cluster.time,
            None,
        )
        cluster.note_creation(RESERVATION, reservation.id)
        _book(cluster, reservation)


class ReservationUpdated(Event, frozen=True):
    """A reservation's definition and allocation were replaced. It now counts as the most recently accepted."""

    reservation_id: str
    definition: ReservationDefinition
    allocation: tuple[Segment, ...]

    def apply(self, cluster: Cluster) -> None:
        reservation = cluster.reservations.pop(self.reservation_id)
        reservation.definition, reservation.accept_time = self.definition, cluster.time
        reservation.booking = Booking(reservation.user, self.allocation, self.definition.period_ms)
        _book(cluster, reservation)
        _drop_holds(cluster, reservation)


class ReservedRoomChanged(Event, frozen=True):
    """A reservation reached a start or an end of one of its segments."""

    reservation_id: str
    room: Resource
    """The resources that its applications are guaranteed from now on."""

    def apply(self, cluster: Cluster) -> None:
        reservation = cluster.reservations[self.reservation_id]
        if self.room or reservation.room:
            trigger = "activate" if self.room else "pause"
            reservation.state = cluster.transition(RESERVATION, reservation.id, reservation.state, trigger)
        if not reservation.room.fits_in(self.room):
            _drop_holds(cluster, reservation)
        reservation.room = self.room
        _set_due(cluster, reservation, reservation.booking.next_change(cluster.time))


class ReservationExpired(Event, frozen=True):
    """A reservation's last segment ended. Its applications keep running as ordinary work of its queue."""

    reservation_id: str
    kept_until: int
    """It stays in the plan until this time because it still counts toward its user's average."""

    def apply(self, cluster: Cluster) -> None:
        _set_due(cluster, _end(cluster, self.reservation_id, "expire"), self.kept_until)


class ReservationRetired(Event, frozen=True):
    """An expired reservation left the plan."""

    reservation_id: str

    def apply(self, cluster: Cluster) -> None:
        _retire(cluster, cluster.reservations[self.reservation_id])


class ReservationDeleted(Event, frozen=True):
    """A reservation was deleted. Its applications keep running as ordinary work of its queue."""

    reservation_id: str

    def apply(self, cluster: Cluster) -> None:
        _retire(cluster, _end(cluster, self.reservation_id, "delete"))


class ReservationDropped(Event, frozen=True):
    """A reservation could not be kept, because its queue lost capacity."""

    reservation_id: str
    reason: str

    def apply(self, cluster: Cluster) -> None:
        reservation = _end(cluster, self.reservation_id, "drop")
        reservation.diagnostics = self.reason
        _retire(cluster, reservation)


def _book(cluster: Cluster, reservation: Reservation) -> None:
    cluster.reservations[reservation.id] = reservation
    cluster.plans.setdefault(reservation.queue, Plan()).add(reservation.id, reservation.booking)
    _set_due(cluster, reservation, reservation.booking.next_change(cluster.time))


def _set_due(cluster: Cluster, reservation: Reservation, due: int | None) -> None:
    reservation.due, reservation.changed = due, cluster.position
    cluster.set_timer(reservation.id, due)
    cluster.changes.applications.update(reservation.applications)
    cluster.changes.plans = True


def _drop_holds(cluster: Cluster, reservation: Reservation) -> None:
    for application_id in reservation.applications:
        accounting.drop_holds(cluster, cluster.applications[application_id])


def _end(cluster: Cluster, reservation_id: str, trigger: str) -> Reservation:
    reservation = cluster.reservations[reservation_id]
    reservation.state = cluster.transition(RESERVATION, reservation.id, reservation.state, trigger)
    _drop_holds(cluster, reservation)
    cluster.changes.applications.update(reservation.applications)
    reservation.room, reservation.used, reservation.applications = ZERO, ZERO, {}
    reservation.finish_time = cluster.time
    return reservation


def _retire(cluster: Cluster, reservation: Reservation) -> None:
    _set_due(cluster, reservation, None)
    del cluster.reservations[reservation.id]
    plan = cluster.plans[reservation.queue]
    plan.remove(reservation.id)
    if not plan.bookings:
        del cluster.plans[reservation.queue]
    cluster.finished_store.keep_reservation(reservation)
