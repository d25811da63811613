"""Holds that keep an ask's turn, so that a stream of small containers cannot starve a large one or a gang."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from clew.core.applications.ask_state import Ask, Hold, rank_of_new
from clew.core.applications.asks import HoldKind, Purpose
from clew.core.applications.events import HoldEnded, RoomHeld
from clew.core.containers.state import Container
from clew.core.events.base import Event
from clew.core.nodes.state import Node
from clew.core.resources import ZERO, Resource
from clew.core.scheduling.backfill import promised, time_of_room
from clew.core.scheduling.candidate import Candidate, Obstacle
from clew.core.scheduling.quotas import Ceiling
from clew.core.values.limits import MAX_LIST
from clew.core.values.units import FOREVER, SECOND

PLACES_COMPARED = 32
LEAST_PATIENCE = 30 * SECOND


class _Site:
    """A node, as it is for an ask that might wait there."""

    def __init__(self, candidate: Candidate, node: Node) -> None:
        self.size, self.containers = candidate.size, candidate.containers_on(node)
        kept = promised(candidate.claims_on(node, _rank(candidate)))
        self.free, self.capacity = node.free - kept, node.capacity - kept
        most = self.size.count_that_fit(self.capacity - candidate.staying(self.containers))
        self.most = min(most, candidate.slots_on(node))

    def missing(self, count: int) -> Resource:
        return (self.size * count).shortfall(self.free)


def is_taken(candidate: Candidate, ceiling: Ceiling | None) -> bool:
    """A leaf has one hold at a time for each kind of room."""
    apps, kind = candidate.cluster.applications, _kind(candidate.ask, *_reach(ceiling), candidate.app.user)
    return any(
        hold.kind is HoldKind.TURN and _kind(ask, hold.queue, hold.user_only, apps[ask.application_id].user) == kind
        for ask, hold in candidate.leaf.holds.items()
    )


def crowding(candidate: Candidate) -> Obstacle | None:
    """The narrowest obstacle, if other containers are all that is in the way."""
    obstacles = [*candidate.limits(), candidate.lack_of_nodes()]
    return obstacles[0] if all(obstacle.is_crowding for obstacle in obstacles) else None


def plan(candidate: Candidate, ceiling: Ceiling | None, avoid: Collection[str] = ()) -> RoomHeld | None:
    """A hold under the ceiling, or else on nodes: they are not kept idle for work that its limits would not let run."""
    if ceiling:
        return _under(candidate, ceiling, candidate.now)
    nodes = _choose_nodes(candidate, avoid)
    return _on(candidate, nodes, candidate.now) if nodes else None


def revise(candidate: Candidate, hold: Hold) -> Event | None:
    """Bring the hold of an ask that still waits up to date with what is now in its way."""
    obstacle, ended = crowding(candidate), HoldEnded(candidate.app.id, candidate.ask.key)
    if obstacle is None:
        return ended
    ceiling = obstacle.ceiling
    if (hold.queue, hold.user_only) != _reach(ceiling):
        return (None if is_taken(candidate, ceiling) else plan(candidate, ceiling)) or ended
    if out_of_patience(candidate.ask, hold) <= candidate.now:
        return plan(candidate, ceiling, avoid=hold.nodes) or ended
    if not ceiling and _is_on_course(candidate, hold):
        return None
    held = _under(candidate, ceiling, hold.since) if ceiling else _on(candidate, hold.nodes, hold.since)
    if held is None:
        return plan(candidate, ceiling) or ended
    sooner = (held.expected_start or FOREVER) < hold.expected_start
    return held if sooner or (held.awaited != hold.awaited and hold.expected_start == FOREVER) else None


def _is_on_course(candidate: Candidate, hold: Hold) -> bool:
    """Whether tasks that have their nodes to themselves will start when expected and no sooner, as they mostly will.

    One node can show that, and the last is the likeliest to, since they were chosen soonest first.
    """
    cluster = candidate.cluster
    if hold.expected_start == FOREVER or candidate.ask.purpose is not Purpose.TASK:
        return False
    if any(len(cluster.holds[name]) > 1 for name in hold.nodes):
        return False
    sites = ((_Site(candidate, cluster.nodes[name]), count) for name, count in reversed(hold.nodes.items()))
    return any(time_of_room(site.missing(count), site.containers) >= hold.expected_start for site, count in sites)


def out_of_patience(ask: Ask, hold: Hold) -> int:
    """When to plan afresh, in case what is in the way never ends. Each try is given as long as all before it."""
    if hold.kind is not HoldKind.TURN or hold.expected_start < FOREVER:
        return FOREVER
    return hold.since + max(LEAST_PATIENCE, hold.since - max(ask.since, ask.granted_at))


def _choose_nodes(candidate: Candidate, avoid: Collection[str]) -> Mapping[str, int] | None:
    """The places that are sure to be free soonest, and failing that those that lack the least."""
    size, wanted = candidate.size, candidate.ask.batch
    places: list[tuple[int, bool, float, str]] = []
    for looked, node in enumerate(candidate.choices(candidate.cluster.vacancies.all(candidate.ask.demand.labels))):
        if len(places) >= PLACES_COMPARED + 2 * wanted and looked > len(avoid):
            break
        if size.fits_in(node.capacity):
            site = _Site(candidate, node)
            for count in range(1, min(site.most, wanted) + 1):
                missing = site.missing(count)
                time = time_of_room(missing, site.containers)
                places.append((time, time == FOREVER and node.name in avoid, missing.share_of(size), node.name))
    return Counter(place[-1] for place in sorted(places)[:wanted]) if len(places) >= wanted else None


def _on(candidate: Candidate, nodes: Mapping[str, int], since: int) -> RoomHeld | None:
    """None if it could not fit there however long it waited."""
    expected, awaited, rank = 0, [], _rank(candidate)
    for name, count in nodes.items():
        node = candidate.cluster.nodes[name]
        if not node.containers and not candidate.claims_on(node, rank):
            continue
        site = _Site(candidate, node)
        if site.most < count:
            return None
        expected = max(expected, time_of_room(site.missing(count), site.containers))
        lasting, amount = _lasting(site.containers, since)
        if lasting and site.size.count_that_fit(site.capacity - amount) < count:
            awaited += lasting
    return _held(candidate, nodes, None, expected, awaited, since)


def _under(candidate: Candidate, ceiling: Ceiling, since: int) -> RoomHeld | None:
    need = candidate.need + promised(candidate.claims_under(ceiling, _rank(candidate)))
    if ceiling.shortfall(need, candidate.staying(candidate.app.containers.values())) != ZERO:
        return None
    containers = list(ceiling.containers())
    lasting, amount = _lasting(containers, since)
    expected = time_of_room(ceiling.shortfall(need, ceiling.used), containers)
    return _held(candidate, {}, ceiling, expected, lasting if ceiling.shortfall(need, amount) else [], since)


def _lasting(containers: Iterable[Container], since: int) -> tuple[list[str], Resource]:
    """The applications whose containers may stay until they are given more, and how much those have.

    A master's later workers do not count, or one that kept replacing them would never have to give way.
    """
    lasting = [
        each
        for each in containers
        if each.purpose is Purpose.MASTER or (each.purpose is Purpose.WORKER and each.start_time <= since)
    ]
    return [each.application_id for each in lasting], Resource.total(each.resource for each in lasting)


def _held(
    candidate: Candidate, nodes: Mapping[str, int], ceiling: Ceiling | None, time: int, awaited: list[str], since: int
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
        *_reach(ceiling),
        waits_for,
    )


def _rank(candidate: Candidate) -> tuple[int, int]:
    return min(candidate.rank, rank_of_new(HoldKind.TURN, candidate.cluster.position))


def _reach(ceiling: Ceiling | None) -> tuple[str | None, bool]:
    return (ceiling.queue.path, ceiling.user is not None) if ceiling else (None, False)


def _kind(ask: Ask, queue: str | None, user_only: bool, user: str) -> tuple[object, ...]:
    demand = ask.demand
    # An ask that is tied to its nodes may wait there for ever, and must not use up the turn of all the others.
    tied = ask.purpose is Purpose.INCREASE or not demand.relax_locality
    return demand.labels, [name for name, _ in demand.resource.named], tied, queue, user if user_only else None
