"""The commands that an application master sends. Each is idempotent."""

import math
from collections.abc import Iterator
from itertools import chain

from msgspec import Struct
from msgspec.structs import replace

from clew.core.access.caller import MASTERS, Caller
from clew.core.applications.asks import MASTER_KEY, Demand, Purpose
from clew.core.applications.decisions import stop_container, stop_remaining_containers
from clew.core.applications.events import (
    ApplicationFinished,
    ApplicationStarted,
    AskPlaced,
    AttemptFinished,
    BlacklistChanged,
    CheckpointSaved,
    MasterRegistered,
    MasterUnregistered,
    ProgressReported,
)
from clew.core.applications.lifecycle import ApplicationState, AttemptState, FinalStatus
from clew.core.applications.spec import Kind, Launch, require_size
from clew.core.applications.state import Application
from clew.core.commands.base import Command
from clew.core.containers.events import ContainerLaunched
from clew.core.containers.exits import ExitStatus
from clew.core.containers.lifecycle import GRANTED
from clew.core.containers.state import Container
from clew.core.errors import AccessDeniedError, ConflictError, InvalidRequestError, UpgradeRequiredError
from clew.core.events.base import Event
from clew.core.formats.versions import RELEASES
from clew.core.masters.reports import Registration, registration, require_active_master
from clew.core.queries.base import QueryContext
from clew.core.queues.size_decisions import granted_size, require_grantable
from clew.core.resources import ZERO
from clew.core.state.cluster import Cluster
from clew.core.values import limits

PROGRESS_STEP = 0.05
"""Progress is logged when it has risen by this much. The leader's reports always show the latest value."""


class RegisterMaster(Command[Registration], frozen=True):
    """Register the master, and record where it can be reached. The application is RUNNING from then on."""

    host: str = ""
    rpc_port: int = -1
    tracking_url: str = ""
    roles = MASTERS

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        app = require_active_master(cluster, caller)
        limits.require_length(self.host, "The host")
        limits.require_range(self.rpc_port, "The port", -1, 65535)
        limits.require_length(self.tracking_url, "The tracking URL", limits.MAX_URL)
        attempt = app.attempt
        if (attempt.host, attempt.rpc_port, attempt.tracking_url) != (self.host, self.rpc_port, self.tracking_url):
            yield MasterRegistered(app.id, self.host, self.rpc_port, self.tracking_url)
        if attempt.state is AttemptState.LAUNCHED:
            yield ApplicationStarted(app.id)

    def reply(self, view: QueryContext) -> Registration:
        return registration(view)


class AskUpdate(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """How many containers of one kind a master wants."""

    key: str
    """The master's name for this ask. Each container that is granted for it carries the key."""
    demand: Demand
    count: int
    """The cumulative count for this key in this attempt, including containers already granted."""


class PlaceAsks(Command[None], frozen=True):
    """Ask for containers, or for fewer than before. Asks that are not named stay as they are."""

    asks: tuple[AskUpdate, ...] = ()
    blacklist: tuple[str, ...] | None = None
    """Replaces the nodes, hosts and racks on which the master wants no more containers."""
    release: tuple[str, ...] = ()
    """Containers to release first, each as by `ReleaseContainer`. A server releases 500 in each decision."""
    roles = MASTERS

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        app = _require_registered(cluster, caller)
        keys = {wanted.key for wanted in self.asks}
        if len(keys) < len(self.asks):
            raise InvalidRequestError("Two of the asks have the same key. Give each kind of container its own.")
        waiting = {key: ask for key, ask in app.asks.items() if ask.pending}
        withdrawn = {each.key for each in self.asks if each.key in waiting and each.count <= waiting[each.key].granted}
        limits.require_count((keys | waiting.keys()) - withdrawn, "asks waiting at once", limits.MAX_ASKS)
        limits.require_names(self.blacklist or (), "names in the blacklist")
        if "*" in (self.blacklist or ()):
            raise InvalidRequestError('A blacklist cannot hold "*". To get no containers, ask for none.')
        limits.require_count(self.release, "containers to release at once", limits.MAX_TASKS)
        releases = [ReleaseContainer(each).decide(cluster, caller, now) for each in self.release]
        placed = [event for wanted in self.asks if (event := _place(cluster, app, wanted))]
        yield from chain.from_iterable(releases)
        if self.blacklist is not None and (blacklist := tuple(sorted(set(self.blacklist)))) != app.blacklist:
            yield BlacklistChanged(app.id, blacklist)
        yield from placed


class LaunchContainer(Command[None], frozen=True):
    """Launch a granted container. The server has already encrypted its environment."""

    container_id: str
    launch: Launch
    sealed_env: bytes = b""
    roles = MASTERS

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        container = _require_own_worker(cluster, caller, self.container_id)
        self.launch.require_valid()
        if container.phase is GRANTED:
            _require_agent_support(cluster, container, self.launch)
            yield ContainerLaunched(container.id, self.launch, self.sealed_env)
        elif container.launch is None:
            raise ConflictError(f"{container.id} ended before it was launched. {container.diagnostics} Ask again.")
        elif container.launch != self.launch:
            raise ConflictError(f"{container.id} was already launched with another command. Ask for a new container.")


class ReleaseContainer(Command[None], frozen=True):
    """Release a container. If it is running, it is stopped."""

    container_id: str
    kill: bool = False
    """Its exit status is then KILLED_BY_APPMASTER, and not ABORTED."""
    roles = MASTERS

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        container = _require_own_worker(cluster, caller, self.container_id)
        if self.kill:
            return stop_container(cluster, container, ExitStatus.KILLED_BY_APPMASTER, "Stopped by its master.", now)
        return stop_container(cluster, container, ExitStatus.ABORTED, "Released by its master.", now)


class ReportProgress(Command[None], frozen=True):
    """Report the application's progress, from 0 to 1."""

    progress: float
    note: str = ""
    roles = MASTERS

    @property
    def fraction(self) -> float:
        return 0.0 if math.isnan(self.progress) else min(max(float(self.progress), 0.0), 1.0)

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        app = _require_registered(cluster, caller)
        limits.require_length(self.note, "The note")
        if self.fraction >= app.progress + PROGRESS_STEP or self.fraction == 1 > app.progress:
            yield ProgressReported(app.id, self.fraction, self.note)


class SaveCheckpoint(Command[None], frozen=True):
    """Record a stored blob as the checkpoint from which a later attempt should resume."""

    digest: str
    note: str = ""
    roles = MASTERS

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        app = _require_registered(cluster, caller)
        limits.require_names((self.digest, self.note), "digest and note")
        if self.digest != app.checkpoint:
            yield CheckpointSaved(app.id, self.digest, self.note)


class FinishApplication(Command[None], frozen=True):
    """Report the application's final status. Its other containers are stopped, and the master should exit."""

    final_status: FinalStatus = FinalStatus.SUCCEEDED
    diagnostics: str = ""
    tracking_url: str | None = None
    roles = MASTERS

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        app = cluster.application(caller.application_id or "")
        if app.state is ApplicationState.FINISHED and app.attempt.id == caller.subject:
            return
        attempt = _require_registered(cluster, caller).attempt
        limits.require_length(self.tracking_url or "", "The tracking URL", limits.MAX_URL)
        yield MasterUnregistered(app.id, attempt.tracking_url if self.tracking_url is None else self.tracking_url)
        yield ApplicationFinished(
            app.id, ApplicationState.FINISHED, self.final_status, limits.truncate(self.diagnostics)
        )
        yield from stop_remaining_containers(cluster, app, now)
        if app.spec.kind is Kind.UNMANAGED:
            yield AttemptFinished(app.id, attempt.id, AttemptState.FINISHED)


def _require_registered(cluster: Cluster, caller: Caller) -> Application:
    app = require_active_master(cluster, caller)
    if app.attempt.state is not AttemptState.RUNNING:
        raise ConflictError(f"The master of {app.attempt.id} has not registered. Call register first.")
    return app


def _require_own_worker(cluster: Cluster, caller: Caller, container_id: str) -> Container:
    app, container = _require_registered(cluster, caller), cluster.container(container_id)
    if container.application_id != app.id or container.purpose is not Purpose.WORKER:
        raise AccessDeniedError(f"{container.id} is not one of the containers that were granted to this master.")
    return container


def _require_agent_support(cluster: Cluster, container: Container, launch: Launch) -> None:
    """A worker's launch is not known when its node is chosen, so the scheduler could not check this."""
    level, node = launch.format_level, cluster.node(container.node or "")
    cluster.require_level(level, "This launch")
    if node.format_level < level:
        raise UpgradeRequiredError(
            f"This launch needs an agent of Clew {RELEASES[level]} or later, and that of {node.name} is older. "
            f"Upgrade it, or release {container.id} and put {node.name} on the blacklist."
        )
    for feature in launch.features:
        if feature.name not in node.description.features:
            raise InvalidRequestError(
                f"This launch needs a node that can {feature.ability}, and {node.name} cannot. "
                f"Release {container.id}, and put {node.name} on the blacklist."
            )


def _place(cluster: Cluster, app: Application, wanted: AskUpdate) -> AskPlaced | None:
    demand, leaf, old = wanted.demand, cluster.queues[app.queue], app.asks.get(wanted.key)
    limits.require_length(wanted.key, "An ask's key")
    if wanted.key == MASTER_KEY or wanted.key.startswith("container_"):
        raise InvalidRequestError(f'The key "{wanted.key}" is reserved for Clew\'s own asks. Choose another.')
    granted = old.granted if old else 0
    most = limits.MAX_GANG if demand.gang else limits.MAX_TASKS
    limits.require_range(wanted.count, "The number of containers", 0, granted + most)
    limits.require_range(demand.priority, "The priority", -limits.MAX_PRIORITY, limits.MAX_PRIORITY)
    limits.require_names(demand.labels + demand.hosts + demand.racks, "labels, hosts and racks")
    require_size(demand.resource)
    if not demand.relax_locality and not demand.hosts and not demand.racks:
        raise InvalidRequestError("An ask that is confined to its hosts and racks must name at least one.")
    labels = demand.labels or app.spec.labels or leaf.settings.default_labels or ()
    demand = replace(demand, resource=granted_size(cluster.queues, leaf, demand.resource), labels=labels)
    if old and (old.demand, old.count) == (demand, wanted.count):
        return None
    if wanted.count > granted and demand.gang:
        master = app.containers.get(app.attempt.master_container_id or "")
        require_grantable(leaf, demand.resource, labels, wanted.count - granted, master.resource if master else ZERO)
    elif wanted.count > granted:
        require_grantable(leaf, demand.resource, labels)
    return AskPlaced(app.id, wanted.key, Purpose.WORKER, demand, wanted.count)
