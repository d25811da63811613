"""Whether an ask can be granted now, and where. The scheduler and `why` both go by this, and by nothing else."""

from collections.abc import Collection, Hashable, Iterable, Iterator
from enum import StrEnum
from itertools import chain
from typing import NamedTuple

from clew.core.applications.ask_state import Ask, Hold, rank_of_new
from clew.core.applications.asks import HoldKind, Purpose
from clew.core.applications.spec import Kind
from clew.core.applications.state import Application
from clew.core.containers.state import Container
from clew.core.nodes.lifecycle import NodeState
from clew.core.nodes.state import Node, slots_in
from clew.core.queues.state import Queue
from clew.core.resources import Resource
from clew.core.scheduling.backfill import Claim, delayed_hold
from clew.core.scheduling.node_index import Shape
from clew.core.scheduling.queue_shares import instantaneous_share
from clew.core.scheduling.quotas import Ceiling, ceilings, exceeded
from clew.core.scheduling.retry_placement import in_retry_order
from clew.core.state.cluster import Cluster
from clew.core.values.units import FOREVER

MASTER_SHARE = 0.5


class Block(StrEnum):
    """The kinds of thing that keep an ask waiting."""

    RESERVATION_NOT_STARTED = "reservation_not_started"
    BACKING_OFF = "backing_off"
    QUEUE_RUNNING_APPS = "queue_running_apps"
    USER_RUNNING_APPS = "user_running_apps"
    MASTER_SHARE = "master_share"
    QUEUE_MAX = "queue_max"
    USER_MAX = "user_max"
    NO_NODES = "no_nodes"
    NO_MATCHING_NODE = "no_matching_node"
    TOO_LARGE = "too_large"
    NO_ROOM = "no_room"


class Obstacle(NamedTuple):
    block: Block
    queue: Queue | None = None
    ceiling: Ceiling | None = None
    hold: Hold | None = None
    """Set if the room is there, but is kept for another ask."""

    @property
    def is_crowding(self) -> bool:
        """Whether other containers are what is in the way, so that holding room would help."""
        return self.ceiling is not None or self.block is Block.NO_ROOM


def is_reserved(cluster: Cluster, app: Application, ask: Ask) -> bool:
    """Whether the ask's next grant is within what its application's reservation promises now."""
    reservation = cluster.reservation_of(app)
    return reservation is not None and (reservation.used + ask.need).fits_in(reservation.room)


class Candidate:
    """A waiting ask, at one instant."""

    __slots__ = (
        "agent_level",
        "app",
        "ask",
        "avoided",
        "ceilings",
        "cluster",
        "ends_by",
        "leaf",
        "need",
        "now",
        "rank",
        "reserved",
        "size",
    )

    def __init__(self, cluster: Cluster, ask: Ask, now: int) -> None:
        self.cluster, self.ask, self.now = cluster, ask, now
        self.app = app = cluster.applications[ask.application_id]
        self.leaf = cluster.queues[app.queue]
        self.size, self.need = ask.demand.resource, ask.need
        self.agent_level = app.agent_level(ask)
        self.reserved = app.spec.reservation_id is not None and is_reserved(cluster, app, ask)
        self.rank = min(ask.rank, rank_of_new(HoldKind.RESERVATION, cluster.position)) if self.reserved else ask.rank
        self.ceilings = ceilings(cluster.queues, self.leaf, None if self.reserved else app.user)
        self.ends_by = FOREVER
        if ask.purpose is Purpose.INCREASE:
            self.ends_by = app.containers[ask.key].deadline or FOREVER
        elif app.spec.time_limit_ms:
            start = now if app.spec.kind is Kind.TASKS else app.time_limit_start or now
            self.ends_by = start + app.spec.time_limit_ms
        self.avoided: Collection[str] = ()
        """The nodes that could not set up its containers, while the others could hold what it asks for."""
        avoided = app.retries.avoided if app.retries and ask.purpose is not Purpose.INCREASE else None
        if avoided and self.could_fit(ask.batch, without=avoided):
            self.avoided = avoided

    def obstacles(self) -> Iterator[Obstacle]:
        yield from self.limits()
        if self.nodes() is None:
            yield self.lack_of_nodes()

    def limits(self) -> Iterator[Obstacle]:
        """What keeps it waiting however much room the nodes have."""
        if self.app.retries and self.app.is_backing_off(self.ask):
            yield Obstacle(Block.BACKING_OFF)
        if not self.reserved:
            yield from self._admission()
        for ceiling in self.ceilings:
            hold = None
            if not ceiling.admits(self.need) or (ceiling.queue.holds and (hold := self._delayed_under(ceiling))):
                yield Obstacle(
                    Block.QUEUE_MAX if ceiling.user is None else Block.USER_MAX, ceiling.queue, ceiling, hold
                )

    def _admission(self) -> Iterator[Obstacle]:
        cluster, app, leaf = self.cluster, self.app, self.leaf
        reservation = cluster.reservation_of(app) if app.spec.reservation_id else None
        if reservation and not reservation.room:
            yield Obstacle(Block.RESERVATION_NOT_STARTED)
            return
        if not app.launch_time:
            for queue in leaf.chain:
                most = queue.settings.max_running_apps
                if most is not None and queue.running_apps >= most:
                    yield Obstacle(Block.QUEUE_RUNNING_APPS, queue)
            if cluster.running_by_user.get(app.user, 0) >= self.user_running_limit():
                yield Obstacle(Block.USER_RUNNING_APPS)
        # The first master is always let in, or a small queue could never run anything.
        masters = leaf.used_by_masters if self.ask.purpose is Purpose.MASTER else None
        if masters and exceeded(self.master_limit(), masters, self.need):
            yield Obstacle(Block.MASTER_SHARE, leaf)

    def user_running_limit(self) -> int:
        limits = self.cluster.queues.config.user_max_running_apps
        return limits.get(self.app.user, limits.get("*", FOREVER))

    def master_limit(self) -> dict[str, int]:
        part = self.leaf.settings.max_master_share
        part = MASTER_SHARE if part is None else part
        if part >= 1:
            return {}
        queues = self.cluster.queues
        share = instantaneous_share(queues, self.leaf) or queues.capacity
        return {name: int(amount * part + 1e-6) for name, amount in share.as_dict().items()}

    def claims_under(self, ceiling: Ceiling, rank: tuple[int, int]) -> list[Claim]:
        """The room that is kept under a ceiling for other asks, by holds that go before `rank`."""
        apps = self.cluster.applications
        return [
            (hold, ask.demand.resource * hold.count)
            for ask, hold in ceiling.queue.holds.items()
            if self._yields_to(ask, hold, rank) and ceiling.is_kept_by(hold, apps[ask.application_id].user)
        ]

    def claims_on(self, node: Node, rank: tuple[int, int]) -> list[Claim]:
        return [
            (hold, ask.demand.resource * hold.nodes[node.name])
            for ask, hold in self.cluster.holds.get(node.name, {}).items()
            if self._yields_to(ask, hold, rank)
        ]

    def _yields_to(self, ask: Ask, hold: Hold, rank: tuple[int, int]) -> bool:
        return hold.rank < rank and ask is not self.ask and self.app.id not in hold.awaited

    def _delayed_under(self, ceiling: Ceiling) -> Hold | None:
        claims, used = self.claims_under(ceiling, self.rank), ceiling.used
        return delayed_hold(
            self.need, self.ends_by, claims, lambda more, less: ceiling.shortfall(more, used - less), ceiling.containers
        )

    def _delayed_on(self, node: Node, count: int) -> Hold | None:
        return delayed_hold(
            self.size * count,
            self.ends_by,
            self.claims_on(node, self.rank),
            lambda more, less: more.shortfall(node.free + less),
            lambda: self.containers_on(node),
        )

    def containers_on(self, node: Node) -> list[Container]:
        return [self.cluster.containers[container_id] for container_id in node.containers]

    def nodes(self) -> list[Node] | None:
        """A node for each container of the next grant, if there is room for them all."""
        wanted = self.ask.batch
        if wanted > 1 and not self.cluster.vacancies.may_hold(self.size, wanted):
            return None
        chosen: list[Node] = []
        holds = self.cluster.holds
        spare: dict[Hashable, int] = {}
        for node in self.choices(self.cluster.vacancies.fitting(self.size, self.ask.demand.labels)):
            count = min(self.times_on(node), wanted - len(chosen))
            if (held := holds.get(node.name)) and count:
                # A gang may hold hundreds of empty nodes, and one answer does for all that are alike.
                kind: Hashable = node
                if len(held) == 1 and not node.containers:
                    [(ask, hold)] = held.items()
                    kind = ask, hold.nodes[node.name], count, node.free
                if kind not in spare:
                    spare[kind] = self._spare_on(node, count)
                count = spare[kind]
            if count:
                chosen += [node] * count
                if len(chosen) == wanted:
                    return chosen
        return None

    def times_on(self, node: Node) -> int:
        """How many of its containers fit in a node's free room, held or not."""
        times = self.size.count_that_fit(node.free)
        return times if self.size.vcores else min(times, self.slots_on(node))

    def count_that_fit(self, capacity: Resource) -> int:
        """How many of its containers fit on an empty node of this size."""
        times = self.size.count_that_fit(capacity)
        return min(times, slots_in(capacity)) if self._takes_slots else times

    def slots_on(self, node: Node) -> int:
        """How many more of its containers a node would take if it had the room."""
        return max(node.free_slots, 0) if self._takes_slots else FOREVER

    @property
    def _takes_slots(self) -> bool:
        return not self.size.vcores and self.ask.purpose is not Purpose.INCREASE

    def _spare_on(self, node: Node, count: int) -> int:
        """How many of `count` containers a held node can take without delaying anyone."""
        while count and self._delayed_on(node, count):
            count -= 1
        return count

    def choices(self, anywhere: Iterable[Node]) -> Iterable[Node]:
        """The nodes that would do, in order of preference: those it holds, those it names, and then `anywhere`.

        A retry changes that order, as `retry_placement.py` says.
        """
        nodes = self._acceptable(anywhere)
        if self.app.retries is None:
            return nodes
        if self.avoided:
            nodes = (node for node in nodes if node.name not in self.avoided)
        return in_retry_order(self.cluster, self.app, self.ask, nodes)

    def _acceptable(self, anywhere: Iterable[Node]) -> Iterable[Node]:
        cluster, demand, hold = self.cluster, self.ask.demand, self.ask.hold
        if self.ask.purpose is Purpose.INCREASE:
            node = cluster.nodes[self.app.containers[self.ask.key].node or ""]
            return [node] if node.state is NodeState.RUNNING else []
        if hold is None and not demand.hosts and not demand.racks:
            return filter(self._accepts, anywhere)
        held = (cluster.nodes[name] for name in (hold.nodes if hold else ()))
        named = (node for place in demand.hosts + demand.racks for node in _emptiest(cluster.vacancies.at(place)))
        return filter(self._accepts, _once(chain(held, named, anywhere if demand.relax_locality else ())))

    def would_suit(self, node: Node) -> bool:
        """Whether a node that is out of service could take one of its containers, were it in service and empty."""
        tied = self.ask.purpose is Purpose.INCREASE or not self.ask.demand.relax_locality
        return not tied and self._accepts(node) and self.size.fits_in(node.capacity)

    def _accepts(self, node: Node) -> bool:
        offer, blacklist = node.description, self.app.blacklist
        if (offer.labels or self.ask.demand.labels) and not self._suits(offer.labels):
            return False
        if self.agent_level > 1 and node.format_level < self.agent_level:
            return False
        return not blacklist or not (offer.name in blacklist or offer.host in blacklist or offer.rack in blacklist)

    def _suits(self, labels: tuple[str, ...]) -> bool:
        return self.leaf.may_use(labels) and all(label in labels for label in self.ask.demand.labels)

    def capacities(self) -> list[tuple[Resource, int]]:
        """The sizes of the nodes that would do, and how many there are of each."""
        return self._capacities(self.avoided)

    def could_fit(self, count: int, without: Collection[str]) -> bool:
        """Whether the nodes that would do, but for these, could hold so many of its containers if they were empty."""
        return sum(self.count_that_fit(capacity) * nodes for capacity, nodes in self._capacities(without)) >= count

    def _capacities(self, without: Collection[str]) -> list[tuple[Resource, int]]:
        vacancies, demand = self.cluster.vacancies, self.ask.demand
        if self.app.blacklist or not demand.relax_locality or self.ask.purpose is Purpose.INCREASE:
            nodes = self._acceptable(vacancies.all(demand.labels))
            return [(node.capacity, 1) for node in nodes if node.name not in without]
        shapes = self._shapes(without)
        return [(shape.capacity, count) for shape, count in shapes if shape.format_level >= self.agent_level]

    def outdated_nodes(self) -> int:
        """How many nodes have the labels and the size, and an agent that is too old for its launch."""
        outdated = ((shape, count) for shape, count in self._shapes() if shape.format_level < self.agent_level)
        return sum(count for shape, count in outdated if self.size.fits_in(shape.capacity))

    def _shapes(self, without: Collection[str] = ()) -> Iterator[tuple[Shape, int]]:
        return (each for each in self.cluster.vacancies.shapes(without).items() if self._suits(each[0].labels))

    def lack_of_nodes(self) -> Obstacle:
        """Why `nodes` gave none."""
        capacities = self.capacities()
        if not capacities:
            return Obstacle(Block.NO_MATCHING_NODE if self.cluster.vacancies.count() else Block.NO_NODES)
        if sum(self.count_that_fit(capacity) * count for capacity, count in capacities) < self.ask.batch:
            return Obstacle(Block.TOO_LARGE)
        return Obstacle(Block.NO_ROOM)

    def hold_in_the_way(self) -> Hold | None:
        """The first hold that keeps it from room that is free and would be enough."""
        nodes = self.choices(self.cluster.vacancies.fitting(self.size, self.ask.demand.labels))
        counts = {node: min(self.times_on(node), self.ask.batch) for node in nodes}
        if sum(counts.values()) < self.ask.batch:
            return None
        holds = (self._delayed_on(node, count) for node, count in counts.items() if count)
        return min(filter(None, holds), key=lambda hold: hold.rank, default=None)

    def outlasts(self, container: Container) -> bool:
        """Whether a container will not end while the ask waits: its master, or the one that is to grow."""
        return container.id == self.ask.key or container.id == self.app.attempt.master_container_id

    def staying(self, containers: Iterable[Container]) -> Resource:
        return Resource.total(each.resource for each in containers if self.outlasts(each))


def _emptiest(nodes: list[Node]) -> list[Node]:
    return sorted(nodes, key=lambda node: (-node.free.vcores, -node.free.memory_mb, node.name))


def _once(nodes: Iterable[Node]) -> Iterator[Node]:
    seen = set()
    for node in nodes:
        if node.name not in seen:
            seen.add(node.name)
            yield node
