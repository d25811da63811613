"""Time to checkpoint: when a container is warned by signal, and how long it has between TERM and KILL."""

from collections.abc import Iterator

from clew.core.applications.spec import STOP_GRACE
from clew.core.applications.warning_signal import WarningCause
from clew.core.containers.events import ContainerWarned
from clew.core.containers.exits import ExitStatus
from clew.core.containers.state import Container
from clew.core.events.base import Event
from clew.core.state.cluster import Cluster


def warn(cluster: Cluster, container: Container, cause: WarningCause, stop_at: int) -> Iterator[Event]:
    """Order the container's signal, if its application asked for one."""
    signal = cluster.applications[container.application_id].spec.signal
    if signal and not container.stop:
        yield ContainerWarned(container.id, cause, stop_at, signal.name)


def grace_for_stop(cluster: Cluster, container: Container, now: int) -> int:
    """The container's own grace, cut short if its resources are promised to a reservation."""
    preemption = container.preemption
    preemptor = cluster.applications.get(preemption.for_application) if preemption else None
    if preemption is None or not (preemptor and preemptor.spec.reservation_id):
        return container.grace_ms
    # A stop that is late, as after a failover, still has a short grace.
    return min(container.grace_ms, max(preemption.kill_at - now, min(preemption.grace_ms, STOP_GRACE)))


def exit_after_warning(container: Container, exit_code: int, now: int) -> tuple[ExitStatus, str] | None:
    """The status and diagnostics of a container that left early, when it was signalled for a preemption or a drain.

    It has saved its work as it was asked to, so it is retried as if it had waited to be stopped. A signal cannot be
    taken back, so this holds for as long as the warning gave it, even if the warning has been withdrawn.
    """
    if exit_code <= 0 or not container.warnings or not container.started:
        return None
    causes = {*container.standing_warnings, *(cause for cause, until in container.warnings.items() if now <= until)}
    exited = f"It exited with code {exit_code} after the warning."
    if WarningCause.PREEMPTION in causes:
        why = container.preemption.diagnostics if container.preemption else "Its preemption was called off."
        return ExitStatus.PREEMPTED, f"{why} {exited}"
    if WarningCause.DRAIN in causes:
        return ExitStatus.ABORTED, f"{container.node} was drained. {exited}"
    return None
