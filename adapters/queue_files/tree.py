"""Adds the parent queues that a file implies but does not declare."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from clew.core.queues.config import ROOT, QueueConfig


def with_parents(declared: Iterable[QueueConfig]) -> tuple[QueueConfig, ...]:
    """Return the queues and all their ancestors, depth first, with siblings in the order of the file."""
    queues = {queue.path: queue for queue in declared}
    children: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for path in queues:
        while path != ROOT:
            parent = path.rpartition(".")[0]
            children[parent][path] = None
            path = parent

    def walk(path: str) -> Iterator[QueueConfig]:
        queue = queues.get(path, QueueConfig(path))
        yield replace(queue, is_parent=True) if children[path] or path == ROOT else queue
        for child in children[path]:
            yield from walk(child)

    return tuple(walk(ROOT))
