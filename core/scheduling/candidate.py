"""`Candidate`: a waiting ask under test, and the search for its nodes. The scheduler, preemption and `why` share it."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator
from itertools import chain, repeat

from clew.core.applications.ask_state import Ask, Hold, rank_of_new
from clew.core.applications.asks import HoldKind, Purpose
from clew.core.applications.spec import Kind
from clew.core.applications.state import Application
from clew.core.containers.state import Container
from clew.core.nodes.lifecycle import NodeState
from clew.core.nodes.state import Node, slots_in
from clew.core.resources import Resource
from clew.core.scheduling.backfill import HeldAmount, delayed_hold
from clew.core.scheduling.node_filters import NodeFilter, node_filters
from clew.core.scheduling.node_index import NodeClass, node_index
from clew.core.scheduling.quotas import Quota, quotas_of
from clew.core.scheduling.retry_placement import in_retry_order
from clew.core.scheduling.tasks_per_node import block_for, blocks_fit
from clew.core.state.cluster import Cluster
from clew.core.values.units import FOREVER


def is_reserved(cluster: Cluster, app: Application, ask: Ask) -> bool:
    """Whether the ask's next grant is within what its application's reservation promises now."""
    reservation = cluster.reservation_of(app)
    return reservation is not None and (reservation.used + ask.need).fits_in(reservation.room)


def is_pinned(app: Application, ask: Ask) -> bool:
    """Whether the ask can run only on nodes that it names."""
    return ask.purpose is Purpose.INCREASE or not ask.demand.relax_locality or bool(app.spec.nodes)


class Candidate:
    """A waiting ask at one instant, with its `app`, its `leaf` queue and the `cluster`. Below, "it" is the ask."""

    __slots__ = (
        "app",
        "ask",
        "cluster",
        "deadline",
        "ends_by",
        "filters",
        "index",
        "leaf",
        "need",
        "now",
        "per_node",
        "rank",
        "reserved",
        "size",
    )

    def __init__(self, cluster: Cluster, ask: Ask, now: int, filters: tuple[NodeFilter, ...] | None = None) -> None:
        """A caller that already has the ask's filters can pass them."""
        self.cluster, self.ask, self.now, self.index = cluster, ask, now, node_index(cluster)
        self.app = app = cluster.applications[ask.application_id]
        self.leaf = cluster.queues[app.queue]
        self.size = ask.demand.resource
        """The resources of one container."""
        self.need = ask.need
        """The resources of the next grant: one container, or a whole gang."""
        self.per_node = app.spec.tasks_per_node if ask.purpose is Purpose.TASK else None
        """The most of its application's tasks that one node may run. See `tasks_per_node.py`."""
        self.reserved = app.spec.reservation_id is not None and is_reserved(cluster, app, ask)
        """Whether its application's reservation covers the next grant."""
        self.rank = min(ask.rank, rank_of_new(HoldKind.RESERVATION, cluster.position)) if self.reserved else ask.rank
        """Its precedence among holds. It must not delay a hold whose rank is lower."""
        self.deadline: int | None = None
        """When a container that is granted now reaches its time limit."""
        if ask.purpose is Purpose.INCREASE:
            self.deadline = app.containers[ask.key].deadline
        elif app.time_limit_ms:
            start = now if app.spec.kind is Kind.TASKS else app.time_limit_start or now
            self.deadline = start + app.time_limit_ms
        self.ends_by = self.deadline + app.spec.grace_ms if self.deadline else FOREVER
        """When that container is sure to be gone."""
        self.filters = filters = node_filters(app, ask, self.leaf) if filters is None else filters
        if filters and any(each.is_preference for each in filters) and not self.could_ever_fit(ask.batch):
            self.filters = tuple(each for each in filters if not each.is_preference)

    @property
    def quotas(self) -> list[Quota]:
        """A reservation lifts its user's maxima, but not its queues'."""
        return quotas_of(self.leaf, None if self.reserved else self.app.user)

    @property
    def block(self) -> int | None:
        """For a gang with `tasks_per_node`, how many tasks each of its nodes but the last must run."""
        return self.per_node if self.ask.demand.gang else None

    # Which nodes it may use.

    def accepts(self, node: Node) -> bool:
        return all(each.accepts(node.description) for each in self.filters)

    def preferred(self, anywhere: Iterable[Node]) -> Iterable[Node]:
        """The nodes that it may use, best first: those that it holds, those that it names, and then `anywhere`.

        A retry changes that order: see `retry_placement.py`.
        """
        nodes = self._held_then_named(anywhere)
        if self.filters:
            nodes = filter(self.accepts, nodes)
        return nodes if self.app.retries is None else in_retry_order(self.cluster, self.app, self.ask, nodes)

    def _held_then_named(self, anywhere: Iterable[Node]) -> Iterable[Node]:
        cluster, demand, hold = self.cluster, self.ask.demand, self.ask.hold
        if self.ask.purpose is Purpose.INCREASE:
            node = cluster.nodes[self.app.containers[self.ask.key].node or ""]
            return [node] if node.state is NodeState.RUNNING else []
        if names := self.app.spec.nodes:
            chosen = (node for node in map(cluster.nodes.get, names) if node and node.state is NodeState.RUNNING)
            anywhere = _emptiest_first(list(_unique(chosen)))
        if hold is None and not demand.hosts and not demand.racks:
            return anywhere
        held = (cluster.nodes[name] for name in (hold.nodes if hold else ()))
        named = (node for each in demand.hosts + demand.racks for node in _emptiest_first(self.index.at(each)))
        return _unique(chain(held, named, anywhere if demand.relax_locality else ()))

    def large_enough(self) -> list[Node]:
        """Every node that it may use and that could hold one more of its containers."""
        return [node for node in self.preferred(self.index.all(self.ask.demand.labels)) if self._could_hold(node)]

    def emptiest(self) -> Iterable[Node]:
        """A few nodes of `large_enough`, found without visiting all. They include the one nearest to fitting."""
        if is_pinned(self.app, self.ask):
            return filter(self._could_hold, self.preferred(()))
        classes = {each for each in self._classes(self.filters) if self.size.fits_in(each.sample.capacity)}
        return self.index.emptiest(classes, lambda node: self.accepts(node) and not self.is_at_cap_on(node))

    def _could_hold(self, node: Node) -> bool:
        return self.size.fits_in(node.capacity) and not self.is_at_cap_on(node)

    def is_at_cap_on(self, node: Node) -> bool:
        return self.per_node is not None and self.app.tasks_on(node.name) >= self.per_node

    def is_at_cap_everywhere(self) -> bool:
        """Whether it has tasks running, and only the end of one of them, or another node, could let it start more."""
        if not self.app.capped_tasks or self.per_node is None:
            return False
        return not any(map(self._could_hold, self.preferred(self.index.all(self.ask.demand.labels))))

    def capacities(self) -> Iterator[tuple[Resource, int]]:
        """The capacities of the nodes that it may use, each with a number of nodes. A capacity may be repeated."""
        return self._capacities(self.filters)

    def could_ever_fit(self, count: int) -> bool:
        """Whether the nodes that it may use could hold `count` of its containers if they were empty."""
        return self._reaches(count, self.capacities())

    def could_fit_elsewhere(self, count: int, without: Collection[str]) -> bool:
        """Like `could_ever_fit`, but leaving out these nodes and ignoring the filters that are only preferences."""
        return self._reaches(count, self._capacities([f for f in self.filters if not f.is_preference], without))

    def _reaches(self, count: int, capacities: Iterable[tuple[Resource, int]]) -> bool:
        if count and (block := self.block):
            rooms = (repeat(self.count_on_empty(capacity), nodes) for capacity, nodes in capacities)
            return blocks_fit(chain.from_iterable(rooms), count, block)
        for capacity, nodes in capacities:
            count -= self.count_on_empty(capacity) * nodes
            if count <= 0:
                return True
        return False

    def _capacities(
        self, filters: Collection[NodeFilter], without: Collection[str] = ()
    ) -> Iterator[tuple[Resource, int]]:
        def one_by_one(nodes: Iterable[Node]) -> Iterator[tuple[Resource, int]]:
            wanted = (node for node in nodes if node.name not in without)
            return ((node.capacity, 1) for node in wanted if all(each.accepts(node.description) for each in filters))

        if is_pinned(self.app, self.ask):
            yield from one_by_one(self._held_then_named(()))
        elif without or not all(each.is_same_for_node_class for each in filters):
            yield from one_by_one(node for each in self._classes(filters) for node in each.nodes.values())
        else:
            yield from ((each.sample.capacity, len(each.nodes)) for each in self._classes(filters))

    def _classes(self, filters: Collection[NodeFilter]) -> list[NodeClass]:
        shared = [each for each in filters if each.is_same_for_node_class]
        return [found for found in self.index.classes() if all(each.accepts(found.sample) for each in shared)]

    # How many of its containers fit.

    def find_nodes(self) -> list[Node] | None:
        """A node for each container of the next grant, or None if they do not all fit now."""
        wanted = self.ask.batch
        if wanted > 1 and not self.index.has_free(self.size, wanted):
            return None
        chosen: list[Node] = []
        holds, block = self.cluster.holds, self.per_node and self.block
        backfill_counts: dict[Hashable, int] = {}
        for node in self.preferred(self.index.fitting(self.size, self.ask.demand.labels)):
            count = min(self.count_on(node), wanted - len(chosen))
            if (held := holds.get(node.name)) and count:
                # A gang may hold hundreds of empty nodes, so the answer for one is reused for those that are alike.
                key: Hashable = node
                if len(held) == 1 and not node.containers:
                    [(ask, hold)] = held.items()
                    key = ask, hold.nodes[node.name], count, node.free
                if key not in backfill_counts:
                    backfill_counts[key] = self._backfill_count(node, count)
                count = backfill_counts[key]
            if block:
                count = block_for(count, wanted - len(chosen), block)
            if count:
                chosen += [node] * count
                if len(chosen) == wanted:
                    return _remainder_last(chosen) if block else chosen
        return None

    def count_on(self, node: Node) -> int:
        """How many of its containers fit in a node's free resources, ignoring holds."""
        count = self.size.count_that_fit(node.free)
        return count if self.size.vcores and not self.per_node else min(count, self.allowed_on(node))

    def count_on_empty(self, capacity: Resource) -> int:
        count = min(self.size.count_that_fit(capacity), self.per_node or FOREVER)
        return min(count, slots_in(capacity)) if self._takes_slots else count

    def allowed_on(self, node: Node) -> int:
        """How many more of its containers may run on a node, whatever is free."""
        slots = self.slots_on(node)
        return min(slots, self.per_node - self.app.tasks_on(node.name)) if self.per_node else slots

    def slots_on(self, node: Node) -> int:
        """How many more of its containers a node has slots for. Only those with no vcores are limited."""
        return max(node.free_slots, 0) if self._takes_slots else FOREVER

    @property
    def _takes_slots(self) -> bool:
        return not self.size.vcores and self.ask.purpose is not Purpose.INCREASE

    def containers_on(self, node: Node) -> list[Container]:
        return [self.cluster.containers[container_id] for container_id in node.containers]

    def never_released(self, containers: Iterable[Container]) -> Resource:
        """The part of these containers that cannot end while the ask waits: its master, and one that is to grow."""
        own = self.ask.key, self.app.attempt.master_container_id
        return Resource.total(each.resource for each in containers if each.id in own)

    # What is held for other asks.

    def held_under(self, quota: Quota, rank: tuple[int, int]) -> list[HeldAmount]:
        """What is kept for other asks under a quota, by the holds that rank before `rank`."""
        apps = self.cluster.applications
        return [
            (hold, ask.demand.resource * hold.count)
            for ask, hold in quota.queue.holds.items()
            if self._yields_to(ask, hold, rank) and quota.is_covered_by(hold, apps[ask.application_id].user)
        ]

    def held_on(self, node: Node, rank: tuple[int, int]) -> list[HeldAmount]:
        """What is kept for other asks on a node, by the holds that rank before `rank`."""
        return [
            (hold, ask.demand.resource * hold.nodes[node.name])
            for ask, hold in self.cluster.holds.get(node.name, {}).items()
            if self._yields_to(ask, hold, rank)
        ]

    def _yields_to(self, ask: Ask, hold: Hold, rank: tuple[int, int]) -> bool:
        return hold.rank < rank and ask is not self.ask and self.app.id not in hold.awaited

    def hold_delayed_under(self, quota: Quota) -> Hold | None:
        """The first hold under a quota that the next grant would delay."""
        held, used = self.held_under(quota, self.rank), quota.used
        return delayed_hold(
            self.need, self.ends_by, held, lambda added, freed: quota.shortfall(added, used - freed), quota.containers
        )

    def hold_delayed_on(self, node: Node, count: int) -> Hold | None:
        """The first hold on a node that `count` of its containers there would delay."""
        return delayed_hold(
            self.size * count,
            self.ends_by,
            self.held_on(node, self.rank),
            lambda added, freed: added.shortfall(node.free + freed),
            lambda: self.containers_on(node),
        )

    def _backfill_count(self, node: Node, count: int) -> int:
        """How many of `count` containers a held node can take without delaying any hold."""
        while count and self.hold_delayed_on(node, count):
            count -= 1
        return count


def _emptiest_first(nodes: list[Node]) -> list[Node]:
    return sorted(nodes, key=lambda node: (-node.free.vcores, -node.free.memory_mb, node.name))


def _remainder_last(nodes: list[Node]) -> list[Node]:
    """Order a gang's nodes so that a task's rank is its node's rank times the block, plus its local rank."""
    return [node for node, count in Counter(nodes).most_common() for _ in range(count)]


def _unique(nodes: Iterable[Node]) -> Iterator[Node]:
    seen = set()
    for node in nodes:
        if node.name not in seen:
            seen.add(node.name)
            yield node
