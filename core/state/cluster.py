"""The cluster's state: what the events so far add up to."""

from __future__ import annotations

from collections.abc import Callable
from enum import StrEnum
from typing import Any, Protocol, TypeVar

from clew.core.access.state import Token
from clew.core.applications.ask_state import Ask, Hold
from clew.core.applications.dependency_state import Dependents
from clew.core.applications.lifecycle import ApplicationState
from clew.core.applications.state import Application
from clew.core.containers.lifecycle import GRANTED
from clew.core.containers.state import Container
from clew.core.errors import (
    ApplicationNotFoundError,
    ConflictError,
    ContainerNotFoundError,
    NodeNotFoundError,
    ReservationNotFoundError,
    suggestion,
)
from clew.core.formats.versions import FORMAT_LEVEL, upgrade_required
from clew.core.ids import ApplicationId, ContainerId, ReservationId
from clew.core.nodes.state import Node
from clew.core.queues.config import SharingConfig
from clew.core.queues.state import QueueTree
from clew.core.request_topic.state import RequestTopicState
from clew.core.reservations.plan import Plan
from clew.core.reservations.state import Reservation
from clew.core.resources import ZERO, Resource
from clew.core.schedules.state import Schedule
from clew.core.state.backlog_memory import Backlog
from clew.core.state.changes import Changes
from clew.core.state.finished import FinishedStore
from clew.core.state.leadership import ClusterIdentity, LeaderTerm
from clew.core.values.lifecycle import Lifecycle
from clew.core.values.ranking import Ranking

S = TypeVar("S", bound=StrEnum)
TransitionListener = Callable[[Lifecycle[Any], str, StrEnum | None, StrEnum | None], None]
"""Takes a lifecycle, an id, and the old and new states. The old is None for a creation, and the new for a removal."""


class _Applicable(Protocol):
    """An event, as far as the state knows one."""

    def apply(self, cluster: Cluster) -> None: ...


class Cluster:
    """The nodes, the queues and all live work. Finished work is in `finished_store`. Only `apply` changes either.

    With `fire_triggers`, lifecycle transitions go through the `transitions` machines and not through the quicker
    tables.
    """

    def __init__(self, finished_store: FinishedStore | None = None, *, fire_triggers: bool = False) -> None:
        self.position = 0
        """The position in the log of the last event that was applied."""
        self.time = 0
        """The time of that event, in epoch milliseconds."""
        self.identity: ClusterIdentity | None = None
        self.leader: LeaderTerm | None = None
        self.resigned = False
        """Whether the last leader shut down cleanly."""
        self.queues = QueueTree(SharingConfig(), ZERO)
        self.nodes: dict[str, Node] = {}
        self.applications: dict[str, Application] = {}
        """Oldest first. One that has ended stays until its last container has."""
        self.reservations: dict[str, Reservation] = {}
        self.schedules: dict[str, Schedule] = {}
        self.tokens: dict[str, Token] = {}
        self.finished_counts: dict[ApplicationState, int] = {}
        self.finished_by_queue: dict[str, dict[ApplicationState, int]] = {}
        """The same counts for each queue below the root, including its descendants."""
        self.request_topic = RequestTopicState()
        self.results_expired_until = 0
        """Retention has removed the results of the applications that finished before this time."""
        self.finished_store = finished_store or FinishedStore()

        # Indexes over the above.
        self.containers: dict[str, Container] = {}
        self.preempting: dict[str, Container] = {}
        """The containers that have been warned of preemption."""
        self.suspended: set[str] = set()
        """The names of the suspended nodes."""
        self.requests: dict[tuple[str, str], str] = {}
        """The id of each application in `applications`, by its user and request id."""
        self.running_by_user: dict[str, int] = {}
        self.backlog = Backlog()
        self.pending_cleanup: dict[str, None] = {}
        """Applications whose attempt has ended, and whose containers may not all have been told to stop yet."""
        self.dependents = Dependents()
        self.holds: dict[str, dict[Ask, Hold]] = {}
        """The holds on each node."""
        self.awaited: dict[str, dict[Ask, Hold]] = {}
        """The holds that wait for each application to end."""
        self.plans: dict[str, Plan] = {}
        """The reservation plan of each queue."""
        self.timers: Ranking[str] = Ranking()
        """Each subject that has a deadline, earliest first. `decisions/timers.py` says what happens when one is due."""
        self.next_occurrences: Ranking[str] = Ranking()
        """The active schedules, by their next times. The server acts on these, since that needs time zones."""
        self.dirty_nodes: set[str] = set()
        """Nodes whose state, free resources or holds have changed. The scheduler's node index clears it."""

        self.changes = Changes()
        self.changed_subjects: dict[str, None] = {}
        """Applications that changed, and nodes whose orders did. Whoever wakes their long polls clears it."""
        self.on_transition: TransitionListener | None = None
        self._next_state: Callable[[Lifecycle[Any], Any, str], Any] = (
            Lifecycle.fire if fire_triggers else Lifecycle.step
        )

    def apply(self, event: _Applicable, time: int) -> None:
        """Apply the next event of the log."""
        self.position += 1
        self.time = time
        event.apply(self)

    @property
    def id(self) -> str:
        return self.identity.cluster_id if self.identity else ""

    @property
    def format_level(self) -> int:
        return self.identity.format_level if self.identity else FORMAT_LEVEL

    def require_level(self, level: int, what: str) -> None:
        """Refuse a command whose events need a higher format level. Call it before yielding the first of them."""
        if self.format_level < level:
            raise upgrade_required(what, level, self.format_level)

    @property
    def epoch(self) -> int:
        return self.leader.leader_epoch if self.leader else 0

    @property
    def capacity(self) -> Resource:
        """The total capacity of the nodes that take new containers."""
        return self.queues.capacity

    def application(self, application_id: str) -> Application:
        """A live or finished application."""
        app = self.applications.get(application_id) or self.find_application(ApplicationId(application_id))
        if app is None:
            raise ApplicationNotFoundError(f"There is no {application_id}. `clew app list --all` shows every one.")
        return app

    def find_application(self, application_id: str) -> Application | None:
        return self.applications.get(application_id) or self.finished_store.application(str(application_id))

    def live_application(self, application_id: str) -> Application:
        app = self.application(application_id)
        if not app.live:
            raise ConflictError(f"{app.id} is {app.state}, and can no longer be changed.")
        return app

    def find_by_request_id(self, user: str, request_id: str) -> Application | None:
        found = self.requests.get((user, request_id))
        return self.applications[found] if found else self.finished_store.find_by_request_id(user, request_id)

    def container(self, container_id: str) -> Container:
        """A live or finished container."""
        if container := self.containers.get(container_id):
            return container
        parsed = ContainerId(container_id)
        store = self.finished_store
        container = self.containers.get(parsed) or store.container(str(parsed.application_id), str(parsed))
        if container is None:
            raise ContainerNotFoundError(f"There is no {container_id}. `clew container list APP` shows which exist.")
        return container

    def node(self, name: str) -> Node:
        if name not in self.nodes:
            hint = suggestion(name, self.nodes) or " `clew node list` shows the nodes."
            raise NodeNotFoundError(f'There is no node named "{name}".{hint}')
        return self.nodes[name]

    def reservation(self, reservation_id: str) -> Reservation:
        """A live or finished reservation."""
        text = str(ReservationId(reservation_id))
        reservation = self.reservations.get(text) or self.finished_store.reservation(text)
        if reservation is None:
            raise ReservationNotFoundError(f"There is no {reservation_id}. `clew reservation list` shows which exist.")
        return reservation

    def reservation_of(self, app: Application) -> Reservation | None:
        """The application's reservation, while that is live and the application is in its queue."""
        reservation = self.reservations.get(app.spec.reservation_id or "")
        return reservation if reservation and reservation.live and reservation.queue == app.queue else None

    def live_applications_of(self, schedule: Schedule) -> list[Application]:
        """Oldest first."""
        return [app for each in schedule.applications if (app := self.applications.get(each)) and app.live]

    # Only `apply` methods call the methods below.

    def transition(self, lifecycle: Lifecycle[S], subject: str, state: S, trigger: str) -> S:
        """Take one step of a lifecycle, and return the new state."""
        new: S = self._next_state(lifecycle, state, trigger)
        if self.on_transition:
            self.on_transition(lifecycle, subject, state, new)
        return new

    def note_creation(self, lifecycle: Lifecycle[Any], subject: str) -> None:
        """For a lifecycle with no state NEW, whose subjects begin in its initial state without a transition."""
        if self.on_transition:
            self.on_transition(lifecycle, subject, None, lifecycle.initial)

    def note_removal(self, lifecycle: Lifecycle[S], subject: str, state: S) -> None:
        if self.on_transition:
            self.on_transition(lifecycle, subject, state, None)

    def app_for_update(self, application_id: str, containers_only: bool = False) -> Application:
        """Return a live application, and mark it as changed for the scheduler and for long polls."""
        app = self.applications[application_id]
        app.changed = self.position
        changed = self.changes.applications
        changed[application_id] = containers_only and changed.get(application_id, True)
        self.changed_subjects[application_id] = None
        return app

    def note_change(self, container: Container) -> None:
        """Mark a container as changed, and with it its application and its node's orders."""
        container.changed = self.position
        self.app_for_update(container.application_id, containers_only=True)
        # A node hears nothing of a container until it is launched.
        if container.node is not None and container.phase is not GRANTED:
            self.nodes[container.node].changed = self.position
            self.changed_subjects[container.node] = None

    def index_schedule(self, schedule: Schedule) -> None:
        if schedule.due is None:
            self.next_occurrences.discard(schedule.id)
        else:
            self.next_occurrences.set(schedule.id, (schedule.due, schedule.id))

    def set_timer(self, subject: str, due: int | None) -> None:
        if due is None:
            self.timers.discard(subject)
        else:
            self.timers.set(subject, (due, subject))
