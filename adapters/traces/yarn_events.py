"""Gives Clew's events for each state change that a ResourceManager logged.

A log may begin or end at any point, and its threads write slightly out of order. So each function looks at the
cluster's current state, and yields whatever events lead from there to the logged state.
"""

from collections.abc import Iterator

from clew.adapters.traces.yarn_log import LoggedApplication, LoggedContainer, NodeChange
from clew.core import ids
from clew.core.applications import state as live
from clew.core.applications.asks import MASTER_KEY, Demand, Purpose
from clew.core.applications.events import (
    ApplicationAccepted,
    ApplicationFinished,
    ApplicationStarted,
    ApplicationSubmitted,
    AskPlaced,
    AttemptFinished,
    AttemptStarted,
    MasterRegistered,
    MasterUnregistered,
)
from clew.core.applications.lifecycle import ApplicationState, AttemptState, FinalStatus
from clew.core.applications.spec import ApplicationSpec, Kind
from clew.core.containers.events import ContainerFinished, ContainerGranted, ContainerLaunched, ContainerStarted
from clew.core.containers.exits import ExitStatus
from clew.core.containers.lifecycle import GRANTED, LAUNCHING
from clew.core.events.base import Event
from clew.core.nodes import events as nodes
from clew.core.nodes.lifecycle import CONNECTED_STATES, NodeState
from clew.core.nodes.protocol import NodeDescription
from clew.core.resources import DEFAULT_CONTAINER, ZERO
from clew.core.state.cluster import Cluster
from clew.core.values import limits

LOST_IN_RESTART = "The ResourceManager stopped, and did not mention this again."
CONTAINER_ENDS = {
    # The ResourceManager does not log a process's exit code.
    "COMPLETED": ExitStatus.INVALID,
    "RELEASED": ExitStatus.ABORTED,
    "EXPIRED": ExitStatus.ABORTED,
    "KILLED": ExitStatus.KILLED_BY_RESOURCEMANAGER,
}


def submit(record: LoggedApplication, queue: str, cluster: Cluster) -> Iterator[Event]:
    summary = {name: value[: limits.MAX_NAME] for name, value in record.summary.items()}
    masters = [each.size for each in record.containers.values() if _is_master(record, each.id) and each.size]
    unmanaged = not masters and any("LAUNCHED_UNMANAGED_SAVING" in each.reached for each in record.attempts.values())
    spec = ApplicationSpec(
        kind=Kind.UNMANAGED if unmanaged else Kind.MASTER,
        resource=masters[0] if masters else DEFAULT_CONTAINER,
        name=summary.get("name", ""),
        queue=queue,
        application_type=summary.get("applicationType", "YARN"),
    )
    yield ApplicationSubmitted(record.id, user_of(record), spec)
    yield ApplicationAccepted(record.id, queue, priority=0, max_attempts=max(len(record.attempts), 1))
    yield from _begin(cluster.applications[record.id], min(record.attempts, default=ids.attempt_id(record.id, 1)))


def user_of(record: LoggedApplication) -> str:
    return record.summary.get("user", "unknown")[: limits.MAX_NAME]


def _is_master(record: LoggedApplication, container_id: str) -> bool:
    """A master's container is the one that was allocated before its attempt reached ALLOCATED_SAVING."""
    parsed = ids.ContainerId(container_id)
    attempt = record.attempts.get(parsed.attempt_id)
    if attempt is None or "ALLOCATED_SAVING" not in attempt.reached:
        return False
    return record.containers[container_id].first < attempt.reached["ALLOCATED_SAVING"]


def _begin(app: live.Application, attempt_id: str) -> Iterator[Event]:
    yield AttemptStarted(app.id, attempt_id)
    if app.spec.kind is Kind.MASTER:
        yield AskPlaced(app.id, MASTER_KEY, Purpose.MASTER, Demand(resource=app.spec.resource), 1)


def retry(record: LoggedApplication, attempt_id: str, cluster: Cluster) -> Iterator[Event]:
    if app := _live(record, cluster):
        yield AttemptFinished(app.id, app.attempt.id, AttemptState.FAILED, counted=True)
        yield from _begin(app, attempt_id)


def run(record: LoggedApplication, attempt_id: str, cluster: Cluster) -> Iterator[Event]:
    if (app := _live(record, cluster)) and app.attempt.id == attempt_id:
        yield from _run(record, app, cluster)


def _run(record: LoggedApplication, app: live.Application, cluster: Cluster) -> Iterator[Event]:
    attempt = app.attempt
    if attempt.state is AttemptState.ALLOCATED and attempt.master_container_id in app.containers:
        yield ContainerLaunched(attempt.master_container_id)
    if attempt.state is AttemptState.SCHEDULED and MASTER_KEY in app.asks:
        yield AskPlaced(app.id, MASTER_KEY, Purpose.MASTER, app.asks[MASTER_KEY].demand, 0)
    if attempt.state in (AttemptState.SCHEDULED, AttemptState.LAUNCHED):
        master = app.containers.get(attempt.master_container_id or "")
        host = cluster.nodes[master.node].description.host if master and master.node else ""
        yield MasterRegistered(app.id, host, -1, _tracking_url(record))
        yield ApplicationStarted(app.id)


def _tracking_url(record: LoggedApplication) -> str:
    return record.summary.get("trackingUrl", "")[: limits.MAX_URL]


def finish(record: LoggedApplication, state: ApplicationState, diagnostics: str, cluster: Cluster) -> Iterator[Event]:
    if not (app := _live(record, cluster)):
        return
    attempt = app.attempt
    if state is ApplicationState.FINISHED:
        yield from _run(record, app, cluster)
    if state is ApplicationState.FINISHED and attempt.state is AttemptState.RUNNING:
        yield MasterUnregistered(app.id, _tracking_url(record))
    else:
        ending = AttemptState.KILLED if state is ApplicationState.KILLED else AttemptState.FAILED
        yield AttemptFinished(app.id, attempt.id, ending, diagnostics, counted=ending is AttemptState.FAILED)
    final_status = FinalStatus.__members__.get(record.summary.get("finalStatus", state), FinalStatus.UNDEFINED)
    yield ApplicationFinished(app.id, state, final_status, diagnostics)


def close(record: LoggedApplication, cluster: Cluster) -> Iterator[Event]:
    """End the attempt of a finished application, once its master has exited."""
    app = cluster.applications.get(record.id)
    if app and app.attempt.state is AttemptState.FINISHING:
        yield AttemptFinished(app.id, app.attempt.id, AttemptState.FINISHED)


def _live(record: LoggedApplication, cluster: Cluster) -> live.Application | None:
    app = cluster.applications.get(record.id)
    return app if app and app.live else None


def grant(record: LoggedApplication, container: LoggedContainer, cluster: Cluster) -> Iterator[Event]:
    app, size = cluster.applications[record.id], container.size or ZERO
    ask = app.asks.get(MASTER_KEY)
    if ask and ask.pending and app.attempt.state is AttemptState.SCHEDULED and _is_master(record, container.id):
        key = MASTER_KEY
    else:
        # The log does not show when a worker was requested, so its ask is placed at the time of the grant.
        key = str(size)
        count = app.asks[key].granted + 1 if key in app.asks else 1
        yield AskPlaced(app.id, key, Purpose.WORKER, Demand(resource=size), count)
    node = cluster.nodes.get(container.host)
    yield ContainerGranted(
        container.id, app.id, key, node.name if node and node.state in CONNECTED_STATES else None, size
    )


def start(container_id: str, cluster: Cluster) -> Iterator[Event]:
    if container := cluster.containers.get(container_id):
        attempt = cluster.applications[container.application_id].attempt
        awaited = attempt.state is AttemptState.ALLOCATED and attempt.master_container_id == container.id
        if container.phase is GRANTED and (awaited or container.purpose is Purpose.WORKER):
            yield ContainerLaunched(container.id)
        if container.phase is LAUNCHING:
            yield ContainerStarted(container.id)


def end(container_id: str, exit_status: int, diagnostics: str, cluster: Cluster) -> Iterator[Event]:
    if container_id in cluster.containers:
        yield ContainerFinished(container_id, int(exit_status), diagnostics)


def change_node(change: NodeChange, cluster: Cluster) -> Iterator[Event]:
    name, node = change.node, cluster.nodes.get(change.node)
    if change.capacity is not None:
        host = name.rpartition(":")[0] or name
        yield nodes.NodeRegistered(name, NodeDescription(name=name, instance="", host=host, capacity=change.capacity))
    elif node is None or node.state not in CONNECTED_STATES:
        return
    elif change.state in ("LOST", "REBOOTED", "SHUTDOWN"):
        gone = {"LOST": nodes.NodeLost(name, 0), "REBOOTED": nodes.NodeRebooted(name)}
        yield gone.get(change.state, nodes.NodeShutDown(name))
        for container_id in list(node.containers):
            yield from end(container_id, ExitStatus.ABORTED, f"{name} was {change.state}.", cluster)
    elif change.state == "UNHEALTHY" and node.state is NodeState.RUNNING:
        yield nodes.NodeFellIll(name, "")
    elif change.state == "RUNNING" and node.state is not NodeState.RUNNING:
        yield nodes.NodeRecovered(name) if node.state is NodeState.UNHEALTHY else nodes.NodeResumed(name)
    elif change.state in ("DECOMMISSIONING", "DECOMMISSIONED"):
        if node.state in (NodeState.RUNNING, NodeState.UNHEALTHY):
            yield nodes.NodeDrainStarted(name)
        if change.state == "DECOMMISSIONED" and node.state is NodeState.DECOMMISSIONING:
            yield nodes.NodeDrained(name)
