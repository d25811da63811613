"""Builds the index by replaying the log from the position that the index has reached."""

from clew.adapters.history.caches import Caches
from clew.adapters.history.index import IndexedEvent, UsageLevel, indexed_events
from clew.adapters.history.replay_cursor import ReplayCursor, ReplayProgress
from clew.adapters.history.replica import StoredDecision
from clew.adapters.history.stamps import CacheStamp
from clew.adapters.log.interface import Log
from clew.core.applications.events import ApplicationMoved
from clew.core.audit.waits import Wait, WaitFinder
from clew.core.errors import DamagedLogError
from clew.core.resources import Resource
from clew.core.values.units import FOREVER

CAPACITY, WAITING = "capacity", "waiting"
"""The names of the usage series other than those of queues."""


class Indexer:
    """Observes a replay, and adds each decision to the index. Unusable after an error; create a new one."""

    def __init__(self, log: Log, caches: Caches, progress: ReplayProgress) -> None:
        self.index = index = caches.index()
        index.database.rows("BEGIN")
        reached = index.database.stamp().position
        self._levels = {name: index.level(name, FOREVER) for name in index.series()}
        index.database.rows("COMMIT")
        self._cursor = cursor = ReplayCursor(log, caches, caches.restore(reached), progress)
        cursor.advance(reached)
        self.replica, self.cluster = cursor.replica, cursor.cluster
        self._finder = WaitFinder(self.cluster)
        self._events: list[IndexedEvent] = []
        self._waits: list[Wait] = []
        self._changes: list[tuple[int, UsageLevel]] = []
        cursor.replica.observer, cursor.on_flush = self, self._store

    @property
    def received(self) -> int:
        return self.replica.received

    def advance(self, position: int = FOREVER, time: int = FOREVER) -> bool:
        """Index up to the position and the time. Returns True if the log ended first."""
        try:
            ended = self._cursor.advance(position, time)
        except DamagedLogError:
            # Store what precedes the damage, so that those events can still be listed.
            if self._events and self._events[-1].position == self.cluster.position:
                self._store()
            raise
        self._store()
        return ended

    def is_current(self) -> bool:
        return self._cursor.is_current() and self.index.database.is_in_place()

    def close(self) -> None:
        self._cursor.close()
        self.index.database.close()

    def before(self, decision: StoredDecision) -> None:
        self._waits += self._finder.before(decision[0][0].time)

    def after(self, decision: StoredDecision) -> None:
        cluster, events = self.cluster, [entry.event for entry, _ in decision]
        self._events += indexed_events(cluster, decision)
        self._waits += self._finder.after(events)
        paths = {event.source for event in events if type(event) is ApplicationMoved}
        paths.update(
            app.queue
            for name in cluster.changed_subjects
            if name not in cluster.nodes and (app := cluster.find_application(name))
        )
        cluster.changed_subjects.clear()
        for path in paths:
            if queue := cluster.queues.get(path):
                self._record_level(path, queue.used)
        self._record_level(WAITING, cluster.queues.root.pending)
        self._record_level(CAPACITY, cluster.capacity)

    def _record_level(self, series: str, amount: Resource) -> None:
        time = self.cluster.time
        last = self._levels.get(series) or UsageLevel(series, time)
        if last.vcores != amount.vcores or last.memory_mb != amount.memory_mb:
            level = self._levels[series] = UsageLevel(series, time, amount.vcores, amount.memory_mb, *last.totals(time))
            self._changes.append((self.cluster.position, level))

    def _store(self) -> None:
        if self._events:
            self.index.add(self._events, self._waits, self._changes, CacheStamp.of(self.replica))
            self._events, self._waits, self._changes = [], [], []
