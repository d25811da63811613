"""What a server needs from outside, apart from its log. A simulation gives it others."""

import asyncio
import secrets
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from clew.adapters.api import moments
from clew.adapters.client.transport import leads

T = TypeVar("T")


class Surroundings:
    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(32, thread_name_prefix="clew")

    def now(self) -> int:
        return moments.now()

    def elapsed(self) -> float:
        """Seconds from some fixed moment, on a clock that is never set."""
        return time.monotonic()

    def random(self, count: int) -> bytes:
        return secrets.token_bytes(count)

    async def blocking(self, work: Callable[[], T]) -> T:
        """Run work that may wait, away from the decision thread."""
        return await asyncio.get_running_loop().run_in_executor(self._threads, work)

    async def leads(self, url: str, cluster_id: str, introduction: str) -> bool:
        """Whether the server there says that it leads this cluster: its `Member.answer_probe(introduction)`."""
        return await self.blocking(lambda: leads(url, cluster_id, introduction))

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
