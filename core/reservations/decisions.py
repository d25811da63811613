"""Activates, expires and drops reservations as time passes and the cluster's size changes. YARN's PlanFollower."""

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

# A reservation is dropped only when it is about to need capacity that is missing, since lost nodes often return.
LOOK_AHEAD = MINUTE


def advance_reservation(cluster: Cluster, reservation: Reservation, now: int) -> Iterator[Event]:
    """The event, if any, that brings a reservation up to date with its booking."""
    if not reservation.live:
        yield ReservationRetired(reservation.id)
    elif reservation.booking.end_time <= now:
        settings = cluster.queues[reservation.queue].settings.plan
        yield ReservationExpired(reservation.id, now + (settings.window_ms if settings else 0))
    elif (reserved := reservation.booking.reserved_at(now)) != reservation.room or (reservation.due or 0) <= now:
        yield ReservedRoomChanged(reservation.id, reserved)


def overbooked(cluster: Cluster, queue: str, start: int, end: int) -> list[str]:
    """The ids of the reservations that do not fit the queue's present capacity between the two times."""
    if queue not in cluster.plans or queue not in cluster.queues:
        return []
    return cluster.plans[queue].overbooked(plan_capacity(cluster, cluster.queues[queue]), start, end)


def drop_overbooked(cluster: Cluster, now: int) -> Iterator[Event]:
    for queue in list(cluster.plans):
        for reservation_id in overbooked(cluster, queue, now, now + LOOK_AHEAD):
            capacity = plan_capacity(cluster, cluster.queues[queue])
            reason = f"The plan of {queue} shrank to {capacity}, and earlier reservations take precedence."
            yield ReservationDropped(reservation_id, reason)
