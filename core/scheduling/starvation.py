"""Noticing that an ask is being overtaken, which is when it takes a hold."""

from collections.abc import Generator, Iterator

from clew.core.applications.ask_state import UNHELD
from clew.core.applications.events import RoomHeld
from clew.core.queues.config import Order
from clew.core.queues.state import Queue
from clew.core.resources import ZERO
from clew.core.scheduling import starvation_holds
from clew.core.scheduling.candidate import Block, Candidate, Obstacle
from clew.core.scheduling.pending import Lane, Lanes, Signal, Wake
from clew.core.scheduling.queue_shares import instantaneous_share
from clew.core.scheduling.quotas import Ceiling
from clew.core.state.cluster import Cluster
from clew.core.values.units import SECOND

SERVED_WITHIN = 5 * SECOND
"""An ask that had a grant this recently is not starving, and takes no hold."""
NEGLECTED_AFTER = 30 * SECOND


def park(lanes: Lanes, lane: Lane, candidate: Candidate, obstacle: Obstacle) -> None:
    """With no signals, only a change to the application, its reservation, the nodes or the queues can help."""
    signals: list[Signal] = []
    ceiling = obstacle.ceiling
    if ceiling and not candidate.need.would_exceed(ZERO, ceiling.most):
        signals.append((Wake.RELEASE, ceiling.scope))
        if lane.urgency is UNHELD and _may_starve(lane, candidate.now):
            signals.append((Wake.OVERTAKEN, ceiling.scope))
    elif obstacle.block is Block.MASTER_SHARE:
        signals += [(Wake.RELEASE, (obstacle.queue, None)), (Wake.SHARES, None)]
    elif obstacle.block in (Block.QUEUE_RUNNING_APPS, Block.USER_RUNNING_APPS):
        signals.append((Wake.APPLICATION_ENDS, obstacle.queue or candidate.app.user))
    lanes.park(lane, signals)


def protect(lanes: Lanes, lane: Lane, candidate: Candidate, last: int) -> Generator[RoomHeld, None, bool]:
    """Before a grant, holds for the asks that come first and were passed over for want of room. True if there were any.

    It stops at the position `last`, and as soon as a hold keeps the grant from being made.
    """
    cluster, now = candidate.cluster, candidate.now
    before = cluster.position
    for other in lanes.passed:
        if _may_starve(other, now) and (held := _turn_on_nodes(lanes, other, cluster, now)):
            yield held
            if cluster.position >= last or next(candidate.obstacles(), None):
                break
    if cluster.position == before and (held := _protect_under_limits(lanes, lane, candidate)):
        yield held
    return cluster.position > before


def _protect_under_limits(lanes: Lanes, lane: Lane, candidate: Candidate) -> RoomHeld | None:
    cluster, now = candidate.cluster, candidate.now
    for ceiling in candidate.ceilings:
        while waiting := lanes.parked.get((Wake.OVERTAKEN, ceiling.scope)):
            other = next(iter(waiting))
            if not lanes.precedes(other, lane):
                lanes.wake(other)
            elif held := _take_turn(lanes, other, Candidate(cluster, other.head, now), ceiling):
                return held
    return None


def _may_starve(lane: Lane, now: int) -> bool:
    return lane.head.granted_at + SERVED_WITHIN <= now


def _turn_on_nodes(lanes: Lanes, lane: Lane, cluster: Cluster, now: int) -> RoomHeld | None:
    candidate = Candidate(cluster, lane.head, now)
    if obstacle := next(candidate.limits(), None):
        park(lanes, lane, candidate, obstacle)
        return None
    return _take_turn(lanes, lane, candidate, None)


def _take_turn(lanes: Lanes, lane: Lane, candidate: Candidate, ceiling: Ceiling | None) -> RoomHeld | None:
    """A lane that cannot have a hold now is parked until it might."""
    taken = starvation_holds.is_taken(candidate, ceiling)
    held = None if taken else starvation_holds.plan(candidate, ceiling)
    if held is None:
        room = (Wake.RELEASE, ceiling.scope) if ceiling else (Wake.ROOM, lane.want)
        lanes.park(lane, [room, (Wake.HOLD_ENDS, lane.leaf) if taken else (Wake.LATER, None)])
    return held


def protect_neglected(lanes: Lanes, cluster: Cluster, served: dict[Queue, int], now: int) -> Iterator[RoomHeld]:
    """Holds for asks that never come first, because what they have is more than each newcomer has.

    `served` has the lowest priority that each leaf has lately granted to.
    """
    in_use = {queue for queue in cluster.queues.values() if queue.used}
    neglected = [
        lane
        for lane in lanes.all.values()
        if lane.leaf in in_use
        and lane.urgency is UNHELD
        and lane.signals != []
        and _is_neglected(lanes, cluster, lane, served, now)
    ]
    for lane in sorted(neglected, key=lambda lane: lane.rank):
        candidate = Candidate(cluster, lane.head, now)
        obstacle = starvation_holds.crowding(candidate)
        if obstacle and not starvation_holds.is_taken(candidate, obstacle.ceiling):
            yield from filter(None, [starvation_holds.plan(candidate, obstacle.ceiling)])


def _is_neglected(lanes: Lanes, cluster: Cluster, lane: Lane, served: dict[Queue, int], now: int) -> bool:
    ask, leaf = lane.head, lane.leaf
    if max(ask.since, ask.granted_at) + NEGLECTED_AFTER > now:
        return False
    share = instantaneous_share(cluster.queues, leaf)
    if leaf not in served:
        return bool(share) and leaf.used.share_of(share) < 1 and not leaf.holds
    app = cluster.applications[ask.application_id]
    if leaf.settings.order is Order.FIFO or app.priority < served[leaf] or not app.used:
        return False
    return lanes.leads_its_leaf(lane) or app.used.share_of(share) * leaf.running_apps < 1
