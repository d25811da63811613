"""What happens when a logged deadline comes, or when the heartbeat of a node or a master times out."""

from collections.abc import Iterator
from itertools import chain

from clew.core import ids
from clew.core.access.events import TokenExpired
from clew.core.applications import retry_state
from clew.core.applications.decisions import end_application, fail_attempt, stop_container
from clew.core.applications.lifecycle import ApplicationState, AttemptState
from clew.core.applications.retry_decisions import lift_restrictions
from clew.core.containers.decisions import roll_back_resize
from clew.core.containers.exits import ExitStatus
from clew.core.containers.state import Container
from clew.core.containers.warning_decisions import warn
from clew.core.events.base import Event
from clew.core.nodes.decisions import abort_node_containers
from clew.core.nodes.events import NodeDrainTimedOut, NodeLost
from clew.core.nodes.lifecycle import CONNECTED_STATES
from clew.core.nodes.state import TIMER_PREFIX, Node
from clew.core.nodes.suspension_decisions import end_suspension
from clew.core.reservations.decisions import advance_reservation
from clew.core.state.cluster import Cluster
from clew.core.values.units import FOREVER, format_duration


def fire(cluster: Cluster, subject: str, now: int) -> Iterator[Event]:
    """Handle a timer that is due. It always yields an event that clears the timer or sets it later."""
    if container := cluster.containers.get(subject):
        yield from _container_due(cluster, container, now)
    elif app := cluster.applications.get(subject):
        lifetime = format_duration((app.deadline or now) - app.lifetime_start)
        early = "Its deadline came before its dependencies were met."
        why = early if app.awaits_dependencies else f"Its lifetime of {lifetime} ran out."
        yield from end_application(cluster, app, ApplicationState.KILLED, why, now)
    elif reservation := cluster.reservations.get(subject):
        yield from advance_reservation(cluster, reservation, now)
    elif subject in cluster.tokens:
        yield TokenExpired(subject)
    elif subject.startswith(TIMER_PREFIX):
        yield from _node_due(cluster, cluster.nodes[subject.removeprefix(TIMER_PREFIX)], now)
    else:
        yield from lift_restrictions(cluster.applications[subject.removeprefix(retry_state.TIMER_PREFIX)], now)


def _node_due(cluster: Cluster, node: Node, now: int) -> Iterator[Event]:
    if node.suspension and node.suspension.until <= now:
        yield from end_suspension(node)
    else:
        yield NodeDrainTimedOut(node.name)
        for container in [cluster.containers[container_id] for container_id in node.containers]:
            yield from stop_container(cluster, container, ExitStatus.ABORTED, f"{node.name} was drained.", now)


def _container_due(cluster: Cluster, container: Container, now: int) -> Iterator[Event]:
    app, preemption = cluster.applications[container.application_id], container.preemption
    if (container.deadline or FOREVER) <= now:
        who = "It" if container.task is None else f"Task {container.task}"
        why = f"{who} reached its time limit of {format_duration(app.time_limit_ms or 0)}."
        if app.live and not app.spec.independent:
            yield from end_application(cluster, app, ApplicationState.KILLED, why, now)
        yield from stop_container(cluster, container, ExitStatus.KILLED_BY_RESOURCEMANAGER, why, now)
    elif preemption and preemption.stop_at <= now:
        yield from stop_container(cluster, container, ExitStatus.PREEMPTED, preemption.diagnostics, now)
    elif container.warn_at <= now and container.next_warning:
        stop_at, cause = container.next_warning
        yield from warn(cluster, container, cause, stop_at)
    elif container.resize:
        yield roll_back_resize(container, f"{container.node} did not confirm the increase in time.")
    else:
        yield from stop_container(cluster, container, ExitStatus.ABORTED, "Its master did not launch it in time.", now)


def heartbeat_expired(cluster: Cluster, subject: str, silent_ms: int, now: int) -> Iterator[Event]:
    """Handle a heartbeat timeout. The subject is the name of a node's timer, or the id of a master's attempt."""
    silence = format_duration(silent_ms)
    if subject.startswith(TIMER_PREFIX):
        node = cluster.nodes[subject.removeprefix(TIMER_PREFIX)]
        if node.state in CONNECTED_STATES:
            yield NodeLost(node.name, silent_ms)
            yield from abort_node_containers(
                cluster, node, f"{node.name} was lost: its agent was silent for {silence}.", now
            )
    elif (app := cluster.applications.get(ids.application_of(subject) or "")) and app.attempt.id == subject:
        if app.attempt.is_active:
            yield from fail_attempt(cluster, app, f"The master was silent for {silence}.", now)
        elif app.attempt.state is AttemptState.FINISHING:
            master, why = app.containers[app.attempt.master_container_id or ""], "It did not exit after finishing."
            yield from stop_container(cluster, master, ExitStatus.KILLED_AFTER_APP_COMPLETION, why, now)


def step_would_end_work(cluster: Cluster, time: int) -> bool:
    """Whether a step to this time would end live work, in a log whose format level has no `ClockStepped`."""
    limits = chain(
        (app.deadline for app in cluster.applications.values() if app.live),
        (container.deadline for container in cluster.containers.values() if not container.stop),
        (node.drain_deadline for node in cluster.nodes.values() if node.containers),
    )
    return any(limit and limit <= time for limit in limits)
