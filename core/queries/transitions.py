"""The steps of every lifecycle as flat records, taken from the state machines while a log is replayed."""

from enum import StrEnum
from typing import Any

from msgspec import Struct

from clew.core import ids
from clew.core.applications.lifecycle import APPLICATION, ATTEMPT, LIVE_STATES
from clew.core.containers.lifecycle import COMPLETE, CONTAINER
from clew.core.nodes.lifecycle import NODE
from clew.core.queues.lifecycle import QUEUE
from clew.core.reservations.lifecycle import RESERVATION
from clew.core.resources import Resource
from clew.core.schedules.definition import owner_of
from clew.core.schedules.lifecycle import SCHEDULE
from clew.core.state.cluster import Cluster
from clew.core.values.lifecycle import Lifecycle


class Transition(Struct, frozen=True):
    """One step of a lifecycle. The fields after `to_state` are as of the end of its decision, or null."""

    position: int
    """Of the event that caused it. One event may cause several steps."""
    time: int
    kind: str
    """`application`, `attempt`, `container`, `node`, `queue`, `reservation` or `schedule`."""
    id: str
    from_state: str | None
    """Null when a container, queue, reservation or schedule is created. The other kinds begin in NEW."""
    to_state: str | None
    """Null when a node, queue or schedule is removed."""
    application_id: str | None = None
    user: str | None = None
    queue: str | None = None
    node: str | None = None
    resource: Resource | None = None
    """A container's size, a node's capacity, or what a reservation guarantees."""
    exit_status: int | None = None
    """Set on the step that ends a container or an application."""


_Step = tuple[int, Lifecycle[Any], str, StrEnum | None, StrEnum | None]


class TransitionRecorder:
    """Collects the steps that events cause in a state. Call `take` after each decision."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._steps: list[_Step] = []
        cluster.on_transition = self._record

    def take(self) -> list[Transition]:
        steps, self._steps = self._steps, []
        return [self._describe(*step) for step in steps]

    def _record(self, lifecycle: Lifecycle[Any], subject: str, old: StrEnum | None, new: StrEnum | None) -> None:
        self._steps.append((self._cluster.position, lifecycle, subject, old, new))

    def _describe(
        self, position: int, lifecycle: Lifecycle[Any], subject: str, old: StrEnum | None, new: StrEnum | None
    ) -> Transition:
        cluster = self._cluster
        step = position, cluster.time, lifecycle.name, subject, old and old.value, new and new.value
        if lifecycle is CONTAINER:
            container = cluster.container(subject)
            app = cluster.application(container.application_id)
            status = container.exit_status if new is COMPLETE else None
            return Transition(*step, app.id, app.user, app.queue, container.node, container.resource, status)
        if lifecycle is APPLICATION or lifecycle is ATTEMPT:
            app = cluster.application(subject if lifecycle is APPLICATION else ids.application_of(subject) or "")
            status = app.exit_status if lifecycle is APPLICATION and new not in LIVE_STATES else None
            return Transition(*step, app.id, app.user, app.queue, exit_status=status)
        if lifecycle is NODE:
            node = cluster.nodes.get(subject)
            return Transition(*step, node=subject, resource=node.capacity if node else None)
        if lifecycle is RESERVATION:
            reservation = cluster.reservation(subject)
            return Transition(*step, user=reservation.user, queue=reservation.queue, resource=reservation.room)
        if lifecycle is SCHEDULE:
            schedule = cluster.schedules.get(subject)
            return Transition(*step, user=owner_of(subject), queue=schedule.queue if schedule else None)
        return Transition(*step, queue=subject if lifecycle is QUEUE else None)
