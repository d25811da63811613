"""How a container's resource use is charged.

A container is charged from its grant to its end. Each instant is charged to the queue that it was in then, at the size
that it had then.
"""

from collections.abc import Iterator

from clew.core.containers.state import Container
from clew.core.resources import Resource


def cpu_rate(container: Container) -> float | None:
    """The number of CPUs that the container used on average, or None unless it has ended and was measured.

    Only its total CPU time is logged, so that is spread evenly over the time from its grant to its end.
    """
    if container.cpu_ms is None:
        return None
    return container.cpu_ms / max(container.finish_time - container.start_time, 1)


def peak_memory_mb(container: Container, size: Resource) -> int | None:
    """The most memory that the container can have used while it had this size, or None unless that was measured."""
    return min(container.peak_memory_mb, size.memory_mb) if container.peak_memory_mb else None


def charge_intervals(container: Container, now: int) -> Iterator[tuple[str, Resource, int, int]]:
    """The queue, the size, the start and the end of each charge. A live container's last charge ends now."""
    ends = [charge.since for charge in container.charges[1:]]
    ends.append(now if container.exit_status is None else container.finish_time)
    # A container of no size has no charges.
    for charge, end in zip(container.charges, ends, strict=False):
        if charge.since < end:
            yield charge.queue, charge.resource, charge.since, end
