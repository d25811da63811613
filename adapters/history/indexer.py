"""Keeps the index up with the log, by replaying from where it had reached."""

from clew.adapters.history.caches import Caches
from clew.adapters.history.index import IndexedEvent, UsageLevel, indexed_events
from clew.adapters.history.replay_cursor import Progress, ReplayCursor
from clew.adapters.history.replica import Decision
from clew.adapters.history.stamps import CacheStamp
from clew.adapters.log.interface import Log
from clew.core.applications.events import ApplicationMoved
from clew.core.audit.waits import Wait, WaitFinder
from clew.core.errors import DamagedLogError
from clew.core.resources import Resource
from clew.core.values.units import FOREVER

CAPACITY, WAITING = "capacity", "waiting"
"""The series that are not queues."""


class Indexer:
    """After any error it is spent."""

    def __init__(self, log: Log, caches: Caches, progress: Progress) -> None:
        self.index = index = caches.index()
        index.database.rows("BEGIN")
        reached = index.database.stamp().position
        self._levels = {name: index.level(name, FOREVER) for name in index.series()}
        index.database.rows("COMMIT")
        self._walk = walk = ReplayCursor(log, caches, caches.restore(reached), progress)
        walk.advance(reached)
        self.replica, self.cluster = walk.replica, walk.cluster
        self._finder = WaitFinder(self.cluster)
        self._events: list[IndexedEvent] = []
        self._waits: list[Wait] = []
        self._changes: list[tuple[int, UsageLevel]] = []
        walk.replica.observer, walk.at_pause = self, self._store

    @property
    def received(self) -> int:
        return self.replica.received

    def advance(self, position: int = FOREVER, time: int = FOREVER) -> bool:
        """True if the log ended first."""
        try:
            ended = self._walk.advance(position, time)
        except DamagedLogError:
            # What came before the damage can still be listed.
            if self._events and self._events[-1].position == self.cluster.position:
                self._store()
            raise
        self._store()
        return ended

    def is_current(self) -> bool:
        return self._walk.is_current() and self.index.database.is_in_place()

    def close(self) -> None:
        self._walk.close()
        self.index.database.close()

    def before(self, decision: Decision) -> None:
        self._waits += self._finder.before(decision[0][0].time)

    def after(self, decision: Decision) -> None:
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
                self._note(path, queue.used)
        self._note(WAITING, cluster.queues.root.pending)
        self._note(CAPACITY, cluster.capacity)

    def _note(self, series: str, amount: Resource) -> None:
        time = self.cluster.time
        last = self._levels.get(series) or UsageLevel(series, time)
        if last.vcores != amount.vcores or last.memory_mb != amount.memory_mb:
            level = self._levels[series] = UsageLevel(series, time, amount.vcores, amount.memory_mb, *last.totals(time))
            self._changes.append((self.cluster.position, level))

    def _store(self) -> None:
        if self._events:
            self.index.add(self._events, self._waits, self._changes, CacheStamp.of(self.replica))
            self._events, self._waits, self._changes = [], [], []
