"""What is remembered of an application's failed containers, and what now restricts its retries. Only events change it.

`retry_policy.py` makes the decisions that go by this.
"""

from msgspec import Struct

from clew.core.applications.asks import Purpose
from clew.core.containers.exits import COULD_NOT_START, ExitStatus, counts_toward_max_attempts
from clew.core.containers.state import Container

TIMER_PREFIX = "retries:"
WHOLE_ATTEMPT, WORKERS = -1, -2
"""Failures are kept for each unit that is retried: a task, by its index, or one of these."""
_FAILURES_KEPT = 128
_LONGEST_FAULT = 400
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
    """It did not start, perhaps because of its node, and the unit has not started on any node since."""

    @staticmethod
    def of(container: Container, position: int, *, reported: bool) -> "Failure":
        fault = container.diagnostics[:_LONGEST_FAULT] if container.node_fault else None
        time, node, status, started = container.finish_time, container.node, container.exit_status, container.started
        # Any job can fill a disk, and the start of one worker proves nothing about another's command.
        may_be_the_nodes = container.node_fault or not (status in _FULL_DISK or container.purpose is Purpose.WORKER)
        unproven = reported and not started and may_be_the_nodes
        return Failure(time, position, node or "", status or 0, started, fault, unproven)

    @property
    def is_interruption(self) -> bool:
        """Whether it is of a kind that may use up no try."""
        return not counts_toward_max_attempts(self.exit_status) or (
            self.exit_status == COULD_NOT_START and not self.started
        )


class Restriction(Struct):
    until: int
    reason: str


class Retries(Struct):
    """An application has none of this until a container fails."""

    failures: dict[int, list[Failure]] = {}
    """For each unit, the oldest first."""
    delay: Restriction | None = None
    """While this is set, the application is granted no containers."""
    avoided: dict[str, Restriction] = {}
    """Nodes that could not set its containers up. It gets none there while the other nodes could hold them."""

    @property
    def due(self) -> int | None:
        """When the next restriction ends."""
        return min((each.until for each in (self.delay, *self.avoided.values()) if each), default=None)

    def add(self, unit: int, failure: Failure) -> None:
        failures = self.failures.setdefault(unit, [])
        failures.append(failure)
        del failures[:-_FAILURES_KEPT]


def unit_of(container: Container, *, gang: bool) -> int:
    if container.purpose is Purpose.WORKER:
        return WORKERS
    return WHOLE_ATTEMPT if gang or container.task is None else container.task
