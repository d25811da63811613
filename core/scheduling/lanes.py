"""The waiting asks, in the order in which they are offered room.

Asks that the same things would block share a lane, so one look at its head answers for them all. A blocked lane is
parked until something that it waits on changes. The others play a tournament up the queue tree.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable

from clew.core.applications.asks import Ask, HoldKind, Purpose, rank_of_new
from clew.core.applications.spec import Kind
from clew.core.applications.state import Application
from clew.core.cluster import Cluster
from clew.core.queues.tree import Queue
from clew.core.ranking import Key, Ranking
from clew.core.resources import Resource
from clew.core.scheduling.candidate import is_reserved
from clew.core.scheduling.order import application_key, queue_key
from clew.core.units import FOREVER

Signal = tuple[str, Hashable]
"""Something that a parked lane waits on."""


class Lane:
    __slots__ = ("asks", "key", "leaf", "ready", "signals", "size", "urgency")

    def __init__(self, key: Hashable, leaf: Queue, size: Resource, urgency: Key | None) -> None:
        self.key, self.leaf, self.size = key, leaf, size
        self.urgency = urgency
        """Set for an ask with a hold or a reservation, which goes before the tournament."""
        self.asks: Ranking[Ask] = Ranking()
        self.ready = False
        self.signals: list[Signal] | None = None

    @property
    def head(self) -> Ask:
        return self.asks.order[0][1]


class Lanes:
    def __init__(self, cluster: Cluster) -> None:
        self.ready_sizes: Counter[Resource] = Counter()
        self.parked: dict[str, dict[Hashable, dict[Lane, None]]] = {}
        self._cluster = cluster
        self._lanes: dict[Hashable, Lane] = {}
        self._filed: dict[str, dict[Ask, Lane]] = {}
        self._urgent: Ranking[Lane] = Ranking()
        self._ready: dict[Queue, Ranking[Lane | Queue]] = {queue: Ranking() for queue in cluster.queues.values()}
        self._unranked: set[Queue] = set()
        for application_id in cluster.applications:
            self.file(application_id)

    def first(self) -> Lane | None:
        while self._unranked:
            self._rank(self._unranked.pop())
        if self._urgent.order:
            return self._urgent.order[0][1]
        member: Lane | Queue = self._cluster.queues.root
        while isinstance(member, Queue):
            order = self._ready[member].order
            if not order:
                return None
            member = order[0][1]
        return member

    def precedes(self, one: Lane, other: Lane) -> bool:
        """Whether a lane would go before another, were both ready."""
        if one.urgency is not None:
            return True
        for mine, theirs in zip(reversed(one.leaf.chain), reversed(other.leaf.chain), strict=False):
            if mine is not theirs and mine.parent:
                keys = [queue_key(queue, mine.parent, self._cluster.capacity) for queue in (mine, theirs)]
                return (keys[0], one.head.position) < (keys[1], other.head.position)
        return one.asks.order[0][0] < other.asks.order[0][0]

    def file(self, application_id: str) -> None:
        """Put an application's asks where they now belong."""
        cluster = self._cluster
        old, new = self._filed.pop(application_id, {}), {}
        if app := cluster.applications.get(application_id):
            leaf = cluster.queues[app.queue]
            self._unranked.add(leaf)
            if app.pending:
                new = self._filed[application_id] = self._join(app, leaf)
        for ask, lane in old.items():
            if new.get(ask) is not lane:
                lane.asks.discard(ask)
                self._enter(lane)
        for lane in new.values():
            self._enter(lane)

    def note_use(self, leaf: Queue) -> None:
        self._unranked.add(leaf)

    def park(self, lane: Lane, signals: list[Signal]) -> None:
        self._unpark(lane)
        lane.signals = signals
        for kind, which in signals:
            self.parked.setdefault(kind, {}).setdefault(which, {})[lane] = None
        self._enter(lane)

    def wake(self, lanes: Iterable[Lane]) -> None:
        for lane in list(lanes):
            self._unpark(lane)
            self._enter(lane)

    def signal(self, kind: str, which: Hashable) -> None:
        if (waiting := self.parked.get(kind)) and (lanes := waiting.get(which)):
            self.wake(lanes)

    def _join(self, app: Application, leaf: Queue) -> dict[Ask, Lane]:
        joined, spec = {}, app.spec
        app_key = application_key(app, leaf, self._cluster.capacity)
        for ask in app.asks.values():
            if not ask.pending:
                continue
            urgency = (*ask.rank, ask.position) if ask.hold else None
            if spec.reservation_id and not ask.hold and is_reserved(self._cluster, app, ask):
                urgency = (*rank_of_new(HoldKind.RESERVATION, FOREVER), ask.position)
            plain = ask.purpose is Purpose.TASK or (spec.kind is Kind.MASTER and not app.launch_time)
            alone = not plain or urgency is not None or spec.reservation_id is not None
            key: Hashable = (leaf, ask.demand, ask, urgency)
            if not alone:
                key = (leaf, ask.demand, ask.purpose, ask.batch, app.user, app.launch_time > 0, spec.time_limit_ms)
            lane = self._lanes.get(key)
            if lane is None:
                lane = self._lanes[key] = Lane(key, leaf, ask.demand.resource, urgency)
            elif alone:
                self._unpark(lane)
            lane.asks.set(ask, (*app_key, ask.demand.priority, ask.position))
            joined[ask] = lane
        return joined

    def _enter(self, lane: Lane) -> None:
        """Give a lane its place in the order, or take it out if it is parked or empty."""
        asks = lane.asks.order
        ready = bool(asks) and lane.signals is None
        ranking = self._ready[lane.leaf] if lane.urgency is None else self._urgent
        if ready:
            ranking.set(lane, lane.urgency or asks[0][0])
        elif lane.ready:
            ranking.discard(lane)
        if ready or lane.ready:
            self._unranked.add(lane.leaf)
        if ready != lane.ready:
            lane.ready = ready
            self.ready_sizes[lane.size] += 1 if ready else -1
            if not self.ready_sizes[lane.size]:
                del self.ready_sizes[lane.size]
        if not asks:
            self._unpark(lane)
            self._lanes.pop(lane.key, None)

    def _unpark(self, lane: Lane) -> None:
        for kind, which in lane.signals or ():
            waiting = self.parked[kind]
            del waiting[which][lane]
            if not waiting[which]:
                del waiting[which]
        lane.signals = None

    def _rank(self, queue: Queue) -> None:
        capacity = self._cluster.capacity
        while parent := queue.parent:
            if order := self._ready[queue].order:
                # Of equal queues, the one whose ask is older goes first.
                self._ready[parent].set(queue, (*queue_key(queue, parent, capacity), order[0][0][-1]))
            else:
                self._ready[parent].discard(queue)
            queue = parent
