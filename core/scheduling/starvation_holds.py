"""Plans and revises the holds that stop a stream of small containers from starving a large one or a gang.

Such a hold has the kind `TURN`, since the ask's turn has come. If quotas block the ask, the hold keeps part of the
narrowest of them. Otherwise it keeps resources on particular nodes.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from clew.core.applications.ask_state import Ask, Hold, rank_of_new
from clew.core.applications.asks import HoldKind, Purpose
from clew.core.applications.events import HoldEnded, RoomHeld
from clew.core.applications.state import Application
from clew.core.containers.state import Container
from clew.core.events.base import Event
from clew.core.nodes.state import Node
from clew.core.resources import ZERO, Resource
from clew.core.scheduling.backfill import time_when_free, total_held
from clew.core.scheduling.candidate import Candidate, is_pinned
from clew.core.scheduling.node_obstacles import narrowest_contention
from clew.core.scheduling.quotas import Quota
from clew.core.scheduling.tasks_per_node import blocks_of
from clew.core.values.limits import MAX_LIST
from clew.core.values.units import FOREVER, SECOND

CHOICES_COMPARED = 32
"""About how many places for a container are compared before a hold's nodes are chosen."""
FIRST_REPLAN_AFTER = 30 * SECOND


class _NodeOutlook:
    """What one node offers an ask that might wait there, after the holds that go before it."""

    def __init__(self, candidate: Candidate, node: Node) -> None:
        self.size, self.containers = candidate.size, candidate.containers_on(node)
        kept = total_held(candidate.held_on(node, _rank(candidate)))
        self.free, self.capacity = node.free - kept, node.capacity - kept
        most = self.size.count_that_fit(self.capacity - candidate.never_released(self.containers))
        self.most = min(most, candidate.allowed_on(node))

    def missing(self, count: int) -> Resource:
        return (self.size * count).shortfall(self.free)


def leaf_has_similar_hold(candidate: Candidate, quota: Quota | None) -> bool:
    """A leaf queue may have only one hold for each `_similarity_key`, so that holds cannot idle the cluster."""
    apps, kind = candidate.cluster.applications, _similarity_key(candidate.app, candidate.ask, *_scope(quota))
    return any(
        hold.kind is HoldKind.TURN
        and _similarity_key(apps[ask.application_id], ask, hold.queue, hold.user_only) == kind
        for ask, hold in candidate.leaf.holds.items()
    )


def plan(candidate: Candidate, quota: Quota | None, avoid: Collection[str] = ()) -> RoomHeld | None:
    """A hold under the quota if one is given, or else on nodes. Nodes are never idled for work that a quota blocks."""
    if quota:
        return _hold_under_quota(candidate, quota, candidate.now)
    nodes = _choose_nodes(candidate, avoid)
    return _hold_on_nodes(candidate, nodes, candidate.now) if nodes else None


def revise(candidate: Candidate, hold: Hold) -> Event | None:
    """Bring the hold of an ask that still waits up to date with what is now in its way."""
    obstacle, ended = narrowest_contention(candidate), HoldEnded(candidate.app.id, candidate.ask.key)
    if obstacle is None:
        return ended
    quota = obstacle.quota
    if (hold.queue, hold.user_only) != _scope(quota):
        return (None if leaf_has_similar_hold(candidate, quota) else plan(candidate, quota)) or ended
    if replan_time(candidate.ask, hold) <= candidate.now:
        return plan(candidate, quota, avoid=hold.nodes) or ended
    if not quota and _cannot_start_sooner(candidate, hold):
        return None
    held = (
        _hold_under_quota(candidate, quota, hold.since) if quota else _hold_on_nodes(candidate, hold.nodes, hold.since)
    )
    if held is None:
        return plan(candidate, quota) or ended
    sooner = (held.expected_start or FOREVER) < hold.expected_start
    return held if sooner or (held.awaited != hold.awaited and hold.expected_start == FOREVER) else None


def _cannot_start_sooner(candidate: Candidate, hold: Hold) -> bool:
    """A quick proof that a hold's expected start is still the earliest possible. False if there is no quick proof.

    It applies to tasks whose nodes have no other hold. One node that is busy until the expected start is the proof.
    The nodes were chosen soonest first, so the last is tried first.
    """
    cluster = candidate.cluster
    if hold.expected_start == FOREVER or candidate.ask.purpose is not Purpose.TASK:
        return False
    if any(len(cluster.holds[name]) > 1 for name in hold.nodes):
        return False
    outlooks = ((_NodeOutlook(candidate, cluster.nodes[name]), count) for name, count in reversed(hold.nodes.items()))
    return any(
        time_when_free(outlook.missing(count), outlook.containers) >= hold.expected_start for outlook, count in outlooks
    )


def replan_time(ask: Ask, hold: Hold) -> int:
    """When to choose other nodes, in case the containers in the way never end. The wait doubles with each try."""
    if hold.kind is not HoldKind.TURN or hold.expected_start < FOREVER:
        return FOREVER
    return hold.since + max(FIRST_REPLAN_AFTER, hold.since - max(ask.since, ask.granted_at))


def _choose_nodes(candidate: Candidate, avoid: Collection[str]) -> Mapping[str, int] | None:
    """The nodes that are sure to be free soonest, or with no time limits to go by, those that lack the least."""
    if not candidate.block:
        return _soonest(candidate, avoid, candidate.ask.batch)
    chosen: dict[str, int] = {}
    for block, wanted in blocks_of(candidate.ask.batch, candidate.block):
        if not (nodes := _soonest(candidate, avoid, wanted, block, chosen)):
            return None
        chosen |= dict.fromkeys(nodes, block)
    return chosen


def _soonest(
    candidate: Candidate, avoid: Collection[str], wanted: int, block: int | None = None, taken: Collection[str] = ()
) -> Mapping[str, int] | None:
    """The best places for `wanted` containers, or for that many blocks of a gang, each on a node of its own."""
    size = candidate.size
    choices: list[tuple[int, bool, float, str]] = []
    for looked, node in enumerate(candidate.preferred(candidate.index.all(candidate.ask.demand.labels))):
        if len(choices) >= CHOICES_COMPARED + 2 * wanted and looked > len(avoid):
            break
        if size.fits_in(node.capacity) and node.name not in taken:
            outlook = _NodeOutlook(candidate, node)
            for count in range(block or 1, min(outlook.most, block or wanted) + 1):
                missing = outlook.missing(count)
                time = time_when_free(missing, outlook.containers)
                choices.append((time, time == FOREVER and node.name in avoid, missing.share_of(size), node.name))
    return Counter(choice[-1] for choice in sorted(choices)[:wanted]) if len(choices) >= wanted else None


def _hold_on_nodes(candidate: Candidate, nodes: Mapping[str, int], since: int) -> RoomHeld | None:
    """A hold on these nodes, or None if the ask could never fit on them."""
    expected, awaited, rank = 0, [], _rank(candidate)
    for name, count in nodes.items():
        node = candidate.cluster.nodes[name]
        if not node.containers and not candidate.held_on(node, rank):
            continue
        outlook = _NodeOutlook(candidate, node)
        if outlook.most < count:
            return None
        expected = max(expected, time_when_free(outlook.missing(count), outlook.containers))
        keeping, amount = _kept_until_granted(outlook.containers, since)
        if keeping and outlook.size.count_that_fit(outlook.capacity - amount) < count:
            awaited += keeping
    return _hold_event(candidate, nodes, None, expected, awaited, since)


def _hold_under_quota(candidate: Candidate, quota: Quota, since: int) -> RoomHeld | None:
    if candidate.is_at_cap_everywhere():
        return None
    need = candidate.need + total_held(candidate.held_under(quota, _rank(candidate)))
    if quota.shortfall(need, candidate.never_released(candidate.app.containers.values())) != ZERO:
        return None
    containers = list(quota.containers())
    keeping, amount = _kept_until_granted(containers, since)
    expected = time_when_free(quota.shortfall(need, quota.used), containers)
    return _hold_event(candidate, {}, quota, expected, keeping if quota.shortfall(need, amount) else [], since)


def _kept_until_granted(containers: Iterable[Container], since: int) -> tuple[list[str], Resource]:
    """The applications of the masters and workers among these containers, and those containers' total size.

    A master may keep its containers until it is granted more, so a hold that waits for them must not block it.
    Workers that started after the hold do not count, or a master that kept replacing them would never have to yield.
    """
    keeping = [
        each
        for each in containers
        if each.purpose is Purpose.MASTER or (each.purpose is Purpose.WORKER and each.start_time <= since)
    ]
    return [each.application_id for each in keeping], Resource.total(each.resource for each in keeping)


def _hold_event(
    candidate: Candidate, nodes: Mapping[str, int], quota: Quota | None, time: int, awaited: list[str], since: int
) -> RoomHeld:
    ask, now = candidate.ask, candidate.now
    start, waits_for = (max(time, now), ()) if time < FOREVER else (None, tuple(sorted(set(awaited))[:MAX_LIST]))
    return RoomHeld(
        ask.application_id,
        ask.key,
        HoldKind.TURN,
        ask.batch,
        dict(nodes),
        start,
        since == now,
        *_scope(quota),
        waits_for,
    )


def _rank(candidate: Candidate) -> tuple[int, int]:
    return min(candidate.rank, rank_of_new(HoldKind.TURN, candidate.cluster.position))


def _scope(quota: Quota | None) -> tuple[str | None, bool]:
    return (quota.queue.path, quota.user is not None) if quota else (None, False)


def _similarity_key(app: Application, ask: Ask, queue: str | None, user_only: bool) -> tuple[object, ...]:
    demand = ask.demand
    # A pinned ask may wait on its nodes for ever, so it must not keep the other asks from taking a hold.
    return (
        demand.labels,
        [name for name, _ in demand.resource.named],
        is_pinned(app, ask),
        queue,
        app.user if user_only else None,
    )
