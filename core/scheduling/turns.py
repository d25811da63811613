"""Holds that keep an ask's turn, so that a stream of small containers cannot starve a large one or a gang."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import islice

from clew.core.applications.asks import Ask, Hold, HoldKind, rank_of_new
from clew.core.applications.events import HoldEnded, RoomHeld
from clew.core.event import Event
from clew.core.nodes.state import Node
from clew.core.resources import NOTHING, Resource
from clew.core.scheduling.backfill import Claim, time_of_room
from clew.core.scheduling.candidate import Block, Candidate, Obstacle
from clew.core.scheduling.ceilings import Ceiling
from clew.core.units import FOREVER, SECOND

NODES_COMPARED = 64
LEAST_PATIENCE = 30 * SECOND


def take_turn(candidate: Candidate) -> RoomHeld | None:
    """A hold for an ask that is about to be overtaken. A queue has one at a time for each kind of room."""
    held = _plan(candidate, _crowding(candidate))
    if held is None:
        return None
    apps, kind = candidate.cluster.applications, _kind(candidate.ask, held, candidate.app.user)
    for ask, hold in candidate.leaf.holds.items():
        if hold.kind is HoldKind.TURN and _kind(ask, hold, apps[ask.application_id].user) == kind:
            return None
    return held


def revise(candidate: Candidate, hold: Hold) -> Event | None:
    """Bring the hold of an ask that still waits up to date with what is now in its way."""
    obstacle = _crowding(candidate)
    ended = HoldEnded(candidate.app.id, candidate.ask.key)
    if obstacle is None:
        return ended
    if (hold.queue, hold.user_only) != _reach(obstacle.ceiling):
        return _plan(candidate, obstacle) or ended
    expected = _time_under(candidate, obstacle.ceiling) if obstacle.ceiling else _time_on(candidate, hold.nodes)
    if expected is None:
        return _plan(candidate, obstacle) or ended
    return _held(candidate, hold.nodes, expected, obstacle.ceiling, False) if expected < hold.expected_start else None


def out_of_patience(ask: Ask, hold: Hold) -> int:
    """When to try other nodes, in case what is on these never ends. Each try is given as long as all before it."""
    if hold.kind is not HoldKind.TURN or hold.expected_start < FOREVER or not hold.nodes:
        return FOREVER
    return hold.since + max(LEAST_PATIENCE, hold.since - ask.since)


def try_elsewhere(candidate: Candidate, hold: Hold) -> Event:
    held = _plan_nodes(candidate, avoid=hold.nodes)
    return held or HoldEnded(candidate.app.id, candidate.ask.key)


def _crowding(candidate: Candidate) -> Obstacle | None:
    """The narrowest obstacle, if other containers are all that is in the way."""
    obstacles = [*candidate.limits(), candidate.lack_of_nodes()]
    return obstacles[0] if all(obstacle.is_crowding for obstacle in obstacles) else None


def _plan(candidate: Candidate, obstacle: Obstacle | None) -> RoomHeld | None:
    if obstacle is None:
        return None
    if obstacle.block is Block.NO_ROOM:
        return _plan_nodes(candidate)
    # Nodes are not kept idle for work that its own limits would not let run.
    expected = _time_under(candidate, obstacle.ceiling) if obstacle.ceiling else None
    return None if expected is None else _held(candidate, {}, expected, obstacle.ceiling)


def _plan_nodes(candidate: Candidate, avoid: Iterable[str] = ()) -> RoomHeld | None:
    """The places that are sure to be free soonest, and failing that those that lack the least."""
    size, wanted, avoided = candidate.size, candidate.ask.batch, set(avoid)
    nodes = candidate.choices(candidate.cluster.vacancies.all(candidate.ask.demand.labels))
    usable = ((node, most) for node in nodes if (most := _most_on(candidate, node)))
    places = []
    for node, most in islice(usable, NODES_COMPARED + 2 * wanted):
        for count in range(1, min(most, wanted) + 1):
            time, missing = _room_on(candidate, node, count)
            places.append((time, time == FOREVER and node.name in avoided, missing.share_of(size), node.name))
    chosen = sorted(places)[:wanted]
    if len(chosen) < wanted:
        return None
    return _held(candidate, Counter(place[-1] for place in chosen), max(chosen[-1][0], candidate.now), None)


def _rank(candidate: Candidate) -> tuple[int, int]:
    return min(candidate.rank, rank_of_new(HoldKind.TURN, candidate.cluster.position))


def _promised(claims: list[Claim]) -> Resource:
    return Resource.total(amount for _, amount in claims)


def _most_on(candidate: Candidate, node: Node) -> int:
    if not candidate.size.fits_in(node.capacity):
        return 0
    taken = _promised(candidate.claims_on(node, _rank(candidate))) + candidate.staying(candidate.containers_on(node))
    return candidate.size.times_in(node.capacity - taken)


def _room_on(candidate: Candidate, node: Node, count: int) -> tuple[int, Resource]:
    missing = (_promised(candidate.claims_on(node, _rank(candidate))) + candidate.size * count).beyond(node.free)
    return time_of_room(missing, candidate.containers_on(node)), missing


def _time_on(candidate: Candidate, nodes: Mapping[str, int]) -> int | None:
    held = [(candidate.cluster.nodes[name], count) for name, count in nodes.items()]
    if any(_most_on(candidate, node) < count for node, count in held):
        return None
    return max(candidate.now, *(_room_on(candidate, node, count)[0] for node, count in held))


def _time_under(candidate: Candidate, ceiling: Ceiling) -> int | None:
    """None if it could not fit however long it waited."""
    need = candidate.need + _promised(candidate.claims_under(ceiling, _rank(candidate)))
    if ceiling.shortfall(need, candidate.staying(candidate.app.containers.values())) != NOTHING:
        return None
    return max(candidate.now, time_of_room(ceiling.shortfall(need, ceiling.used), ceiling.containers()))


def _reach(ceiling: Ceiling | None) -> tuple[str | None, bool]:
    return (ceiling.queue.path, ceiling.user is not None) if ceiling else (None, False)


def _held(
    candidate: Candidate, nodes: Mapping[str, int], expected: int, ceiling: Ceiling | None, renewed: bool = True
) -> RoomHeld:
    ask, start = candidate.ask, expected if expected < FOREVER else None
    return RoomHeld(
        ask.application_id, ask.key, HoldKind.TURN, ask.batch, dict(nodes), start, renewed, *_reach(ceiling)
    )


def _kind(ask: Ask, hold: Hold | RoomHeld, user: str) -> tuple[object, ...]:
    named = [name for name, _ in ask.demand.resource.named]
    return ask.demand.labels, named, hold.queue, user if hold.user_only else None
