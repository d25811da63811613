"""How servers keep an eye on each other. It only decides when to act: the log's fence gives the safety."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

from clew.adapters.avro.event_codec import decode
from clew.adapters.log.interface import Log, Reader
from clew.adapters.log.positions import position_of
from clew.adapters.server.leader import Leader
from clew.adapters.server.runtime import ServerRuntime
from clew.core.errors import FencedError, LogError

TAKEOVER_AFTER = 2.0
"""Seconds for which the logged leader must neither answer nor write."""
PROBE_EVERY = 0.25
_READ_THROUGH = 5_000
"""A reader that is further behind than this many events is cheaper to replace."""


class LeaderProbe:
    """For how long a standby has listened to its leader and heard nothing."""

    def __init__(self, answers: Callable[[], Awaitable[bool]], runtime: ServerRuntime) -> None:
        self._answers, self._runtime = answers, runtime
        self._seconds, self._counted = 0.0, runtime.elapsed()

    def end(self) -> None:
        self._seconds, self._counted = 0.0, self._runtime.elapsed()

    def seconds(self) -> float:
        """Ask after each look at the log. A long gap was this server's own pause, and is not held against another."""
        now = self._runtime.elapsed()
        self._seconds += min(now - self._counted, 2 * PROBE_EVERY)
        self._counted = now
        return self._seconds

    @asynccontextmanager
    async def probing(self) -> AsyncIterator[None]:
        """Probes run beside the reading of the log, which a leader that cannot be reached must not slow."""
        task = asyncio.create_task(self._probe())
        try:
            yield
        finally:
            task.cancel()

    async def _probe(self) -> None:
        while True:
            if await self._answers():
                self.end()
            await asyncio.sleep(PROBE_EVERY)


async def watch_for_fencing(leader: Leader, source: Log, runtime: ServerRuntime) -> None:
    """Until the term ends. A busy leader learns that it was fenced from its next append, but an idle one must look."""
    reader: Reader | None = None
    seen = read_to = 0
    try:
        while not await leader.ends_within(2 * PROBE_EVERY):
            idle, seen = seen == leader.cluster.position, leader.cluster.position
            if not idle:
                continue
            # If the log is in trouble, the next append will say so.
            with suppress(LogError):
                if reader and leader.committed - read_to > _READ_THROUGH:
                    stale, reader = reader, None
                    await runtime.run_blocking(stale.close)
                if reader is None:
                    read_to = leader.committed
                    reader = await runtime.run_blocking(partial(source.reader, read_to))
                for value in (await runtime.run_blocking(reader.read))[-1:]:
                    read_to = position_of(value) or 0
                    if decode(value, read_to).epoch > leader.cluster.epoch:
                        leader.fail(FencedError("Another server has taken over the log."))
    finally:
        if reader:
            await runtime.run_blocking(reader.close)
