"""Queues and sizes in the terms of YARN's capacity scheduler."""

from msgspec import Struct

from clew.core.queries.base import Query, QueryContext
from clew.core.queues.reports import QueueInfo
from clew.core.resources import GPUS, MEMORY, Resource

YARN_NAMES = {MEMORY: "memory-mb", GPUS: "yarn.io/gpu"}
"""The resource types that YARN knows by another name."""
CLEW_NAMES = {theirs: ours for ours, theirs in YARN_NAMES.items()}


class Capacity(Struct, frozen=True, kw_only=True):
    """Fractions. A queue's steady fair share stands for its capacity, since that is what it gets when all are busy."""

    of_parent: float
    max_of_parent: float
    used_of_own: float
    """It can pass 1."""
    of_cluster: float
    max_of_cluster: float
    used_of_cluster: float


def capacity_of(queue: QueueInfo, parent: QueueInfo | None, cluster: Resource) -> Capacity:
    """Capacities are by memory, as YARN's are unless it is told otherwise. Use is that of the most used type."""
    share, most = queue.steady_fair_share, min(queue.max.memory_mb, cluster.memory_mb)
    return Capacity(
        of_parent=_part(share.memory_mb, parent.steady_fair_share.memory_mb) if parent else 1.0,
        max_of_parent=min(_part(most, parent.max.memory_mb), 1.0) if parent else 1.0,
        used_of_own=queue.used.share_of(share),
        of_cluster=_part(share.memory_mb, cluster.memory_mb),
        max_of_cluster=_part(most, cluster.memory_mb),
        used_of_cluster=queue.used.share_of(cluster),
    )


def _part(amount: int, whole: int) -> float:
    return amount / whole if whole else 0.0


class GetLargestContainer(Query[Resource], frozen=True):
    """The limit on a container in the whole cluster, or in each type that has none, the most that a node has."""

    def answer(self, view: QueryContext) -> Resource:
        return Resource.of(view.cluster.vacancies.largest().as_dict() | view.cluster.queues.root.max_container())
