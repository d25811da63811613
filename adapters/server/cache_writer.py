"""Writes a server's finished records and snapshots to the caches, without blocking the deciding thread."""

import asyncio
import logging
from collections import deque
from functools import partial

from clew.adapters.history.cached_replica import CachedReplica, PendingCacheWrite
from clew.adapters.history.caches import Caches
from clew.adapters.history.database import DamagedCacheError
from clew.adapters.serialization import to_json, to_json_unless
from clew.adapters.server.runtime import ServerRuntime
from clew.core.state.snapshot import Snapshot

log = logging.getLogger(__name__)

ARCHIVE_EVERY = 1_000
"""The number of finished records that triggers a write to the archive."""
SNAPSHOT_TIMEOUT = 0.02
"""Seconds. If the state takes longer to encode, the indexing process, which has its own copy, writes the snapshot."""
_RETRY_BACKOFF = 10.0
_DAMAGE_POLL_EVERY = 0.5


class CacheWriter:
    """`prepare` takes the data on the deciding thread, and `store` writes it on another once it is durable.

    Prepared writes wait in a queue, so each stays small however far the disk falls behind.
    """

    def __init__(self, caches: Caches, replica: CachedReplica, runtime: ServerRuntime, snapshot_every: int) -> None:
        self._caches, self._replica, self._runtime, self._snapshot_every = caches, replica, runtime, snapshot_every
        self._database = replica.archive.database
        self._snapshot_at = self._tried_at = replica.cluster.position
        self._queue: deque[PendingCacheWrite] = deque()
        self._queued_records = 0
        """How many of the finished records in memory already belong to a prepared write."""
        self._storing: asyncio.Task[None] | None = None
        self._retry_at = self._poll_at = 0.0

    def require_intact(self) -> None:
        """Raise if any process has found the archive damaged. The server must then rebuild its state."""
        if (now := self._runtime.elapsed()) >= self._poll_at:
            self._poll_at = now + _DAMAGE_POLL_EVERY
            self._database.poll_damage()
        if damage := self._database.damage:
            raise DamagedCacheError(*damage.args)

    def prepare(self, *, final: bool = False) -> PendingCacheWrite | None:
        """The write that is due, if any. The replica's hash chain must be up to date with its state."""
        cluster = self._replica.cluster
        snapshot = self._snapshot(final=final) if final or not self._queue else None
        if snapshot is None and len(cluster.finished_store.unarchived) - self._queued_records < ARCHIVE_EVERY:
            return None
        write = self._replica.prepare_write(snapshot, skip=self._queued_records)
        self._queued_records += len(write.records)
        return write

    def store(self, write: PendingCacheWrite | None) -> None:
        """Queue a prepared write. Call this for each in order, once its events are durable in the log."""
        if write:
            self._queue.append(write)
        if self._queue and (not self._storing or self._storing.done()) and self._runtime.elapsed() >= self._retry_at:
            self._storing = asyncio.create_task(self._store_all())

    async def wait_until_idle(self) -> None:
        if self._storing:
            await self._storing

    async def finish(self) -> None:
        """Store everything, so that the next start has nothing to replay."""
        await self.wait_until_idle()
        self.store(self.prepare(final=True))
        await self.wait_until_idle()

    def _snapshot(self, *, final: bool) -> bytes | None:
        cluster, clock = self._replica.cluster, self._runtime.elapsed
        if final:
            return to_json(Snapshot.of(cluster)) if cluster.position > self._snapshot_at else None
        if cluster.position - max(self._snapshot_at, self._tried_at) < self._snapshot_every:
            return None
        # The indexing process has usually written one already.
        self._snapshot_at = max(self._snapshot_at, self._caches.newest_snapshot())
        if cluster.position - self._snapshot_at < self._snapshot_every:
            return None
        self._tried_at, deadline = cluster.position, clock() + SNAPSHOT_TIMEOUT
        return to_json_unless(Snapshot.of(cluster), lambda: clock() > deadline)

    async def _store_all(self) -> None:
        while self._queue:
            try:
                await self._runtime.run_blocking(partial(self._caches.store, self._queue[0]))
            except DamagedCacheError:
                return
            except OSError as error:
                log.warning("The caches cannot be written (%s). Finished work stays in memory meanwhile.", error)
                self._retry_at = self._runtime.elapsed() + _RETRY_BACKOFF
                return
            stored = self._queue.popleft()
            self._queued_records -= len(stored.records)
            self._replica.release(stored)
            if stored.snapshot is not None:
                self._snapshot_at = stored.stamp.position
