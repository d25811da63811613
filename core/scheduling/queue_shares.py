"""Each queue's fair share, divided from the root down and kept until the tree or its activity changes."""

from collections.abc import Callable, Sequence

from clew.core.queues.state import Queue, QueueTree
from clew.core.resources import ZERO, Resource
from clew.core.scheduling.fair_shares import Member, divide, real_shares

_Divider = Callable[[int, Sequence[Member]], list[int]]


def steady_share(queues: QueueTree, queue: Queue) -> Resource:
    return _share(queues, queue, queues.steady_shares, lambda each: True, divide)


def instantaneous_share(queues: QueueTree, queue: Queue) -> Resource:
    """Its share among the queues that have applications."""
    return _share(queues, queue, queues.instantaneous_shares, lambda each: each.live_apps > 0, divide)


def plan_capacity(queues: QueueTree, queue: Queue) -> Resource:
    """What a queue may promise: its steady share, but rounded down, and not thinned by queues that rules create."""
    return _share(queues, queue, queues.declared_shares, lambda each: each.declared, _without_excess)


def _without_excess(total: int, members: Sequence[Member]) -> list[int]:
    shares = real_shares(total, members)
    scale = min(total / (sum(shares) or 1), 1)
    return [int(share * scale + 1e-6) for share in shares]


def _share(
    queues: QueueTree, queue: Queue, known: dict[str, Resource], counts: Callable[[Queue], bool], divider: _Divider
) -> Resource:
    if queue.path in known:
        return known[queue.path]
    if queue.parent is None:
        share = known[queue.path] = queues.capacity.min(Resource.of(queues.capacity.as_dict() | queue.bounds.max))
        return share
    siblings = [each for each in queue.parent.children if counts(each)]
    by_type = {
        name: divider(total, [Member(q.settings.weight, q.bounds.min[name], q.bounds.max.get(name)) for q in siblings])
        for name, total in _share(queues, queue.parent, known, counts, divider).as_dict().items()
    }
    known.update((each.path, ZERO) for each in queue.parent.children)
    for index, each in enumerate(siblings):
        known[each.path] = Resource.of({name: shares[index] for name, shares in by_type.items()})
    return known[queue.path]
