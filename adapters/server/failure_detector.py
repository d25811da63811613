"""Failure detection: a standby notices a silent leader, and an idle leader notices that it has been replaced.

This decides only when to act. Fencing the log gives the safety, so a wrong guess costs no more than a failover.
"""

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
"""A standby takes over once the leader has neither answered a probe nor written to the log for this many seconds."""
PROBE_EVERY = 0.25
_MAX_READER_LAG = 5_000
"""Events. Opening a new reader is cheaper than catching up one that is further behind."""


class LeaderProbe:
    """Probes the leader from a standby, and measures for how long it has been silent."""

    def __init__(self, leader_answers: Callable[[], Awaitable[bool]], runtime: ServerRuntime) -> None:
        self._leader_answers, self._runtime = leader_answers, runtime
        self._silent_seconds, self._counted_until = 0.0, runtime.elapsed()

    def reset(self) -> None:
        self._silent_seconds, self._counted_until = 0.0, self._runtime.elapsed()

    def silent_seconds(self) -> float:
        """Call this after each read of the log. A long gap between calls is the standby's own pause, and is capped."""
        now = self._runtime.elapsed()
        self._silent_seconds += min(now - self._counted_until, 2 * PROBE_EVERY)
        self._counted_until = now
        return self._silent_seconds

    @asynccontextmanager
    async def probing(self) -> AsyncIterator[None]:
        """Probe in a task of its own, so that an unreachable leader does not slow the reading of the log."""
        task = asyncio.create_task(self._probe())
        try:
            yield
        finally:
            task.cancel()

    async def _probe(self) -> None:
        while True:
            if await self._leader_answers():
                self.reset()
            await asyncio.sleep(PROBE_EVERY)


async def watch_for_fencing(leader: Leader, source: Log, runtime: ServerRuntime) -> None:
    """End the term when the log shows a newer epoch.

    A busy leader learns that it has been fenced when its next append fails. An idle one has to read the log.
    """
    reader: Reader | None = None
    last_position = read_to = 0
    try:
        while not await leader.ends_within(2 * PROBE_EVERY):
            idle, last_position = last_position == leader.cluster.position, leader.cluster.position
            if not idle:
                continue
            # If the log is failing, the next append will report it.
            with suppress(LogError):
                if reader and leader.committed - read_to > _MAX_READER_LAG:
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
