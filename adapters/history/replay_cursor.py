"""A replay that advances on demand. As it goes, it fills the caches and drops finished work from memory."""

from collections.abc import Callable

from clew.adapters.history.cached_replica import CachedReplica
from clew.adapters.history.caches import Caches
from clew.adapters.log.interface import Log, Reader
from clew.adapters.serialization import to_json
from clew.core.state.cluster import Cluster
from clew.core.state.snapshot import Snapshot
from clew.core.values.units import FOREVER

STRIDE = 5_000
"""The number of events between writes to the caches, and between snapshots that are kept in memory."""
SNAPSHOT_EVERY = 30_000
"""The number of events between snapshots on disk."""

ReplayProgress = Callable[[int], None]
"""Is called with each position that a long replay reaches."""


class ReplayCursor:
    """Unusable after an error; create a new one."""

    def __init__(self, log: Log, caches: Caches, replica: CachedReplica, progress: ReplayProgress) -> None:
        self.replica, self.cluster = replica, replica.cluster
        self.on_flush: Callable[[], None] = lambda: None
        self._log, self._caches, self._progress = log, caches, progress
        self._reader: Reader | None = None
        self._unread: list[bytes] = []
        self._flushed_at = self._remembered = self.cluster.position

    def advance(self, position: int = FOREVER, time: int = FOREVER, *, remember: bool = False) -> bool:
        """Replay to the last whole decision up to the position and the time. Returns True if the log ended first.

        With `remember`, snapshots are kept in memory along the way, for later queries about the same part of the log.
        """
        replica, cluster, start = self.replica, self.cluster, self.cluster.position
        while replica.received < position:
            self._reader = self._reader or self._log.reader(after=replica.received)
            values, before = self._unread or self._reader.read(), replica.received
            if not values:
                if cluster.position - start >= _stride(cluster):
                    self._flush(remember=False, snapshot_every=_stride(cluster))
                return True
            whole = replica.feed(values, position=position, time=time)
            self._unread = values[replica.received - before :]
            if cluster.position - self._flushed_at >= STRIDE:
                self._flush(remember=remember, snapshot_every=SNAPSHOT_EVERY)
            if not whole:
                break
        return False

    def poll(self, wait: float, max_events: int) -> bool:
        """Replay the next events, waiting so many seconds for some. Returns False if none came.

        Unlike `advance`, it does not go on to the end of the log, so a follower can act after each call.
        """
        replica = self.replica
        if self.cluster.position - self._flushed_at >= STRIDE:
            self._flush(remember=False, snapshot_every=SNAPSHOT_EVERY)
        self._reader = self._reader or self._log.reader(after=replica.received)
        values = self._unread or self._reader.read(wait)
        replica.feed(values[:max_events])
        self._unread = values[max_events:]
        return bool(values)

    def is_current(self) -> bool:
        """False once the caches that it fills have been deleted."""
        return self.replica.archive.database.is_in_place()

    def stop(self) -> None:
        """Close the log reader. The state can still be queried."""
        if self._reader:
            self._reader.close()

    def close(self) -> None:
        self.stop()
        self.replica.archive.database.close()

    def _flush(self, *, remember: bool, snapshot_every: int) -> None:
        cluster, snapshots = self.cluster, self._caches.snapshots
        # A snapshot just ahead counts too. Otherwise a server and its history processes would each write their own.
        near = range(cluster.position - snapshot_every + 1, cluster.position + snapshot_every // 2)
        to_disk = not any(snapshot_id.position in near for snapshot_id in snapshots.on_disk())
        remember = remember and cluster.position - self._remembered >= _stride(cluster)
        write = self.replica.prepare_write(to_json(Snapshot.of(cluster)) if to_disk or remember else None)
        with write.archive.database.translating_errors():
            write.archive.add(write.records, write.owners, write.stamp)
            if write.snapshot and to_disk:
                snapshots.write(write.stamp, write.time, write.snapshot)
            if write.snapshot and remember:
                snapshots.remember(write.stamp, write.time, write.snapshot)
                self._remembered = cluster.position
        self.on_flush()
        self.replica.release(write)
        self._flushed_at = cluster.position
        self._progress(cluster.position)


def _stride(cluster: Cluster) -> int:
    """A large state is not worth a snapshot until replaying costs more than restoring."""
    return max(STRIDE, 2 * (len(cluster.applications) + len(cluster.containers) + len(cluster.nodes)))
