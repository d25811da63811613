"""A replay that goes forward on demand. As it goes it fills the caches, and lets finished work leave memory."""

from collections.abc import Callable

from clew.adapters.history.cached_replica import CachedReplica
from clew.adapters.history.caches import Caches
from clew.adapters.log.interface import Log, Reader
from clew.adapters.serialization import to_json
from clew.core.state.cluster import Cluster
from clew.core.state.snapshot import Snapshot
from clew.core.values.units import FOREVER

STRIDE = 5_000
"""Events between the pauses at which it stores, and between the snapshots that it keeps in memory."""
SNAPSHOT_EVERY = 30_000

Progress = Callable[[int], None]
"""Is told each position that a long replay reaches."""


class ReplayCursor:
    """After any error it is spent."""

    def __init__(self, log: Log, caches: Caches, replica: CachedReplica, progress: Progress) -> None:
        self.replica, self.cluster = replica, replica.cluster
        self.at_pause: Callable[[], None] = lambda: None
        self._log, self._caches, self._progress = log, caches, progress
        self._reader: Reader | None = None
        self._unread: list[bytes] = []
        self._paused = self._remembered = self.cluster.position

    def advance(self, position: int = FOREVER, time: int = FOREVER, *, remember: bool = False) -> bool:
        """Go to the last whole decision up to the position and the time. True if the log ended first.

        `remember` keeps snapshots along the way, for whoever comes back to this stretch.
        """
        replica, cluster, start = self.replica, self.cluster, self.cluster.position
        while replica.received < position:
            self._reader = self._reader or self._log.reader(after=replica.received)
            values, before = self._unread or self._reader.read(), replica.received
            if not values:
                if cluster.position - start >= _stride(cluster):
                    self._pause(remember=False, snapshot_every=_stride(cluster))
                return True
            whole = replica.feed(values, position=position, time=time)
            self._unread = values[replica.received - before :]
            if cluster.position - self._paused >= STRIDE:
                self._pause(remember=remember, snapshot_every=SNAPSHOT_EVERY)
            if not whole:
                break
        return False

    def is_current(self) -> bool:
        """False once the caches that it fills have been deleted."""
        return self.replica.archive.database.is_in_place()

    def stop(self) -> None:
        """Its state can still be asked about."""
        if self._reader:
            self._reader.close()

    def close(self) -> None:
        self.stop()
        self.replica.archive.database.close()

    def _pause(self, *, remember: bool, snapshot_every: int) -> None:
        cluster, snapshots = self.cluster, self._caches.snapshots
        # One that lies just ahead will do too. Otherwise a server and its workers would each write their own.
        near = range(cluster.position - snapshot_every + 1, cluster.position + snapshot_every // 2)
        to_disk = not any(mark.position in near for mark in snapshots.on_disk())
        remember = remember and cluster.position - self._remembered >= _stride(cluster)
        capture = self.replica.prepare_write(to_json(Snapshot.of(cluster)) if to_disk or remember else None)
        with capture.archive.database.translating_errors():
            capture.archive.add(capture.records, capture.owners, capture.stamp)
            if capture.snapshot and to_disk:
                snapshots.write(capture.stamp, capture.time, capture.snapshot)
            if capture.snapshot and remember:
                snapshots.remember(capture.stamp, capture.time, capture.snapshot)
                self._remembered = cluster.position
        self.at_pause()
        self.replica.release(capture)
        self._paused = cluster.position
        self._progress(cluster.position)


def _stride(cluster: Cluster) -> int:
    """A large state is not worth a snapshot until replaying costs more than restoring."""
    return max(STRIDE, 2 * (len(cluster.applications) + len(cluster.containers) + len(cluster.nodes)))
