"""Why an ask found no node: there is none, none passes its filters, none is large enough, or they are full."""

from collections.abc import Iterable, Iterator

from clew.core.applications.ask_state import Hold
from clew.core.applications.asks import Purpose
from clew.core.nodes.lifecycle import NodeState
from clew.core.nodes.state import Node, slots_in
from clew.core.resources import GPUS, MEMORY, VCORES, ZERO, Resource
from clew.core.scheduling import excluded_nodes
from clew.core.scheduling.ask_limits import blocking_limits
from clew.core.scheduling.backfill import total_held
from clew.core.scheduling.candidate import Candidate
from clew.core.scheduling.obstacles import Obstacle
from clew.core.scheduling.reasons import (
    MAX_NAMED,
    Reason,
    advice,
    amounts,
    describe_hold,
    join,
    largest_users,
    nonzero,
    short_by,
    some_of,
    types_in,
)
from clew.core.scheduling.shortage import Offer, Shortage, shortage, shortage_in_blocks
from clew.core.scheduling.tasks_per_node import blocks_fit, blocks_of
from clew.core.values.units import plural

_NODES_SEARCHED = 1_000
"""How many of the nearest nodes are searched for the applications that use what is short."""
_NONE_FREE = {MEMORY: "no memory is free", VCORES: "no vcores are free", GPUS: "no GPUs are free"}


def obstacles(candidate: Candidate) -> Iterator[Obstacle]:
    """All that keeps an ask waiting. With none, the scheduler grants it."""
    yield from blocking_limits(candidate)
    if candidate.find_nodes() is None:
        yield node_obstacle(candidate)


def node_obstacle(candidate: Candidate) -> Obstacle:
    """Why `find_nodes` found none. Only a change to the nodes can end one that is not contention."""
    if candidate.could_ever_fit(candidate.ask.batch):
        return NodesAtCap() if candidate.is_at_cap_everywhere() else NodesFull()
    if next(candidate.capacities(), None):
        return TooFewNodes() if candidate.block else NodesTooSmall()
    return NoMatchingNode() if candidate.index.count() else NoNodes()


def narrowest_contention(candidate: Candidate) -> Obstacle | None:
    """What a hold for a waiting ask should be on: the narrowest quota that blocks it, or else the full nodes.

    None if any of its obstacles is not contention, since then freeing resources would not let it start.
    """
    found = [*blocking_limits(candidate), node_obstacle(candidate)]
    return found[0] if all(each.is_contention for each in found) else None


class NoNodes(Obstacle, frozen=True):
    code = "no_nodes"

    def explain(self, candidate: Candidate) -> Reason:
        remedy = excluded_nodes.would_fit(candidate) or "Start one with `clew agent`."
        return Reason(self.code, f"There are no nodes in service. {remedy}")

    def past_cause(self, candidate: Candidate) -> str:
        return f"there were no nodes in service{excluded_nodes.would_have_fit(candidate)}"


class NoMatchingNode(Obstacle, frozen=True):
    code = "no_matching_node"

    def explain(self, candidate: Candidate) -> Reason:
        if candidate.ask.purpose is Purpose.INCREASE:
            node = _own_node(candidate)
            message = f"{candidate.ask.key} can grow only on {node.name}, which is {excluded_nodes.condition(node)}."
            return Reason(self.code, message, nodes=(node.name,))
        nodes = list(candidate.index.all())
        failed = [each for each in candidate.filters if not all(each.accepts(node.description) for node in nodes)]
        remedy = excluded_nodes.would_fit(candidate) or "Add such a node, or change the request."
        return Reason(self.code, f"There is no node in service {excluded_nodes.requirements(failed)}. {remedy}")

    def past_cause(self, candidate: Candidate) -> str:
        if candidate.ask.purpose is Purpose.INCREASE:
            node = _own_node(candidate)
            return f"{node.name} was {excluded_nodes.condition(node)}"
        wanted = excluded_nodes.requirements(candidate.filters)
        return f"there was no node in service {wanted}{excluded_nodes.would_have_fit(candidate)}"


class NodesTooSmall(Obstacle, frozen=True):
    """The ask would not fit even if the nodes that it may use were empty."""

    code = "too_large"

    def explain(self, candidate: Candidate) -> Reason:
        found, wanted = self._shortage(candidate), _wanted(candidate)
        largest = found.nearest[0].available
        if candidate.ask.batch == 1:
            message = (
                f"It needs {wanted}, and no node that it may use is so large. "
                f"The nearest has {largest} in all, so it is {short_by(found.short)}."
            )
        else:
            message = f"It needs {wanted}, and even if empty, the nodes that it may use could hold {found.fit:,}. "
            message += f"They are {short_by(found.short)}." if found.short else _SLOTS_RULE
        remedy = excluded_nodes.would_fit(candidate) or "Add a node, or ask for less."
        message = _sentences(message, excluded_nodes.filter_sentences(candidate), remedy)
        return Reason(self.code, message, limit=largest.as_dict(), short=nonzero(found.short) or None)

    def past_cause(self, candidate: Candidate) -> str:
        nodes = _sentences("the nodes", excluded_nodes.requirements(candidate.filters))
        return f"{nodes} were too small for {candidate.need}, even if empty{excluded_nodes.would_have_fit(candidate)}"

    def _shortage(self, candidate: Candidate) -> Shortage:
        size, batch = candidate.size, candidate.ask.batch
        # The order of the classes differs between a live state and one from a snapshot, and must not break ties.
        classes = sorted(candidate.capacities(), key=lambda each: repr(each[0]))
        capacities = [capacity for capacity, nodes in classes for _ in range(nodes)]
        offers = [Offer(str(index), capacity, batch) for index, capacity in enumerate(capacities)]
        found = shortage(size, batch, offers)
        # If the resources would do, it is the number of containers on each node that is limited.
        fit = sum(map(candidate.count_on_empty, capacities))
        return Shortage(fit, found.short, found.nearest or [max(offers, key=lambda each: each.available.memory_mb)])


class TooFewNodes(Obstacle, frozen=True):
    """A gang with `tasks_per_node` would not fit even if the nodes that it may use were empty."""

    code = "too_few_nodes"

    def explain(self, candidate: Candidate) -> Reason:
        count, _ = blocks_of(candidate.ask.batch, candidate.block or 1)[0]
        able = sum(nodes for capacity, nodes in candidate.capacities() if candidate.count_on_empty(capacity) >= count)
        message = _sentences(
            f"It needs {_wanted(candidate)}, and even if empty, {able:,} of the nodes that it may use could hold "
            f"{plural(count, 'such container')}.",
            excluded_nodes.filter_sentences(candidate),
            excluded_nodes.would_fit(candidate) or "Add a node, or change --tasks-per-node.",
        )
        return Reason(self.code, message)

    def past_cause(self, candidate: Candidate) -> str:
        nodes = _sentences("the nodes", excluded_nodes.requirements(candidate.filters))
        return f"{nodes} could not hold {_wanted(candidate)}, even if empty{excluded_nodes.would_have_fit(candidate)}"


class NodesAtCap(Obstacle, frozen=True):
    """Every node that could run another task already runs `tasks_per_node` of them."""

    code = "tasks_per_node"
    is_contention = True

    def explain(self, candidate: Candidate) -> Reason:
        message = _sentences(
            f"It may run {plural(candidate.per_node or 0, 'task')} on a node, and does on each that it could use.",
            excluded_nodes.filter_sentences(candidate),
            excluded_nodes.would_fit(candidate),
            "The next starts when one ends.",
        )
        return Reason(self.code, message, limit=candidate.per_node)

    def past_cause(self, candidate: Candidate) -> str:
        return f"every node that it could use already ran {candidate.per_node:,} of its tasks"


def capped_nodes(candidate: Candidate) -> Iterator[Reason]:
    """A further reason, if some nodes are full and only `tasks_per_node` keeps the ask off others."""
    nodes = (candidate.cluster.nodes[name] for name in candidate.app.capped_tasks or ())
    with_room = (node for node in nodes if node.state is NodeState.RUNNING and candidate.size.fits_in(node.free))
    names = sorted(node.name for node in with_room if candidate.is_at_cap_on(node))
    if names and not candidate.is_at_cap_everywhere():
        message = (
            f"There is room on {some_of(names, 'node')}, but it already runs {plural(candidate.per_node or 0, 'task')} "
            "there, which is its limit for one node."
        )
        yield Reason(NodesAtCap.code, message, limit=candidate.per_node, nodes=tuple(names[:MAX_NAMED]))


_SLOTS_RULE = "A node takes only so many containers with no vcores, so ask for 1 vcore each."


class NodesFull(Obstacle, frozen=True):
    """The nodes are large enough, but what the ask needs is in use or is held for another ask."""

    code = "no_room"
    is_contention = True

    def explain(self, candidate: Candidate) -> Reason:
        nodes = candidate.large_enough()
        if hold := _hold_in_the_way(candidate):
            return _held(candidate, nodes, hold)
        found = _shortage_on(candidate, nodes, _NODES_SEARCHED)
        return _in_use(candidate, nodes, found) if found.short else _out_of_slots(candidate, nodes)

    def past_cause(self, candidate: Candidate) -> str:
        if _hold_in_the_way(candidate):
            return "the free resources were kept for an ask that went first"
        found = _shortage_on(candidate, candidate.emptiest() if candidate.ask.batch == 1 else candidate.large_enough())
        if not found.short:
            return "the nodes that had the memory took no more containers with no vcores"
        nodes = _sentences("the nodes", excluded_nodes.requirements(candidate.filters))
        nearest = "the nearest was" if candidate.ask.batch == 1 else "they were"
        cause = f"{nodes} had no room for {candidate.need}, and {nearest} {short_by(found.short)}"
        return cause + excluded_nodes.would_have_fit(candidate)


def _shortage_on(candidate: Candidate, nodes: Iterable[Node], listed: int = 1) -> Shortage:
    size = candidate.size
    offers = (Offer(node.name, node.free, size.count_that_fit(node.capacity)) for node in nodes)
    return _shortage(candidate, offers, listed)


def _shortage(candidate: Candidate, offers: Iterable[Offer], listed: int = 1) -> Shortage:
    if block := candidate.block:
        return shortage_in_blocks(candidate.size, candidate.ask.batch, block, offers, listed)
    return shortage(candidate.size, candidate.ask.batch, offers, listed)


def _in_use(candidate: Candidate, nodes: list[Node], found: Shortage) -> Reason:
    size, short, types = candidate.size, found.short, types_in(found.short)
    exhausted = [name for name in types if all(node.free[name] <= 0 for node in nodes)]
    none_free = join([_NONE_FREE.get(name, f"no {name} is free") for name in exhausted], "and")
    best = found.nearest[0]
    named: tuple[str, ...]
    if candidate.ask.batch > 1:
        free, named = (candidate.need - short).max(ZERO), ()
        detail = f"there is room for {found.fit:,}. The nodes that come nearest are {short_by(short)} in all."
    else:
        free, named = best.available.max(ZERO), (best.node,)
        detail = (
            f"{none_free} on the nodes that could run it" if exhausted else "no node that could run it has that free"
        )
        detail += f". The nearest, {best.node}, has {amounts(free, types_in(size))} free"
        detail += ", and has shrunk below what its containers use" if free != best.available else ""
        detail += f", so it is {short_by(short)}."
    scarcest = max(types, key=lambda name: short[name] / (size[name] or 1))
    in_the_way = (
        each for offer in found.nearest for each in candidate.containers_on(candidate.cluster.nodes[offer.node])
    )
    holders = largest_users(in_the_way, scarcest, candidate.app)
    would_fit = excluded_nodes.would_fit(candidate)
    remedy = "put a node back in service" if would_fit else "add a node"
    if candidate.ask.purpose is Purpose.INCREASE:
        remedy = "ask for less"
    message = _sentences(
        f"It needs {_wanted(candidate)}, and {detail}",
        excluded_nodes.filter_sentences(candidate),
        would_fit,
        advice(remedy, holders),
    )
    return Reason(NodesFull.code, message, free=free.as_dict(), holders=holders, short=nonzero(short), nodes=named)


def _hold_in_the_way(candidate: Candidate) -> Hold | None:
    """The first hold that keeps the ask from resources that are free and would be enough."""
    batch = candidate.ask.batch
    nodes = candidate.preferred(candidate.index.fitting(candidate.size, candidate.ask.demand.labels))
    counts = {node: min(candidate.count_on(node), batch) for node in nodes}
    if not (blocks_fit(counts.values(), batch, candidate.block) if candidate.block else sum(counts.values()) >= batch):
        return None
    holds = (candidate.hold_delayed_on(node, count) for node, count in counts.items() if count)
    return min(filter(None, holds), key=lambda hold: hold.rank, default=None)


def _held(candidate: Candidate, nodes: list[Node], hold: Hold) -> Reason:
    size, batch = candidate.size, candidate.ask.batch

    def available(node: Node) -> Resource:
        count = min(candidate.count_on(node), batch) if node.name in candidate.cluster.holds else 0
        if count and candidate.hold_delayed_on(node, count):
            return (node.free - total_held(candidate.held_on(node, candidate.rank))).max(ZERO)
        return node.free

    most = {node: min(size.count_that_fit(node.capacity), candidate.slots_on(node)) for node in nodes}
    short = _shortage(candidate, (Offer(node.name, available(node), most[node]) for node in nodes)).short
    holders, kept_for = describe_hold(candidate.cluster, hold, candidate.app)
    message = (
        f"It needs {_wanted(candidate)}. Enough is free, but without what is held it is {short_by(short)}. "
        f"What is held is {kept_for}"
    )
    free = (candidate.need - short).max(ZERO)
    return Reason("room_held", message, free=free.as_dict(), holders=holders, short=nonzero(short))


def _out_of_slots(candidate: Candidate, nodes: list[Node]) -> Reason:
    full = (node for node in nodes if candidate.slots_on(node) < candidate.size.count_that_fit(node.free))
    node = min(full, key=lambda each: (each.free_slots, each.name))
    slots = slots_in(node.capacity)
    without_vcores = (each for each in candidate.containers_on(node) if not each.resource.vcores)
    holders = largest_users(without_vcores, MEMORY, candidate.app)
    message = (
        f"The nodes that have the memory take too few containers with no vcores: {node.name} takes {slots:,}, "
        f"and has {node.used_slots:,}. {advice('ask for 1 vcore', holders)}"
    )
    return Reason("container_limit", message, limit=slots, used=node.used_slots, holders=holders, nodes=(node.name,))


def _wanted(candidate: Candidate) -> str:
    ask, size = candidate.ask, candidate.size
    if ask.purpose is Purpose.INCREASE:
        return f"{size} more for {ask.key}"
    if ask.batch > 1:
        nodes = -(-ask.batch // (candidate.block or 1))
        layout = "" if not candidate.block else f", {candidate.block:,} to a node" if nodes > 1 else " on one node"
        return f"{ask.batch:,} containers of {size} at once{layout}"
    return f"{size} for its next container" if ask.pending > 1 else str(size)


def _own_node(candidate: Candidate) -> Node:
    return candidate.cluster.nodes[candidate.app.containers[candidate.ask.key].node or ""]


def _sentences(*parts: str) -> str:
    return " ".join(filter(None, parts))
