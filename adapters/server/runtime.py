"""What a server needs from outside, apart from its log. A simulation gives it others."""

import asyncio
import secrets
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from clew.adapters.api_contract import timestamps
from clew.adapters.client.transport import probe
from clew.core.values.clock import Clock

T = TypeVar("T")

# Both go on during sleep, which `time.monotonic` does on neither system.
if sys.platform == "linux":
    _UPTIME = time.CLOCK_BOOTTIME
else:
    _UPTIME = time.CLOCK_MONOTONIC


class ProbeReply(NamedTuple):
    leads: str | None = None
    """The id of the cluster that the server leads."""
    signed_time: str = ""


class ServerRuntime:
    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(32, thread_name_prefix="clew")
        self.clock = Clock(self.wall, self.uptime)
        self.boot_id = _boot_id()
        """Changes whenever the uptime starts again. None if the system does not say."""

    def now(self) -> int:
        """The cluster's time."""
        return self.clock.now()

    def wall(self) -> int:
        return timestamps.now()

    def uptime(self) -> int:
        """Milliseconds since the machine started, including its sleep."""
        return time.clock_gettime_ns(_UPTIME) // 1_000_000

    def elapsed(self) -> float:
        """Seconds from some fixed moment, on a clock that is never set."""
        return time.monotonic()

    def random(self, count: int) -> bytes:
        return secrets.token_bytes(count)

    async def run_blocking(self, work: Callable[[], T]) -> T:
        """Run work that may wait, away from the decision thread."""
        return await asyncio.get_running_loop().run_in_executor(self._threads, work)

    async def probe(self, url: str, introduction: str) -> ProbeReply:
        """The other server's `Server.answer_probe(introduction)` and `Server.signed_time()`."""
        reply = await self.run_blocking(lambda: probe(url, introduction))
        return ProbeReply(reply.get("leads"), str(reply.get("time")))

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


def _boot_id() -> str | None:
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return None
