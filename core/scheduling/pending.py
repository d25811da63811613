"""The waiting asks, in the order in which they are offered room.

Asks that the same things would block share a lane, so one look at its head answers for them all. Lanes play a
tournament up the queue tree. One that finds no room is passed over until a node has some, and one that a limit blocks
is parked until something that it waits on changes.

A grant changes the rank of all its application's asks. An application with many asks therefore has lanes of its own,
in a group that is ranked as a whole, and only the asks that changed are filed again.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from enum import IntEnum, auto
from itertools import count

from clew.core.applications.ask_state import UNHELD, Ask, rank_of_new
from clew.core.applications.asks import HoldKind, Purpose
from clew.core.applications.spec import Kind
from clew.core.applications.state import Application
from clew.core.queues.config import Order
from clew.core.queues.state import Queue
from clew.core.resources import Resource
from clew.core.scheduling.candidate import Obstacle, is_reserved
from clew.core.scheduling.order import application_key, queue_key
from clew.core.state.cluster import Cluster
from clew.core.values.ranking import Key, Ranking
from clew.core.values.units import FOREVER

OPEN = (FOREVER,)
MANY_ASKS = 8


class Wake(IntEnum):
    """What a parked lane waits on."""

    ROOM = auto()
    RELEASE = auto()
    APPLICATION_ENDS = auto()
    SHARES = auto()
    HOLD_ENDS = auto()
    OVERTAKEN = auto()
    LATER = auto()


Signal = tuple[Wake, Hashable]


class Want:
    """What lanes need of the nodes. If one lane finds no room, neither would any that comes after it."""

    __slots__ = ("full_from", "key", "lack", "lanes", "number", "size")

    def __init__(self, key: Hashable, size: Resource, number: int) -> None:
        self.key, self.size, self.number = key, size, number
        self.lanes = 0
        self.lack: Obstacle | None = None
        """Why no node will do, whenever none does."""
        self.full_from: Key = OPEN
        """The urgency of the first lane that found none."""


class Group:
    """The lanes of one application that has many asks."""

    __slots__ = ("changed", "leaf", "rank", "ready", "terms")

    def __init__(self, leaf: Queue, terms: Hashable, asks: Iterable[Ask]) -> None:
        self.leaf, self.terms = leaf, terms
        self.rank: Key = ()
        """The application's."""
        self.ready: Ranking[Lane] = Ranking()
        self.changed = dict.fromkeys(asks)
        """The asks that must be filed again."""


class Lane:
    __slots__ = ("asks", "group", "key", "leaf", "ready", "signals", "urgency", "want")

    def __init__(self, key: Hashable, leaf: Queue, group: Group | None, want: Want, urgency: Key) -> None:
        self.key, self.leaf, self.group, self.want = key, leaf, group, want
        self.urgency = urgency
        """UNHELD, but for an ask with a hold or a reservation, which goes before the tournament."""
        self.asks: Ranking[Ask] = Ranking()
        self.ready = False
        self.signals: list[Signal] | None = None

    @property
    def head(self) -> Ask:
        return self.asks.order[0][1]

    @property
    def rank(self) -> Key:
        """That of its head, among the asks of its leaf."""
        own = self.asks.order[0][0]
        return (*self.group.rank, *own) if self.group else own


class Lanes:
    def __init__(self, cluster: Cluster) -> None:
        self.parked: dict[Signal, dict[Lane, None]] = {}
        self.passed: list[Lane] = []
        """Those that `first` passed over for want of room."""
        self.all: dict[Hashable, Lane] = {}
        self._cluster = cluster
        self._filed: dict[str, dict[Ask, Lane]] = {}
        self._groups: dict[str, Group] = {}
        self._wants: dict[Hashable, Want] = {}
        self._numbers = count()
        self._ready_wants: Counter[Want] = Counter()
        self._full: Ranking[Want] = Ranking()
        self._urgent: Ranking[Lane] = Ranking()
        self._ready: dict[Queue, Ranking[Lane | Group | Queue]] = defaultdict(Ranking)
        self._closed: set[Queue] = set()
        self._unranked: dict[Queue, None] = {}
        self.unfiled = list(reversed(cluster.applications))
        """The applications that it has yet to look at, oldest last. `first` is right only once there are none."""

    def file_backlog(self, most: int) -> None:
        for _ in range(min(most, len(self.unfiled))):
            self.file(self.unfiled.pop())

    def shrink(self, most: int) -> bool:
        """Free some of an index that has been replaced. False once there is little left to free."""
        parts = self._filed, self.all, self.parked, self._ready
        for part in parts:
            for _ in range(min(most, len(part))):
                part.popitem()
        return any(parts)

    def first(self) -> Lane | None:
        self.passed.clear()
        for _, lane in self._urgent.order:
            if lane.urgency < lane.want.full_from:
                return lane
        for want in self._ready_wants:
            if want.full_from is OPEN:
                self._rank()
                return self._first_in(self._cluster.queues.root)
        return None

    def _first_in(self, queue: Queue) -> Lane | None:
        if queue in self._closed:
            return None
        return self._first_of(self._ready[queue].order)

    def _first_of(self, order: Sequence[tuple[Key, Lane | Group | Queue]]) -> Lane | None:
        for _, member in order:
            if not isinstance(member, Lane):
                if lane := self._first_in(member) if isinstance(member, Queue) else self._first_of(member.ready.order):
                    return lane
            elif member.want.full_from is OPEN:
                return member
            else:
                self.passed.append(member)
        return None

    def precedes(self, one: Lane, other: Lane) -> bool:
        """Whether a lane would go before another, were both ready."""
        if one.urgency is not UNHELD:
            return True
        for mine, theirs in zip(reversed(one.leaf.chain), reversed(other.leaf.chain), strict=False):
            if mine is not theirs and mine.parent:
                keys = [queue_key(queue, mine.parent, self._cluster.capacity) for queue in (mine, theirs)]
                return (keys[0], one.head.position) < (keys[1], other.head.position)
        return one.rank < other.rank

    def leads_its_leaf(self, lane: Lane) -> bool:
        ready = self._ready[lane.leaf].order
        return not ready or lane.rank <= ready[0][0]

    def note_changed(self, asks: Iterable[Ask]) -> None:
        """Call it before their applications are filed."""
        for ask in asks if self._groups else ():
            if group := self._groups.get(ask.application_id):
                group.changed[ask] = None

    def file(self, application_id: str) -> None:
        """Put an application's asks where they now belong."""
        cluster = self._cluster
        app = cluster.applications.get(application_id)
        if app and len(app.asks) > MANY_ASKS and not app.spec.reservation_id and app.id not in cluster.awaited:
            self._file_group(app)
            return
        self._groups.pop(application_id, None)
        old, new = self._filed.pop(application_id, {}), {}
        if app:
            leaf = cluster.queues[app.queue]
            self._unranked[leaf] = None
            if app.pending:
                app_key = application_key(app, leaf, cluster.capacity)
                for ask in app.asks.values():
                    if ask.count > ask.granted:
                        lane = new[ask] = self._lane_for(app, ask, leaf, None, old.get(ask))
                        lane.asks.set(ask, (*app_key, ask.demand.priority, ask.position))
                self._filed[application_id] = new
        for ask, lane in old.items():
            if new.get(ask) is not lane:
                lane.asks.discard(ask)
                self._enter(lane)
        for lane in new.values():
            self._enter(lane)

    def _file_group(self, app: Application) -> None:
        leaf, filed = self._cluster.queues[app.queue], self._filed.setdefault(app.id, {})
        # All that `_lane_for` takes from the application and that can change.
        retries = app.retries and (tuple(app.retries.avoided), app.retries.delay is None)
        terms = leaf, app.launch_time, app.blacklist, retries
        group = self._groups.get(app.id)
        if group is None or group.terms != terms:
            group = self._groups[app.id] = Group(leaf, terms, [*filed, *app.asks.values()])
        changed, group.changed = group.changed, {}
        for ask in changed:
            if lane := filed.pop(ask, None):
                lane.asks.discard(ask)
            if ask.pending:
                new = filed[ask] = self._lane_for(app, ask, leaf, group, lane)
                new.asks.set(ask, (ask.demand.priority, ask.position))
            if lane:
                self._enter(lane)
        group.rank = application_key(app, leaf, self._cluster.capacity)
        for ask in changed:
            if ask in filed:
                self._enter(filed[ask])
        self._enter_group(group)

    def note_no_room(self, lane: Lane) -> None:
        want = lane.want
        want.full_from = lane.urgency
        self._full.set(want, (want.size.memory_mb, want.number))

    def note_room(self, room: Resource) -> None:
        """Some node may now have this much to give."""
        opened = []
        for (memory_mb, _), want in self._full.order:
            if memory_mb > room.memory_mb:
                break
            if want.size.fits_in(room):
                opened.append(want)
        for want in opened:
            want.full_from = OPEN
            self._full.discard(want)
            self.signal(Wake.ROOM, want)

    def note_other_nodes(self) -> None:
        """Forget whatever was found of the nodes, or measured by the cluster's size. A backlog keeps its order."""
        self._full = Ranking()
        self._closed.clear()
        for want in self._wants.values():
            want.full_from, want.lack = OPEN, None
        for lane in self.all.values():
            if lane.signals is not None:
                self.wake(lane)
        for leaf in self._cluster.queues.root.leaves():
            self._unranked[leaf] = None
            if leaf.used and leaf.settings.order is Order.DRF:
                for app in leaf.applications.values():
                    if app.containers and app.id in self._filed:
                        self.file(app.id)

    def close(self, queue: Queue) -> None:
        """Pass over a whole queue until a release in it, or a new lane, which saves parking each of its lanes."""
        self._closed.add(queue)

    def ready_sizes(self) -> Iterable[Resource]:
        return (want.size for want in self._ready_wants)

    def note_release(self, leaf: Queue, user: str) -> None:
        self._unranked[leaf] = None
        self._closed.difference_update(leaf.chain)
        for queue in leaf.chain:
            self.signal(Wake.RELEASE, (queue, None))
            self.signal(Wake.RELEASE, (queue, user))

    def park(self, lane: Lane, signals: list[Signal]) -> None:
        self._unpark(lane)
        lane.signals = signals
        for signal in signals:
            self.parked.setdefault(signal, {})[lane] = None
        self._enter(lane)

    def wake(self, lane: Lane) -> None:
        self._unpark(lane)
        self._enter(lane)

    def signal(self, kind: Wake, which: Hashable = None) -> None:
        if waiting := self.parked.get((kind, which)):
            for lane in list(waiting):
                self.wake(lane)

    def _lane_for(self, app: Application, ask: Ask, leaf: Queue, group: Group | None, lane: Lane | None) -> Lane:
        cluster, spec = self._cluster, app.spec
        urgency: Key = (*ask.rank, ask.position) if ask.hold else UNHELD
        if spec.reservation_id and is_reserved(cluster, app, ask):
            urgency = min(urgency, (*rank_of_new(HoldKind.RESERVATION, FOREVER), ask.position))
        # All that `Candidate.nodes` goes by, but for the ask's rank.
        special = ask if ask.purpose is Purpose.INCREASE or app.id in cluster.awaited else None
        clock = spec.time_limit_ms and (spec.time_limit_ms, spec.kind is Kind.TASKS or app.launch_time)
        wanted = ask.demand, ask.batch, leaf.settings.labels, app.node_rules(ask), clock, special
        # All that `Candidate.limits` goes by besides.
        backing_off = app.retries is not None and app.is_backing_off(ask)
        key = (
            wanted,
            leaf,
            urgency,
            ask.purpose,
            app.user,
            app.launch_time > 0,
            spec.reservation_id and ask,
            backing_off,
            group,
        )
        if lane is None or lane.key != key:
            lane = self.all.get(key)
        if lane is None:
            want = self._wants.setdefault(wanted, Want(wanted, ask.demand.resource, next(self._numbers)))
            want.lanes += 1
            lane = self.all[key] = Lane(key, leaf, group, want, urgency)
        elif spec.reservation_id or special:
            self._unpark(lane)
        return lane

    def _enter(self, lane: Lane) -> None:
        """Give a lane its place in the order, or take it out if it is parked or empty."""
        asks, want = lane.asks.order, lane.want
        ready = bool(asks) and lane.signals is None
        group = lane.group if lane.urgency is UNHELD else None
        ranking = group.ready if group else self._ready[lane.leaf] if lane.urgency is UNHELD else self._urgent
        if ready:
            ranking.set(lane, asks[0][0] if lane.urgency is UNHELD else lane.urgency)
            self._unranked[lane.leaf] = None
        if ready and not lane.ready:
            self._ready_wants[want] += 1
            self._closed.difference_update(lane.leaf.chain)
        elif lane.ready and not ready:
            ranking.discard(lane)
            self._unranked[lane.leaf] = None
            self._ready_wants[want] -= 1
            if not self._ready_wants[want]:
                del self._ready_wants[want]
        lane.ready = ready
        if group:
            self._enter_group(group)
        if not asks and lane.key in self.all:
            del self.all[lane.key]
            self._unpark(lane)
            want.lanes -= 1
            if not want.lanes:
                del self._wants[want.key]
                self._full.discard(want)

    def _enter_group(self, group: Group) -> None:
        if order := group.ready.order:
            self._ready[group.leaf].set(group, (*group.rank, *order[0][0]))
        else:
            self._ready[group.leaf].discard(group)
        self._unranked[group.leaf] = None

    def _unpark(self, lane: Lane) -> None:
        for signal in lane.signals or ():
            del self.parked[signal][lane]
            if not self.parked[signal]:
                del self.parked[signal]
        lane.signals = None

    def _rank(self) -> None:
        """Bring the tournament up to date, from the leaves that changed to the root."""
        capacity, unranked = self._cluster.capacity, self._unranked
        while unranked:
            queue = next(iter(unranked))
            del unranked[queue]
            if (parent := queue.parent) is None:
                continue
            if order := self._ready[queue].order:
                # Of equal queues, the one whose ask is older goes first. Just after a move, two may claim one ask.
                key = *queue_key(queue, parent, capacity), order[0][0][-2 if queue.is_parent else -1], queue.path
                self._ready[parent].set(queue, key)
            else:
                self._ready[parent].discard(queue)
            if parent.parent:
                unranked[parent] = None
