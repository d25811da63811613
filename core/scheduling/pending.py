"""The waiting asks, in the order in which they are offered resources.

Asks that have the same size and constraints form an `AskClass`, so testing the first of them answers for them all.
A class is in one of three conditions:

- **Ready.** It is ranked in its leaf queue, and each queue is ranked in its parent. `first` walks down from the root.
- **Ready, but the nodes are full.** It keeps its rank, and `first` skips it until some node has enough free.
- **Parked.** It is out of the ranking until one of its signals is sent.

A grant changes the rank of all its application's asks. To keep that cheap, an application with many asks has classes of
its own, in an `ApplicationGroup` that is ranked as a whole.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import count

from clew.core.applications.ask_state import UNHELD, Ask, rank_of_new
from clew.core.applications.asks import HoldKind, Purpose
from clew.core.applications.spec import Kind
from clew.core.applications.state import Application
from clew.core.queues.config import Order
from clew.core.queues.state import Queue
from clew.core.resources import Resource
from clew.core.scheduling.ask_limits import AskLimit, ask_limits
from clew.core.scheduling.candidate import is_reserved
from clew.core.scheduling.node_filters import NodeFilter, node_filters
from clew.core.scheduling.obstacles import Obstacle, Signal, Wake
from clew.core.scheduling.order import application_key, queue_key
from clew.core.scheduling.quotas import Quota
from clew.core.scheduling.tasks_per_node import layout_key
from clew.core.state.cluster import Cluster
from clew.core.values.ranking import Key, Ranking
from clew.core.values.units import FOREVER

NOT_FULL = (FOREVER,)
MANY_ASKS = 8
"""An application with more asks than this gets an `ApplicationGroup`."""


class NodeRequirement:
    """A size and node filters that several classes share, so that one failed search of the nodes answers for all.

    It answers only for classes of the same or a later `urgency`, since an earlier one may use resources that are held.
    """

    __slots__ = ("classes", "filters", "full_from", "key", "number", "obstacle", "size")

    def __init__(self, key: Hashable, size: Resource, filters: tuple[NodeFilter, ...], number: int) -> None:
        self.key, self.size, self.filters, self.number = key, size, filters, number
        self.classes = 0
        """How many classes have this requirement."""
        self.obstacle: Obstacle | None = None
        """Why the last failed search found no node. It stays true until a node joins, leaves or changes."""
        self.full_from: Key = NOT_FULL
        """The nodes are known to be full for classes of this urgency or a later one. `NOT_FULL` if for none."""


class ApplicationGroup:
    """The classes of one application that has many asks."""

    __slots__ = ("changed", "leaf", "rank", "ready", "samples", "shared_key")

    def __init__(self, leaf: Queue, asks: Iterable[Ask]) -> None:
        self.leaf = leaf
        self.rank: Key = ()
        """The application's rank in its queue."""
        self.ready: Ranking[AskClass] = Ranking()
        self.changed = dict.fromkeys(asks)
        """The asks that must be indexed again."""
        self.samples: dict[Purpose, Ask] = {}
        """A copy of one ask of each purpose, with which to notice that the application's constraints have changed."""
        self.shared_key: Hashable = None
        """The constraints of the samples. When the application changes these, all its asks are indexed again."""


class AskClass:
    """Waiting asks of one queue and user, which the same obstacles would block."""

    __slots__ = ("asks", "group", "key", "leaf", "limits", "ready", "requirement", "signals", "urgency")

    def __init__(
        self,
        key: Hashable,
        leaf: Queue,
        group: ApplicationGroup | None,
        requirement: NodeRequirement,
        limits: tuple[AskLimit, ...],
        urgency: Key,
    ) -> None:
        self.key, self.leaf, self.group, self.requirement, self.limits = key, leaf, group, requirement, limits
        self.urgency = urgency
        """A sort key: `UNHELD`, or lower for an ask with a hold or a reservation, which goes first in any queue."""
        self.asks: Ranking[Ask] = Ranking()
        self.ready = False
        self.signals: list[Signal] | None = None
        """The signals that will wake it, or None if it is not parked. It can be parked with no signals."""

    @property
    def head(self) -> Ask:
        return self.asks.order[0][1]

    @property
    def rank(self) -> Key:
        """The rank of its first ask among the asks of its leaf queue."""
        own = self.asks.order[0][0]
        return (*self.group.rank, *own) if self.group else own


_Ranked = AskClass | ApplicationGroup | Queue


class PendingAsks:
    """The index of all waiting asks, by class. `first` reads it, and `reindex` updates it for one application."""

    def __init__(self, cluster: Cluster) -> None:
        self.classes: dict[Hashable, AskClass] = {}
        self.parked: dict[Signal, dict[AskClass, None]] = {}
        self.skipped: list[AskClass] = []
        """The classes that the last call of `first` skipped because the nodes are full."""
        self.unindexed = list(reversed(cluster.applications))
        """The applications that are not indexed yet, oldest last. `first` is right only once there are none."""
        self._cluster = cluster
        self._by_application: dict[str, dict[Ask, AskClass]] = {}
        self._groups: dict[str, ApplicationGroup] = {}
        self._requirements: dict[Hashable, NodeRequirement] = {}
        self._numbers = count()
        self._ready_requirements: Counter[NodeRequirement] = Counter()
        self._full: Ranking[NodeRequirement] = Ranking()
        self._urgent: Ranking[AskClass] = Ranking()
        self._ready: dict[Queue, Ranking[_Ranked]] = defaultdict(Ranking)
        self._at_maximum: set[Queue] = set()
        self._unranked: dict[Queue, None] = {}

    # Reading the order.

    def first(self) -> AskClass | None:
        """The class whose first ask should be tested next."""
        self.skipped.clear()
        for _, ask_class in self._urgent.order:
            if ask_class.urgency < ask_class.requirement.full_from:
                return ask_class
        for requirement in self._ready_requirements:
            if requirement.full_from is NOT_FULL:
                self._rank_queues()
                return self._first_in(self._cluster.queues.root)
        return None

    def _first_in(self, queue: Queue) -> AskClass | None:
        return None if queue in self._at_maximum else self._first_of(self._ready[queue].order)

    def _first_of(self, order: Sequence[tuple[Key, _Ranked]]) -> AskClass | None:
        for _, member in order:
            if not isinstance(member, AskClass):
                if found := self._first_in(member) if isinstance(member, Queue) else self._first_of(member.ready.order):
                    return found
            elif member.requirement.full_from is NOT_FULL:
                return member
            else:
                self.skipped.append(member)
        return None

    def precedes(self, one: AskClass, other: AskClass) -> bool:
        """Whether one class would go before another if both were ready."""
        if one.urgency is not UNHELD:
            return True
        for mine, theirs in zip(reversed(one.leaf.chain), reversed(other.leaf.chain), strict=False):
            if mine is not theirs and mine.parent:
                keys = [queue_key(queue, mine.parent, self._cluster.capacity) for queue in (mine, theirs)]
                return (keys[0], one.head.position) < (keys[1], other.head.position)
        return one.rank < other.rank

    def is_first_in_leaf(self, ask_class: AskClass) -> bool:
        ready = self._ready[ask_class.leaf].order
        return not ready or ask_class.rank <= ready[0][0]

    def ready_sizes(self) -> Iterable[Resource]:
        return (each.size for each in self._ready_requirements)

    # Setting classes aside, and waking them.

    def mark_nodes_full(self, ask_class: AskClass) -> None:
        requirement = ask_class.requirement
        requirement.full_from = ask_class.urgency
        self._full.set(requirement, (requirement.size.memory_mb, requirement.number))

    def mark_at_maximum(self, queue: Queue) -> None:
        """Skip a whole queue until it releases something or gains a ready class. That saves parking each class."""
        self._at_maximum.add(queue)

    def park(self, ask_class: AskClass, signals: list[Signal]) -> None:
        self._unpark(ask_class)
        ask_class.signals = list(dict.fromkeys(signals))
        for signal in signals:
            self.parked.setdefault(signal, {})[ask_class] = None
        self._requeue(ask_class)

    def wake(self, ask_class: AskClass) -> None:
        self._unpark(ask_class)
        self._requeue(ask_class)

    def signal(self, kind: Wake, subject: Hashable = None) -> None:
        if waiting := self.parked.get((kind, subject)):
            for ask_class in list(waiting):
                self.wake(ask_class)

    def on_node_freed(self, free: Resource) -> None:
        """Some node may now have this much free."""
        satisfied = []
        for (memory_mb, _), requirement in self._full.order:
            if memory_mb > free.memory_mb:
                break
            if requirement.size.fits_in(free):
                satisfied.append(requirement)
        for requirement in satisfied:
            requirement.full_from = NOT_FULL
            self._full.discard(requirement)
            self.signal(Wake.NODE_FREED, requirement)

    def on_release(self, leaf: Queue, user: str) -> None:
        self._unranked[leaf] = None
        self._at_maximum.difference_update(leaf.chain)
        for queue in leaf.chain:
            self.signal(Wake.RELEASE, Quota(queue, None))
            self.signal(Wake.RELEASE, Quota(queue, user))

    def on_nodes_changed(self) -> None:
        """Wake every class, and rank again whatever is ranked by its share of the cluster."""
        self._full = Ranking()
        self._at_maximum.clear()
        for requirement in self._requirements.values():
            requirement.full_from, requirement.obstacle = NOT_FULL, None
        for ask_class in self.classes.values():
            if ask_class.signals is not None:
                self.wake(ask_class)
        for leaf in self._cluster.queues.root.leaves():
            self._unranked[leaf] = None
            if leaf.used and leaf.settings.order is Order.DRF:
                for app in leaf.applications.values():
                    if app.containers and app.id in self._by_application:
                        self.reindex(app.id)

    def _unpark(self, ask_class: AskClass) -> None:
        for signal in ask_class.signals or ():
            del self.parked[signal][ask_class]
            if not self.parked[signal]:
                del self.parked[signal]
        ask_class.signals = None

    # Keeping the index up to date.

    def index_backlog(self, max_applications: int) -> None:
        for _ in range(min(max_applications, len(self.unindexed))):
            self.reindex(self.unindexed.pop())

    def free_some(self, max_entries: int) -> bool:
        """Free part of an index that has been replaced. True if there is more to free."""
        parts = self._by_application, self.classes, self.parked, self._ready
        for part in parts:
            for _ in range(min(max_entries, len(part))):
                part.popitem()
        return any(parts)

    def on_asks_changed(self, asks: Iterable[Ask]) -> None:
        """Note which asks of each group have changed. Call it before `reindex` of their applications."""
        for ask in asks if self._groups else ():
            if group := self._groups.get(ask.application_id):
                group.changed[ask] = None

    def reindex(self, application_id: str, containers_only: bool = False) -> None:
        """Put each of an application's waiting asks in the class, and at the rank, where it now belongs.

        If only its containers have changed, its asks usually keep their classes, and need only a new rank.
        """
        cluster = self._cluster
        app = cluster.applications.get(application_id)
        is_ordinary = app is not None and not app.spec.reservation_id and app.id not in cluster.awaited
        same_classes = containers_only and is_ordinary
        if app and is_ordinary and len(app.asks) > MANY_ASKS:
            self._reindex_group(app, same_classes)
            return
        if self._groups.pop(application_id, None):
            same_classes = False
        old, new = self._by_application.pop(application_id, {}), {}
        if app:
            leaf = cluster.queues[app.queue]
            self._unranked[leaf] = None
            if app.pending:
                app_key = application_key(app, leaf, cluster.capacity)
                for ask in app.asks.values():
                    if ask.count > ask.granted:
                        ask_class = old.get(ask)
                        if ask_class is None or not same_classes or ask.purpose is Purpose.INCREASE:
                            ask_class = self._class_of(app, ask, leaf, None, ask_class)
                        new[ask] = ask_class
                        ask_class.asks.set(ask, (*app_key, ask.demand.priority, ask.position))
                self._by_application[application_id] = new
        for ask, ask_class in old.items():
            if new.get(ask) is not ask_class:
                ask_class.asks.discard(ask)
                self._requeue(ask_class)
        for ask_class in new.values():
            self._requeue(ask_class)

    def _reindex_group(self, app: Application, same_classes: bool) -> None:
        leaf, indexed = self._cluster.queues[app.queue], self._by_application.setdefault(app.id, {})
        group = self._groups.get(app.id)
        shared_key = group and (group.shared_key if same_classes else self._shared_key(app, leaf, group))
        if group is None or group.shared_key != shared_key:
            group, shared_key = ApplicationGroup(leaf, [*indexed, *app.asks.values()]), None
            self._groups[app.id] = group
        changed, group.changed = group.changed, {}
        for ask in changed:
            if old := indexed.pop(ask, None):
                old.asks.discard(ask)
            if ask.pending:
                new = indexed[ask] = self._class_of(app, ask, leaf, group, old)
                new.asks.set(ask, (ask.demand.priority, ask.position))
                if ask.purpose not in group.samples:
                    group.samples[ask.purpose], shared_key = Ask(app.id, ask.key, ask.purpose, ask.demand, 0, 0), None
            if old:
                self._requeue(old)
        group.shared_key = shared_key or self._shared_key(app, leaf, group)
        group.rank = application_key(app, leaf, self._cluster.capacity)
        for ask in changed:
            if ask in indexed:
                self._requeue(indexed[ask])
        self._requeue_group(group)

    def _shared_key(self, app: Application, leaf: Queue, group: ApplicationGroup) -> Hashable:
        """All that `_class_of` takes from the application and that can change."""
        samples = group.samples.values()
        constraints = [(node_filters(app, ask, leaf), ask_limits(self._cluster, app, ask, leaf)) for ask in samples]
        return leaf, app.launch_time, *constraints

    def _class_of(
        self, app: Application, ask: Ask, leaf: Queue, group: ApplicationGroup | None, previous: AskClass | None
    ) -> AskClass:
        cluster, spec = self._cluster, app.spec
        urgency: Key = (*ask.rank, ask.position) if ask.hold else UNHELD
        if spec.reservation_id and is_reserved(cluster, app, ask):
            urgency = min(urgency, (*rank_of_new(HoldKind.RESERVATION, FOREVER), ask.position))
        # An increase has its own node, and an application that a hold waits for may use what is held.
        unshared = ask if ask.purpose is Purpose.INCREASE or app.id in cluster.awaited else None
        # The time limit and the grace decide which holds the ask may backfill.
        limit_ms = app.time_limit_ms
        time_limit = limit_ms and (limit_ms, spec.grace_ms, spec.kind is Kind.TASKS or app.launch_time)
        filters, limits = node_filters(app, ask, leaf), ask_limits(cluster, app, ask, leaf)
        node_key = ask.demand, ask.batch, filters, time_limit, unshared, spec.tasks_per_node and layout_key(app, ask)
        # Only the first ask of a class is checked for starvation, so each user and each kind of work has its own.
        starvation_key = app.user, ask.purpose, app.launch_time > 0
        key = node_key, limits, leaf, urgency, starvation_key, spec.reservation_id and ask, group
        ask_class = previous if previous is not None and previous.key == key else self.classes.get(key)
        if ask_class is None:
            fresh = NodeRequirement(node_key, ask.demand.resource, filters, next(self._numbers))
            requirement = self._requirements.setdefault(node_key, fresh)
            requirement.classes += 1
            ask_class = self.classes[key] = AskClass(key, leaf, group, requirement, limits, urgency)
        elif spec.reservation_id or unshared:
            self._unpark(ask_class)
        return ask_class

    def _requeue(self, ask_class: AskClass) -> None:
        """Rank a class, or take it out of the ranking if it is parked or empty."""
        asks, requirement, leaf = ask_class.asks.order, ask_class.requirement, ask_class.leaf
        ready, urgent = bool(asks) and ask_class.signals is None, ask_class.urgency is not UNHELD
        group = None if urgent else ask_class.group
        ranking = group.ready if group else self._urgent if urgent else self._ready[leaf]
        if ready:
            ranking.set(ask_class, ask_class.urgency if urgent else asks[0][0])
            self._unranked[leaf] = None
        if ready and not ask_class.ready:
            self._ready_requirements[requirement] += 1
            self._at_maximum.difference_update(leaf.chain)
        elif ask_class.ready and not ready:
            ranking.discard(ask_class)
            self._unranked[leaf] = None
            self._ready_requirements[requirement] -= 1
            if not self._ready_requirements[requirement]:
                del self._ready_requirements[requirement]
        ask_class.ready = ready
        if group:
            self._requeue_group(group)
        if not asks and ask_class.key in self.classes:
            del self.classes[ask_class.key]
            self._unpark(ask_class)
            requirement.classes -= 1
            if not requirement.classes:
                del self._requirements[requirement.key]
                self._full.discard(requirement)

    def _requeue_group(self, group: ApplicationGroup) -> None:
        if order := group.ready.order:
            self._ready[group.leaf].set(group, (*group.rank, *order[0][0]))
        else:
            self._ready[group.leaf].discard(group)
        self._unranked[group.leaf] = None

    def _rank_queues(self) -> None:
        """Rank each queue that changed within its parent, from the leaves up to the root."""
        capacity, unranked = self._cluster.capacity, self._unranked
        while unranked:
            queue = next(iter(unranked))
            del unranked[queue]
            if (parent := queue.parent) is None:
                continue
            if order := self._ready[queue].order:
                # Of equal queues, the one whose first ask is older goes first. The path breaks the tie that arises
                # just after a move, when two queues list one ask.
                key = *queue_key(queue, parent, capacity), order[0][0][-2 if queue.is_parent else -1], queue.path
                self._ready[parent].set(queue, key)
            else:
                self._ready[parent].discard(queue)
            if parent.parent:
                unranked[parent] = None
