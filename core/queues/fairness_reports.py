"""The leaf queues as Corona's pools, and how fairly they share what is in use."""

from msgspec import Struct

from clew.core.queries.base import LongQuery, QueryContext
from clew.core.queues.fairness import (
    Claim,
    Fairness,
    PoolMetadata,
    ResourceMetadata,
    apportion,
    assess,
    weighted_distance,
)
from clew.core.queues.state import Queue, QueueTree
from clew.core.values.steps import Steps


class FairnessReport(Struct, frozen=True):
    """Two views of what is in use: Corona's, in which all pools count the same, and one by the tree's weights."""

    equal: Fairness
    weighted: Fairness


class GetFairness(LongQuery[FairnessReport], frozen=True):
    """How far the leaf queues are from a fair spread of what is in use."""

    def steps(self, view: QueryContext) -> Steps[FairnessReport]:
        return fairness(view.cluster.queues)


class GetPoolMetadata(LongQuery[PoolMetadata], frozen=True):
    """A queue's amounts of each resource type. What a parent is expected to hold is the sum for its leaves."""

    queue: str

    def steps(self, view: QueryContext) -> Steps[PoolMetadata]:
        queues = view.cluster.queues
        queue = queues.named(self.queue)
        pools = yield from _pools(queues)
        beneath = [pool for pool in assess(_leaves(pools)).pools if queue in queues[pool.pool_name].chain]
        expected = {name: sum(pool.resources[name].expected for pool in beneath) for name in pools[queue].resources}
        return weighted_distance([pools[queue]], {queue.path: expected}).pools[0]


def fairness(queues: QueueTree) -> Steps[FairnessReport]:
    pools = yield from _pools(queues)
    shares: dict[str, dict[str, int]] = {queue.path: {} for queue in pools}
    for name, whole in pools[queues.root].resources.items():
        shares[queues.root.path][name] = whole.used
        for parent in (queue for queue in pools if queue.children):
            # A placement rule may have made another meanwhile.
            children = [child for child in parent.children if child in pools]
            claims = [_claim(child, pools[child].resources[name]) for child in children]
            for child, share in zip(children, apportion(shares[parent.path][name], claims), strict=True):
                shares[child.path][name] = share
            yield
    leaves = _leaves(pools)
    equal = assess(leaves)
    yield
    return FairnessReport(equal, weighted_distance(leaves, shares))


def _pools(queues: QueueTree) -> Steps[dict[Queue, PoolMetadata]]:
    """Every queue, parents first, with what it used and wanted at one instant."""
    root, tallies = queues.root, [(queue, queue.used, queue.pending) for queue in queues.values()]
    types = (queues.capacity + root.used + root.pending).as_dict()
    wholes = {name: max(queues.capacity[name], root.used[name]) for name in types}
    pools = {}
    for queue, used, pending in tallies:
        amounts = {}
        for name, whole in wholes.items():
            most = min(each.bounds.max.get(name, whole) for each in queue.chain)
            amounts[name] = ResourceMetadata(queue.bounds.min[name], most, used[name], used[name] + pending[name])
        pools[queue] = PoolMetadata(queue.path, amounts)
        yield
    return pools


def _leaves(pools: dict[Queue, PoolMetadata]) -> list[PoolMetadata]:
    return sorted((pool for queue, pool in pools.items() if not queue.is_parent), key=lambda pool: pool.pool_name)


def _claim(queue: Queue, amounts: ResourceMetadata) -> Claim:
    return Claim(queue.settings.weight, amounts.min, amounts.max, amounts.desired)
