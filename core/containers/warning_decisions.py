"""Time to checkpoint: when a container is warned by signal, and how long it has between TERM and KILL."""

from collections.abc import Iterator

from clew.core.applications.spec import STOP_GRACE
from clew.core.applications.warning_signal import WarningCause
from clew.core.containers.events import ContainerWarned
from clew.core.containers.exits import ExitStatus
from clew.core.containers.state import Container
from clew.core.events.base import Event
from clew.core.nodes.state import Node
from clew.core.state.cluster import Cluster


def warn(cluster: Cluster, container: Container, cause: WarningCause, stop_at: int) -> Iterator[Event]:
    """Order the container's signal, if its application asked for one."""
    signal = cluster.applications[container.application_id].spec.signal
    if signal and not container.stop:
        yield ContainerWarned(container.id, cause, stop_at, signal.name)


def warn_of_drain(cluster: Cluster, node: Node, previous_deadline: int | None, now: int) -> Iterator[Event]:
    """Warn a node's containers of a deadline that is new or earlier. A repeated command only moves it later."""
    deadline = node.drain_deadline
    if deadline is not None and now < deadline and (previous_deadline is None or deadline < previous_deadline):
        for container_id in list(node.containers):
            yield from warn(cluster, cluster.containers[container_id], WarningCause.DRAIN, deadline)


def grace_for_stop(container: Container, now: int) -> int:
    """The container's own grace, cut short if its resources are promised to a job that preempts it."""
    if (preemption := container.preemption) is None:
        return container.grace_ms
    # A stop that is late, as after a failover, still has a short grace.
    return min(container.grace_ms, max(preemption.kill_at - now, min(preemption.grace_ms, STOP_GRACE)))


def exit_after_warning(cluster: Cluster, container: Container, exit_code: int) -> tuple[ExitStatus, str] | None:
    """The status and diagnostics of a container that left early, when it was signalled for a preemption or a drain.

    It has saved its work as it was asked to, so it is retried as if it had waited to be stopped.
    """
    if exit_code <= 0 or not container.warnings or not container.started:
        return None
    node, exited = cluster.nodes[container.node or ""], f"It exited with code {exit_code} after the warning."
    standing = container.standing_warnings(node.drain_deadline)
    if container.preemption and WarningCause.PREEMPTION in standing:
        return ExitStatus.PREEMPTED, f"{container.preemption.diagnostics} {exited}"
    if WarningCause.DRAIN in standing:
        return ExitStatus.ABORTED, f"{node.name} was drained. {exited}"
    return None
