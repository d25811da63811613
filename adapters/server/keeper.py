"""Keeps the caches up with a state, away from the decision thread."""

import asyncio
import logging
import sqlite3

from clew.adapters.history.caches import Caches, Capture, release
from clew.adapters.history.replica import Replica
from clew.adapters.server.surroundings import Surroundings

log = logging.getLogger(__name__)

ARCHIVE_EVERY = 1_000
"""Finished records."""
_PAUSE_AFTER_FAILURE = 10.0


class Keeper:
    def __init__(self, caches: Caches, replica: Replica, around: Surroundings, snapshot_every: int) -> None:
        self._caches, self._replica, self._around, self._snapshot_every = caches, replica, around, snapshot_every
        self._snapshot_at = replica.cluster.position
        self._storing: asyncio.Task[None] | None = None
        self._retry_at = 0.0

    def capture(self, *, final: bool = False) -> Capture | None:
        """What is due to be stored, if anything. The replica's chain must be up to its state."""
        cluster = self._replica.cluster
        if (self._storing and not self._storing.done()) or self._around.elapsed() < self._retry_at:
            return None
        if cluster.position - self._snapshot_at >= self._snapshot_every and not final:
            # Encoding a large state would hold up decisions, and the process that indexes has usually done it.
            self._snapshot_at = max(self._snapshot_at, self._caches.newest_snapshot())
        snapshot = cluster.position - self._snapshot_at >= (1 if final else self._snapshot_every)
        if snapshot or len(cluster.past.unarchived) >= ARCHIVE_EVERY:
            return Capture.of(self._replica, snapshot=snapshot)
        return None

    def store(self, capture: Capture | None) -> None:
        """Call it once the captured state is durable."""
        if capture:
            self._storing = asyncio.create_task(self._store(capture))

    async def settle(self) -> None:
        if self._storing:
            await self._storing

    async def finish(self) -> None:
        """Store everything, so that the next start has nothing to replay."""
        await self.settle()
        self.store(self.capture(final=True))
        await self.settle()

    async def _store(self, capture: Capture) -> None:
        try:
            await self._around.blocking(lambda: self._caches.store(capture))
        except (OSError, sqlite3.Error) as error:
            log.warning("The caches cannot be written (%s). Finished work stays in memory meanwhile.", error)
            self._retry_at = self._around.elapsed() + _PAUSE_AFTER_FAILURE
            return
        release(self._replica, capture)
        if capture.snapshot is not None:
            self._snapshot_at = capture.stamp.position
