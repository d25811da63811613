"""How far an application's tasks have come. Only events change it.

Nothing is kept for a task that has not started or has succeeded, and one that failed or was killed takes one bit. All
else about a task is in its containers.
"""

from enum import StrEnum

from msgspec import Struct

from clew.core.applications.task_indexes import TaskIndexes
from clew.core.values import bit_sets
from clew.core.values.bit_sets import BitSet


class TaskState(StrEnum):
    WAITING = "WAITING"
    RUNNING = "RUNNING"
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"
    KILLED = "KILLED"


class Tasks(Struct):
    """`fresh` and the bit sets hold ordinals, and the rest hold indexes. `task_indexes.py` explains the two."""

    fresh: int = 0
    """The first of the waiting tasks that have never had a container. Nor has any later task."""
    again: list[int] = []
    """The tasks that wait to be retried."""
    failures: dict[int, int] = {}
    """For each task that has not ended, how many of its failures count toward `max_attempts`."""
    succeeded: int = 0
    failed: BitSet = b""
    killed: BitSet = b""
    being_killed: tuple[int, ...] = ()
    """The tasks that were killed, and whose containers have not ended yet."""
    omitted: BitSet = b""
    """The tasks that a rerun leaves out."""
    first_failure: tuple[int, str, int] | None = None
    """The index, last container and exit status of the first independent task that failed."""
    restarts: dict[int, int] = {}
    """For each task that has not ended, how many times it has been requeued, for whatever cause."""

    def next_index(self, indexes: TaskIndexes) -> int:
        """The task that the next container is for."""
        return self.again[0] if self.again else indexes[self.fresh]

    def grant(self, indexes: TaskIndexes, index: int) -> None:
        if (ordinal := indexes.ordinal(index)) < self.fresh:
            self.again.remove(index)
        else:
            self.advance_to(ordinal + 1)

    def container_ended(self, indexes: TaskIndexes, index: int, exit_status: int, *, application_ended: bool) -> None:
        """A task whose container did not succeed has failed or been killed, unless it is then requeued."""
        if exit_status == 0:
            self.succeeded += 1
            self.forget(index)
        elif application_ended or index in self.being_killed:
            self.being_killed = tuple(each for each in self.being_killed if each != index)
            self.killed = bit_sets.adding(self.killed, indexes.ordinal(index))
        else:
            self.failed = bit_sets.adding(self.failed, indexes.ordinal(index))

    def requeue(self, indexes: TaskIndexes, index: int, *, counted: bool) -> None:
        self.failed = bit_sets.removing(self.failed, indexes.ordinal(index))
        self.again.append(index)
        self.restarts[index] = self.restarts.get(index, 0) + 1
        if counted:
            self.failures[index] = self.failures.get(index, 0) + 1

    def kill_waiting(self, indexes: TaskIndexes, index: int) -> None:
        self.killed = bit_sets.adding(self.killed, indexes.ordinal(index))
        if index in self.again:
            self.again.remove(index)
        self.advance_to(self.fresh)

    def forget(self, index: int) -> None:
        """Drop what is kept for a task's retries, now that it has ended."""
        self.failures.pop(index, None)
        self.restarts.pop(index, None)

    def advance_to(self, ordinal: int) -> None:
        """Make `fresh` the first task from here on that is neither killed nor omitted."""
        while bit_sets.has(self.omitted, ordinal) or bit_sets.has(self.killed, ordinal):
            ordinal = bit_sets.first_absent(self.killed, bit_sets.first_absent(self.omitted, ordinal))
        self.fresh = ordinal


class TaskCounts(Struct, frozen=True):
    """How many of an application's tasks are in each state."""

    waiting: int = 0
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    killed: int = 0

    @property
    def ended(self) -> int:
        return self.succeeded + self.failed + self.killed

    def __str__(self) -> str:
        order = "succeeded", "failed", "killed", "running", "waiting"
        return ", ".join(f"{count:,} {name}" for name in order if (count := getattr(self, name)))
