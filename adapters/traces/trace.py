"""What every reader of foreign history gives: decisions in the order of their times, and what it found amiss."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from msgspec import Struct

from clew.core.events.base import Event
from clew.core.queues.config import DEFAULT_QUEUE, ROOT, QueueConfig, SharingConfig
from clew.core.queues.validation import full_path, path_problem
from clew.core.state.cluster import Cluster

EXAMPLES = 5


class Step(NamedTuple):
    time: int
    actor: str
    decide: Callable[[Cluster], Iterable[Event]]


class Finding(Struct):
    """Something that is true of some of the records."""

    reason: str
    count: int = 0
    examples: list[str] = []
    """Where the first few are."""


class Findings(dict[str, Finding]):
    def add(self, reason: str, place: str) -> None:
        finding = self.setdefault(reason, Finding(reason))
        finding.count += 1
        if len(finding.examples) < EXAMPLES:
            finding.examples.append(place)

    @property
    def total(self) -> int:
        return sum(finding.count for finding in self.values())


class Trace(Struct):
    digest: str
    """Of all that the steps follow from."""
    steps: Iterable[Step]
    """They can be gone through once."""
    length: int
    skipped: Findings
    oddities: Findings
    """Records that break a rule, and are kept."""
    notes: list[str]
    warnings: list[str] = []
    """Lines that could not be read, and that the import can do without."""


def queue_path(name: str) -> str | None:
    """The full path for a recorded queue's name. None if no queue can have that name."""
    path = full_path(name)
    return None if path == ROOT or path_problem(path) else path


def queue_tree(used: Iterable[str]) -> tuple[SharingConfig, dict[str, str]]:
    """A configuration with these queues, and the leaf for each: work is not kept in a parent, but in its `default`."""
    paths = set(used) or {DEFAULT_QUEUE}
    parents = {path[:index] for path in paths for index, character in enumerate(path) if character == "."}
    leaves = {}
    for path in paths:
        leaves[path] = path
        while leaves[path] in parents:
            leaves[path] += ".default"
    queues = (QueueConfig(path, is_parent=path in parents) for path in sorted({*parents, *leaves.values()}))
    return SharingConfig(queues=tuple(queues)), leaves
