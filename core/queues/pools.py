"""The leaf queues as Corona's pools, and how fairly they share what is in use."""

from msgspec import Struct

from clew.core.queues.fairness import (
    Claim,
    Fairness,
    PoolMetadata,
    ResourceMetadata,
    apportion,
    assess,
    weighted_distance,
)
from clew.core.queues.tree import Queue, QueueTree
from clew.core.request import Query
from clew.core.view import View


class FairnessReport(Struct, frozen=True):
    """Two views of what is in use: Corona's, in which all pools count the same, and one by the tree's weights."""

    equal: Fairness
    weighted: Fairness


class GetFairness(Query[FairnessReport], frozen=True):
    """How far the leaf queues are from a fair spread of what is in use."""

    def answer(self, view: View) -> FairnessReport:
        return fairness(view.cluster.queues)


class GetPoolMetadata(Query[PoolMetadata], frozen=True):
    """A queue's amounts of each resource type. What a parent is expected to hold is the sum for its leaves."""

    queue: str

    def answer(self, view: View) -> PoolMetadata:
        queues = view.cluster.queues
        queue = queues.named(self.queue)
        beneath = {leaf.path for leaf in queue.leaves()}
        pools = [pool for pool in assess(_pools(queues)).pools if pool.pool_name in beneath]
        expected = {name: sum(pool.resources[name].expected for pool in pools) for name in _types(queues)}
        return weighted_distance([_pool(queues, queue)], {queue.path: expected}).pools[0]


def fairness(queues: QueueTree) -> FairnessReport:
    pools = _pools(queues)
    shares: dict[str, dict[str, int]] = {path: {} for path in queues}
    for name in _types(queues):
        shares[queues.root.path][name] = queues.root.used[name]
        for parent in queues.values():
            claims = [_claim(queues, child, name) for child in parent.children]
            for child, share in zip(parent.children, apportion(shares[parent.path][name], claims), strict=True):
                shares[child.path][name] = share
    return FairnessReport(assess(pools), weighted_distance(pools, shares))


def _types(queues: QueueTree) -> list[str]:
    return sorted((queues.capacity + queues.root.used + queues.root.pending).as_dict())


def _pools(queues: QueueTree) -> list[PoolMetadata]:
    return [_pool(queues, leaf) for leaf in sorted(queues.root.leaves(), key=lambda leaf: leaf.path)]


def _pool(queues: QueueTree, queue: Queue) -> PoolMetadata:
    amounts = {}
    for name in _types(queues):
        claim = _claim(queues, queue, name)
        amounts[name] = ResourceMetadata(claim.min, claim.max, queue.used[name], claim.demand)
    return PoolMetadata(queue.path, amounts)


def _claim(queues: QueueTree, queue: Queue, name: str) -> Claim:
    whole = max(queues.capacity[name], queues.root.used[name])
    most = min(each.bounds.max.get(name, whole) for each in queue.chain)
    return Claim(queue.settings.weight, queue.bounds.min[name], most, queue.used[name] + queue.pending[name])
