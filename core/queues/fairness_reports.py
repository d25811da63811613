"""The queries that report fairness. They treat each leaf queue as one of Corona's pools (see fairness.py)."""

from msgspec import Struct

from clew.core.queries.base import LongQuery, QueryContext
from clew.core.queues.fairness import (
    Fairness,
    PoolDemand,
    PoolMetadata,
    ResourceMetadata,
    apportion,
    assess,
    weighted_distance,
)
from clew.core.queues.state import Queue, QueueTree
from clew.core.values.steps import Steps


class FairnessReport(Struct, frozen=True):
    """Fairness measured twice: with every pool equal, as in Corona, and with the queue tree's weights."""

    equal: Fairness
    weighted: Fairness


class GetFairness(LongQuery[FairnessReport], frozen=True):
    """How far the leaf queues are from a fair division of the resources in use."""

    def steps(self, view: QueryContext) -> Steps[FairnessReport]:
        return fairness(view.cluster.queues)


class GetPoolMetadata(LongQuery[PoolMetadata], frozen=True):
    """A queue's amounts of each resource type. A parent's expected amount is the sum of its leaves'."""

    queue: str

    def steps(self, view: QueryContext) -> Steps[PoolMetadata]:
        queues = view.cluster.queues
        queue = queues.named(self.queue)
        pools = yield from _pools(queues)
        leaves = [pool for pool in assess(_leaves(pools)).pools if queue in queues[pool.pool_name].chain]
        expected = {name: sum(pool.resources[name].expected for pool in leaves) for name in pools[queue].resources}
        return weighted_distance([pools[queue]], {queue.path: expected}).pools[0]


def fairness(queues: QueueTree) -> Steps[FairnessReport]:
    pools = yield from _pools(queues)
    shares: dict[str, dict[str, int]] = {queue.path: {} for queue in pools}
    for name, whole in pools[queues.root].resources.items():
        shares[queues.root.path][name] = whole.used
        for parent in (queue for queue in pools if queue.children):
            # A placement rule may have created another child since the last step.
            children = [child for child in parent.children if child in pools]
            demands = [_demand(child, pools[child].resources[name]) for child in children]
            for child, share in zip(children, apportion(shares[parent.path][name], demands), strict=True):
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


def _demand(queue: Queue, amounts: ResourceMetadata) -> PoolDemand:
    return PoolDemand(queue.settings.weight, amounts.min, amounts.max, amounts.desired)
