"""A server's clocks, randomness, thread pool and probes of other servers. Tests and simulations replace them."""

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

# Both of these clocks count time spent suspended. `time.monotonic` does not, on Linux or on macOS.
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
        """Changes when the machine reboots. None if the system does not provide one."""

    def now(self) -> int:
        """The cluster's time, in epoch milliseconds."""
        return self.clock.now()

    def wall(self) -> int:
        """This machine's wall clock, in epoch milliseconds."""
        return timestamps.now()

    def uptime(self) -> int:
        """Milliseconds since the machine booted, including time spent suspended."""
        return time.clock_gettime_ns(_UPTIME) // 1_000_000

    def elapsed(self) -> float:
        """Monotonic seconds, for measuring intervals."""
        return time.monotonic()

    def random(self, count: int) -> bytes:
        return secrets.token_bytes(count)

    async def run_blocking(self, work: Callable[[], T]) -> T:
        """Run blocking work on the thread pool, so that it does not hold up the deciding thread."""
        return await asyncio.get_running_loop().run_in_executor(self._threads, work)

    async def probe(self, url: str, introduction: str) -> ProbeReply:
        """Call another server's `answer_probe` and `signed_time` over HTTP. The reply is empty if that fails."""
        reply = await self.run_blocking(lambda: probe(url, introduction))
        return ProbeReply(reply.get("leads"), str(reply.get("time")))

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


def _boot_id() -> str | None:
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return None
