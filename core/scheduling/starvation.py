"""Notices that an ask is being overtaken by smaller ones, and gives it a hold. `starvation_holds.py` plans the hold."""

from collections.abc import Generator, Iterator

from clew.core.applications.ask_state import UNHELD
from clew.core.applications.events import RoomHeld
from clew.core.queues.config import Order
from clew.core.queues.state import Queue
from clew.core.scheduling import starvation_holds
from clew.core.scheduling.ask_limits import AskLimit, blocking_limits
from clew.core.scheduling.candidate import Candidate
from clew.core.scheduling.node_obstacles import narrowest_contention, obstacles
from clew.core.scheduling.obstacles import Wake
from clew.core.scheduling.pending import AskClass, PendingAsks
from clew.core.scheduling.queue_shares import instantaneous_share
from clew.core.scheduling.quotas import Quota
from clew.core.state.cluster import Cluster
from clew.core.values.units import SECOND

SERVED_WITHIN = 5 * SECOND
"""An ask that had a grant this recently is not starving, and takes no hold."""
NEGLECTED_AFTER = 30 * SECOND
"""An ask that has had no grant for this long may take a hold even though it was never first in line."""


def park(pending: PendingAsks, ask_class: AskClass, candidate: Candidate, limit: AskLimit) -> None:
    """Set aside a class that a limit blocks. Under a quota, it is also woken when another ask would overtake it."""
    signals = limit.wakes_on(candidate)
    if signals and limit.quota and ask_class.urgency is UNHELD and _may_starve(ask_class, candidate.now):
        signals = [*signals, (Wake.OVERTAKEN, limit.quota)]
    pending.park(ask_class, signals)


def hold_for_overtaken(
    pending: PendingAsks, ask_class: AskClass, candidate: Candidate, last_position: int
) -> Generator[RoomHeld, None, bool]:
    """Before a grant to `candidate`, give holds to the asks that it would overtake. True if any took one.

    It stops at `last_position`, or as soon as one of those holds blocks the grant.
    """
    cluster, now = candidate.cluster, candidate.now
    before = cluster.position
    for other in pending.skipped:
        if _may_starve(other, now) and (held := _hold_for_skipped(pending, other, cluster, now)):
            yield held
            if cluster.position >= last_position or next(obstacles(candidate), None):
                break
    if pending.parked and cluster.position == before and (held := _hold_for_parked(pending, ask_class, candidate)):
        yield held
    return cluster.position > before


def _may_starve(ask_class: AskClass, now: int) -> bool:
    return ask_class.head.granted_at + SERVED_WITHIN <= now


def _hold_for_skipped(pending: PendingAsks, overtaken: AskClass, cluster: Cluster, now: int) -> RoomHeld | None:
    """A hold on nodes, for a class that was skipped because they are full."""
    candidate = Candidate(cluster, overtaken.head, now)
    if limit := next(blocking_limits(candidate), None):
        park(pending, overtaken, candidate, limit)
        return None
    return _hold_or_park(pending, overtaken, candidate, None)


def _hold_for_parked(pending: PendingAsks, overtaking: AskClass, candidate: Candidate) -> RoomHeld | None:
    """A hold under one of the overtaking ask's quotas, for an earlier class that is parked on that quota."""
    cluster, now = candidate.cluster, candidate.now
    for limit in overtaking.limits:
        quota = limit.quota
        while waiting := pending.parked.get((Wake.OVERTAKEN, quota)):
            other = next(iter(waiting))
            if not pending.precedes(other, overtaking):
                pending.wake(other)
            elif held := _hold_or_park(pending, other, Candidate(cluster, other.head, now), quota):
                return held
    return None


def _hold_or_park(
    pending: PendingAsks, ask_class: AskClass, candidate: Candidate, quota: Quota | None
) -> RoomHeld | None:
    """A class that cannot take a hold now is parked until it might."""
    has_similar = starvation_holds.leaf_has_similar_hold(candidate, quota)
    held = None if has_similar else starvation_holds.plan(candidate, quota)
    if held is None:
        freed = (Wake.RELEASE, quota) if quota else (Wake.NODE_FREED, ask_class.requirement)
        pending.park(ask_class, [freed, (Wake.HOLD_ENDS, ask_class.leaf) if has_similar else (Wake.PERIODIC, None)])
    return held


def hold_for_neglected(
    pending: PendingAsks, cluster: Cluster, served: dict[Queue, int], now: int
) -> Iterator[RoomHeld]:
    """Give holds to asks that never come first, because fair order keeps preferring newcomers that use less.

    `served` has, for each leaf queue, the lowest priority that was recently granted a container.
    """
    in_use = {queue for queue in cluster.queues.values() if queue.used}
    neglected = [
        each
        for each in pending.classes.values()
        if each.leaf in in_use
        and each.urgency is UNHELD
        and each.signals != []  # A class that is parked with no signals waits for something that no hold can give.
        and _is_neglected(pending, cluster, each, served, now)
    ]
    for ask_class in sorted(neglected, key=lambda each: each.rank):
        candidate = Candidate(cluster, ask_class.head, now)
        obstacle = narrowest_contention(candidate)
        if obstacle and not starvation_holds.leaf_has_similar_hold(candidate, obstacle.quota):
            yield from filter(None, [starvation_holds.plan(candidate, obstacle.quota)])


def _is_neglected(
    pending: PendingAsks, cluster: Cluster, ask_class: AskClass, served: dict[Queue, int], now: int
) -> bool:
    ask, leaf = ask_class.head, ask_class.leaf
    if max(ask.since, ask.granted_at) + NEGLECTED_AFTER > now:
        return False
    share = instantaneous_share(cluster, leaf)
    if leaf not in served:
        return bool(share) and leaf.used.share_of(share) < 1 and not leaf.holds
    app = cluster.applications[ask.application_id]
    if leaf.settings.order is Order.FIFO or app.priority < served[leaf] or not app.used:
        return False
    return pending.is_first_in_leaf(ask_class) or app.used.share_of(share) * leaf.running_apps < 1
