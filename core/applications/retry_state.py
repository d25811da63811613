"""An application's recent container failures, and the restrictions now on its retries. Only events change them.

`retry_decisions.py` makes the decisions that depend on these.
"""

from msgspec import Struct

from clew.core.applications.asks import Purpose
from clew.core.containers.exits import COULD_NOT_START, ExitStatus, counts_toward_max_attempts
from clew.core.containers.state import Container

TIMER_PREFIX = "retries:"
WHOLE_ATTEMPT, WORKERS = -1, -2
"""Failures are grouped by the unit that is retried. A unit is a task's index, or one of these two values."""
_MAX_FAILURES = 128
_MAX_FAULT_LENGTH = 400
_FULL_DISK = ExitStatus.DISKS_FAILED, ExitStatus.KILLED_FOR_EXCESS_LOGS


class Failure(Struct):
    """A container that ended without success, and was neither preempted nor stopped by a drain."""

    time: int
    position: int
    node: str
    exit_status: int
    started: bool
    node_fault: str | None
    """Why its node could not set it up, if the agent said that the cause was the node's own."""
    unproven: bool
    """Whether the node is under suspicion: the container did not start, and the unit has not started anywhere since."""

    @staticmethod
    def of(container: Container, position: int, *, reported: bool) -> "Failure":
        fault = container.diagnostics[:_MAX_FAULT_LENGTH] if container.node_fault else None
        time, node, status, started = container.finish_time, container.node, container.exit_status, container.started
        # Any job can fill a disk. Workers can have different commands, so one's start proves nothing about another's.
        node_may_be_at_fault = container.node_fault or not (status in _FULL_DISK or container.purpose is Purpose.WORKER)
        unproven = reported and not started and node_may_be_at_fault
        return Failure(time, position, node or "", status or 0, started, fault, unproven)

    @property
    def is_interruption(self) -> bool:
        """Whether the cluster may be to blame, so that the failure need not count toward `max_attempts`."""
        return not counts_toward_max_attempts(self.exit_status) or (
            self.exit_status == COULD_NOT_START and not self.started
        )


class Restriction(Struct):
    until: int
    reason: str


class Retries(Struct):
    """Created when one of the application's containers first fails."""

    failures: dict[int, list[Failure]] = {}
    """The recent failures of each unit, oldest first."""
    delay: Restriction | None = None
    """While this is set, the application is granted no containers."""
    avoided: dict[str, Restriction] = {}
    """Nodes that failed to set up its containers. They are not used for it while the other nodes could hold them."""

    @property
    def due(self) -> int | None:
        """When the next restriction ends."""
        return min((each.until for each in (self.delay, *self.avoided.values()) if each), default=None)

    def add(self, unit: int, failure: Failure) -> None:
        failures = self.failures.setdefault(unit, [])
        failures.append(failure)
        del failures[:-_MAX_FAILURES]


def unit_of(container: Container, *, gang: bool) -> int:
    if container.purpose is Purpose.WORKER:
        return WORKERS
    return WHOLE_ATTEMPT if gang or container.task is None else container.task
