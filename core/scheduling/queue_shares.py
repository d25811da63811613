"""Each queue's fair share, divided from the root down. Shares are cached until what they depend on changes."""

from collections.abc import Callable, Sequence

from clew.core.queues.fair_shares import Schedulable, divide, real_shares
from clew.core.queues.state import Queue, QueueTree
from clew.core.resources import ZERO, Resource
from clew.core.scheduling.cluster_cache import per_cluster
from clew.core.state.cluster import Cluster

_Divider = Callable[[int, Sequence[Schedulable]], list[int]]


class _Shares:
    """One way to divide the cluster: among the queues that `takes_part` accepts, with `divider`."""

    def __init__(self, takes_part: Callable[[Queue], bool], divider: _Divider) -> None:
        self._takes_part, self._divider = takes_part, divider
        self._known: dict[str, Resource] = {}
        self._tree: QueueTree | None = None
        self._version = 0

    def of(self, tree: QueueTree, queue: Queue, version: int) -> Resource:
        if tree is not self._tree or version != self._version:
            self._known, self._tree, self._version = {}, tree, version
        if queue.path not in self._known:
            if queue.parent is None:
                return tree.capacity.min(Resource.of(tree.capacity.as_dict() | queue.bounds.max))
            self._divide(queue.parent, self.of(tree, queue.parent, version))
        return self._known[queue.path]

    def _divide(self, parent: Queue, share: Resource) -> None:
        children = [each for each in parent.children if self._takes_part(each)]
        by_type = {
            name: self._divider(total, [_schedulable(each, name) for each in children])
            for name, total in share.as_dict().items()
        }
        self._known.update((each.path, ZERO) for each in parent.children)
        for index, each in enumerate(children):
            self._known[each.path] = Resource.of({name: shares[index] for name, shares in by_type.items()})


def _schedulable(queue: Queue, resource_type: str) -> Schedulable:
    return Schedulable(queue.settings.weight, queue.bounds.min[resource_type], queue.bounds.max.get(resource_type))


def _divide_without_excess(total: int, members: Sequence[Schedulable]) -> list[int]:
    shares = real_shares(total, members)
    scale = min(total / (sum(shares) or 1), 1)
    return [int(share * scale + 1e-6) for share in shares]


_steady = per_cluster(lambda _: _Shares(lambda queue: True, divide))
_instantaneous = per_cluster(lambda _: _Shares(lambda queue: queue.is_active, divide))
_plannable = per_cluster(lambda _: _Shares(lambda queue: queue.declared, _divide_without_excess))


def steady_share(cluster: Cluster, queue: Queue) -> Resource:
    """The queue's share if every queue had applications."""
    return _steady(cluster).of(cluster.queues, queue, cluster.queues.version)


def instantaneous_share(cluster: Cluster, queue: Queue) -> Resource:
    """The queue's share among the queues that have applications now."""
    tree = cluster.queues
    return _instantaneous(cluster).of(tree, queue, tree.version + tree.activity_version)


def plan_capacity(cluster: Cluster, queue: Queue) -> Resource:
    """What a queue may promise to reservations.

    This is its steady share, but rounded down, and not reduced by the queues that placement rules create.
    """
    return _plannable(cluster).of(cluster.queues, queue, cluster.queues.version)
