"""Keeps reservations in step with the clock and with the cluster's size."""

from collections.abc import Iterator

from clew.core.events.base import Event
from clew.core.reservations.events import (
    ReservationDropped,
    ReservationExpired,
    ReservationRetired,
    ReservedRoomChanged,
)
from clew.core.reservations.state import Reservation
from clew.core.scheduling.queue_shares import plan_capacity
from clew.core.state.cluster import Cluster
from clew.core.values.units import MINUTE

# A reservation is dropped only when it is about to be broken, since lost nodes often return.
LOOK_AHEAD = MINUTE


def advance_reservation(cluster: Cluster, reservation: Reservation, now: int) -> Iterator[Event]:
    if not reservation.live:
        yield ReservationRetired(reservation.id)
    elif reservation.booking.end_time <= now:
        settings = cluster.queues[reservation.queue].settings.plan
        yield ReservationExpired(reservation.id, now + (settings.window_ms if settings else 0))
    elif (room := reservation.booking.reserved_at(now)) != reservation.room or (reservation.due or 0) <= now:
        yield ReservedRoomChanged(reservation.id, room)


def overbooked(cluster: Cluster, queue: str, start: int, end: int) -> list[str]:
    """The reservations that the queue, as large as it is now, could not keep between the two times."""
    if queue not in cluster.plans or queue not in cluster.queues:
        return []
    return cluster.plans[queue].overbooked(plan_capacity(cluster, cluster.queues[queue]), start, end)


def drop_overbooked(cluster: Cluster, now: int) -> Iterator[Event]:
    for queue in list(cluster.plans):
        for reservation_id in overbooked(cluster, queue, now, now + LOOK_AHEAD):
            capacity = plan_capacity(cluster, cluster.queues[queue])
            reason = f"The plan of {queue} shrank to {capacity}, and earlier reservations take precedence."
            yield ReservationDropped(reservation_id, reason)
