"""What every trace reader produces: decisions in time order, and the problems that it found in the file."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from msgspec import Struct

from clew.core.events.base import Event
from clew.core.queues.config import DEFAULT_QUEUE, ROOT, QueueConfig, SharingConfig
from clew.core.queues.validation import full_path, path_problem
from clew.core.state.cluster import Cluster

MAX_EXAMPLES = 5


class TraceStep(NamedTuple):
    """One decision. Its events are computed when it is applied, since they may depend on the cluster's state."""

    time: int
    actor: str
    decide: Callable[[Cluster], Iterable[Event]]


class Finding(Struct):
    """One kind of problem, with the number of records that have it."""

    reason: str
    count: int = 0
    examples: list[str] = []
    """The locations of the first few."""


class Findings(dict[str, Finding]):
    def add(self, reason: str, location: str) -> None:
        finding = self.setdefault(reason, Finding(reason))
        finding.count += 1
        if len(finding.examples) < MAX_EXAMPLES:
            finding.examples.append(location)

    @property
    def total(self) -> int:
        return sum(finding.count for finding in self.values())


class Trace(Struct):
    digest: str
    """Identifies the input: the file's content, and any option that affects the steps."""
    steps: Iterable[TraceStep]
    """Can be iterated only once."""
    length: int
    """The number of steps."""
    skipped: Findings
    oddities: Findings
    """Records that are imported although they break one of the format's rules."""
    notes: list[str]
    warnings: list[str] = []
    """Problems that did not stop the import, such as an unreadable header."""


def queue_path(name: str) -> str | None:
    """The full path for a recorded queue's name. None if no queue can have that name."""
    path = full_path(name)
    return None if path == ROOT or path_problem(path) else path


def queue_tree(used: Iterable[str]) -> tuple[SharingConfig, dict[str, str]]:
    """Return a configuration with these queues, and the leaf that takes each one's jobs.

    Only leaves hold applications, so jobs recorded in a parent go to a new child of it named `default`.
    """
    paths = set(used) or {DEFAULT_QUEUE}
    parents = {path[:index] for path in paths for index, character in enumerate(path) if character == "."}
    leaves = {}
    for path in paths:
        leaves[path] = path
        while leaves[path] in parents:
            leaves[path] += ".default"
    queues = (QueueConfig(path, is_parent=path in parents) for path in sorted({*parents, *leaves.values()}))
    return SharingConfig(queues=tuple(queues)), leaves
