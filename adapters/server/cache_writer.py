"""Keeps the caches up with a state, away from the decision thread."""

import asyncio
import logging
from collections import deque
from functools import partial

from clew.adapters.history.caches import Caches, PendingCacheWrite, archive_of, release
from clew.adapters.history.database import DamagedCacheError
from clew.adapters.history.replica import Replica
from clew.adapters.serialization import to_json, to_json_unless
from clew.adapters.server.runtime import ServerRuntime
from clew.core.state.snapshot import Snapshot

log = logging.getLogger(__name__)

ARCHIVE_EVERY = 1_000
"""Finished records."""
SNAPSHOT_TIMEOUT = 0.02
"""Seconds. A state that takes longer to encode is left to the process that indexes the log, which has a copy of it."""
_RETRY_BACKOFF = 10.0
_POLL_EVERY = 0.5


class CacheWriter:
    """Captures wait in a queue, so that each stays small however far the disk falls behind."""

    def __init__(self, caches: Caches, replica: Replica, runtime: ServerRuntime, snapshot_every: int) -> None:
        self._caches, self._replica, self._runtime, self._snapshot_every = caches, replica, runtime, snapshot_every
        self._database = archive_of(replica.cluster).database
        self._snapshot_at = self._tried_at = replica.cluster.position
        self._queue: deque[PendingCacheWrite] = deque()
        self._captured = 0
        """How many of the finished records in memory are in a capture."""
        self._storing: asyncio.Task[None] | None = None
        self._retry_at = self._poll_at = 0.0

    def require_sound(self) -> None:
        """Raise if this process has found the archive damaged, or another has. The state must then be rebuilt."""
        if (now := self._runtime.elapsed()) >= self._poll_at:
            self._poll_at = now + _POLL_EVERY
            self._database.poll_damage()
        if damage := self._database.damage:
            raise DamagedCacheError(*damage.args)

    def capture(self, *, final: bool = False) -> PendingCacheWrite | None:
        """What is due to be stored, if anything. The replica's chain must be up to its state."""
        cluster = self._replica.cluster
        snapshot = self._snapshot(final=final) if final or not self._queue else None
        if snapshot is None and len(cluster.finished_store.unarchived) - self._captured < ARCHIVE_EVERY:
            return None
        capture = PendingCacheWrite.of(self._replica, snapshot, skip=self._captured)
        self._captured += len(capture.records)
        return capture

    def store(self, capture: PendingCacheWrite | None) -> None:
        """Call it with each capture in turn, once the captured state is durable."""
        if capture:
            self._queue.append(capture)
        if self._queue and (not self._storing or self._storing.done()) and self._runtime.elapsed() >= self._retry_at:
            self._storing = asyncio.create_task(self._store_all())

    async def settle(self) -> None:
        if self._storing:
            await self._storing

    async def finish(self) -> None:
        """Store everything, so that the next start has nothing to replay."""
        await self.settle()
        self.store(self.capture(final=True))
        await self.settle()

    def _snapshot(self, *, final: bool) -> bytes | None:
        cluster, clock = self._replica.cluster, self._runtime.elapsed
        if final:
            return to_json(Snapshot.of(cluster)) if cluster.position > self._snapshot_at else None
        if cluster.position - max(self._snapshot_at, self._tried_at) < self._snapshot_every:
            return None
        # The process that indexes has usually written one.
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
            self._captured -= len(stored.records)
            release(self._replica, stored)
            if stored.snapshot is not None:
                self._snapshot_at = stored.stamp.position
