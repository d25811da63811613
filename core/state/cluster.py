"""The cluster's state: what the events so far add up to."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

from clew.core.access.state import Token
from clew.core.applications.ask_state import Ask, Hold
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
from clew.core.state.backlog import Backlog
from clew.core.state.changes import Changes
from clew.core.state.finished import FinishedStore
from clew.core.state.leadership import ClusterIdentity, LeaderTerm
from clew.core.values.lifecycle import Lifecycle
from clew.core.values.ranking import Ranking


class _Applicable(Protocol):
    """An event, as far as the state knows one."""

    def apply(self, cluster: Cluster) -> None: ...


class Cluster:
    """Live work is here, and finished work is in `past`. Only `apply` changes either."""

    def __init__(self, past: FinishedStore | None = None, *, fire_triggers: bool = False) -> None:
        self.position = 0
        self.time = 0
        self.identity: ClusterIdentity | None = None
        self.leader: LeaderTerm | None = None
        self.resigned = False
        self.queues = QueueTree(SharingConfig(), ZERO)
        self.nodes: dict[str, Node] = {}
        self.applications: dict[str, Application] = {}
        """Oldest first. One that has ended stays until its last container has."""
        self.reservations: dict[str, Reservation] = {}
        self.tokens: dict[str, Token] = {}
        self.finished_counts: dict[ApplicationState, int] = {}
        self.request_topic = RequestTopicState()
        self.finished_store = past or FinishedStore()

        # Indexes over the above.
        self.containers: dict[str, Container] = {}
        self.preempting: dict[str, Container] = {}
        self.suspended: set[str] = set()
        """The names of the nodes that are."""
        self.requests: dict[tuple[str, str], str] = {}
        self.running_by_user: dict[str, int] = {}
        self.backlog = Backlog()
        self.pending_cleanup: dict[str, None] = {}
        """Applications whose attempt has ended, and which may have containers that are yet to be told to stop."""
        self.holds: dict[str, dict[Ask, Hold]] = {}
        """By node."""
        self.awaited: dict[str, dict[Ask, Hold]] = {}
        """By the application that they wait for."""
        self.plans: dict[str, Plan] = {}
        """By queue."""
        self.timers: Ranking[str] = Ranking()
        self.dirty_nodes: set[str] = set()
        """Nodes whose state, free resources or holds have changed. The scheduler's node index clears it."""

        self.changes = Changes()
        self.changed_subjects: dict[str, None] = {}
        """Applications that changed and nodes whose orders did. Whoever serves their watchers clears it."""
        self.transition: Callable[[Lifecycle[Any], Any, str], Any] = Lifecycle.fire if fire_triggers else Lifecycle.step

    def apply(self, event: _Applicable, time: int) -> None:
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
        """For a command whose events need this format level. Call it before the first of them."""
        if self.format_level < level:
            raise upgrade_required(what, level, self.format_level)

    @property
    def epoch(self) -> int:
        return self.leader.leader_epoch if self.leader else 0

    @property
    def capacity(self) -> Resource:
        """Of the nodes that take new containers."""
        return self.queues.capacity

    def application(self, application_id: str) -> Application:
        """Live or finished."""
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
        """Live or finished."""
        if container := self.containers.get(container_id):
            return container
        parsed = ContainerId(container_id)
        container = self.containers.get(parsed) or self.finished_store.container(
            str(parsed.application_id), str(parsed)
        )
        if container is None:
            raise ContainerNotFoundError(f"There is no {container_id}. `clew container list APP` shows which exist.")
        return container

    def node(self, name: str) -> Node:
        if name not in self.nodes:
            hint = suggestion(name, self.nodes) or " `clew node list` shows the nodes."
            raise NodeNotFoundError(f'There is no node named "{name}".{hint}')
        return self.nodes[name]

    def reservation(self, reservation_id: str) -> Reservation:
        """Live or finished."""
        text = str(ReservationId(reservation_id))
        reservation = self.reservations.get(text) or self.finished_store.reservation(text)
        if reservation is None:
            raise ReservationNotFoundError(f"There is no {reservation_id}. `clew reservation list` shows which exist.")
        return reservation

    def reservation_of(self, app: Application) -> Reservation | None:
        """An application has its reservation while that lasts, and while it is in the reservation's queue."""
        reservation = self.reservations.get(app.spec.reservation_id or "")
        return reservation if reservation and reservation.live and reservation.queue == app.queue else None

    # The rest is for `apply` methods.

    def app_for_update(self, application_id: str) -> Application:
        app = self.applications[application_id]
        app.changed = self.position
        self.changes.applications[application_id] = None
        self.changed_subjects[application_id] = None
        return app

    def note_change(self, container: Container) -> None:
        container.changed = self.position
        self.app_for_update(container.application_id)
        # A node hears nothing of a container until it is launched.
        if container.node is not None and container.phase is not GRANTED:
            self.nodes[container.node].changed = self.position
            self.changed_subjects[container.node] = None

    def set_timer(self, subject: str, due: int | None) -> None:
        if due is None:
            self.timers.discard(subject)
        else:
            self.timers.set(subject, (due,))
