"""A queue as YARN's capacity scheduler would describe it."""

from msgspec import Struct

from clew.core.queues.reports import QueueInfo
from clew.core.resources import Resource

JAVA_MAX_INT = 2**31 - 1


class CapacityQueue(Struct, frozen=True, kw_only=True):
    """The fields that Clew's queues do not have, or have in another form. Capacities are fractions, not percentages.

    The steady fair share stands in for the configured capacity, since it is what a queue gets when all queues are busy.
    """

    short_name: str
    capacity: float
    """The queue's share, over its parent's."""
    max_capacity: float
    """The queue's effective maximum, over its parent's."""
    used_capacity: float
    """What the queue uses, over its own share. It can exceed 1."""
    absolute_capacity: float
    """The `absolute_` fields divide the same three amounts by the size of the cluster."""
    absolute_max_capacity: float
    absolute_used_capacity: float
    accessible_labels: list[str]
    max_parallel_apps: int


def capacity_queue(queue: QueueInfo, parent: QueueInfo | None, cluster: Resource) -> CapacityQueue:
    """Capacities are measured in memory, as by YARN's default calculator. Use is measured in the dominant resource."""
    share, max_memory_mb = queue.steady_fair_share, _max_memory_mb(queue, cluster)
    return CapacityQueue(
        short_name=queue.name.rpartition(".")[2],
        capacity=_fraction(share.memory_mb, parent.steady_fair_share.memory_mb) if parent else 1.0,
        max_capacity=_fraction(max_memory_mb, _max_memory_mb(parent, cluster)) if parent else 1.0,
        used_capacity=queue.used.share_of(share),
        absolute_capacity=_fraction(share.memory_mb, cluster.memory_mb),
        absolute_max_capacity=_fraction(max_memory_mb, cluster.memory_mb),
        absolute_used_capacity=queue.used.share_of(cluster),
        accessible_labels=["*"] if queue.labels is None else list(queue.labels),
        max_parallel_apps=java_limit(queue.max_running_apps),
    )


def java_limit(limit: int | None) -> int:
    """YARN writes "no limit" as the largest int."""
    return JAVA_MAX_INT if limit is None else limit


def _max_memory_mb(queue: QueueInfo, cluster: Resource) -> int:
    return min(Resource.of(queue.effective_max).memory_mb, cluster.memory_mb)


def _fraction(amount: int, whole: int) -> float:
    return amount / whole if whole else 0.0
