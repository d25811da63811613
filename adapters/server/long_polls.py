"""Long polls wait here for a subject, such as an application or a node, to change."""

import asyncio
from collections.abc import Iterable

EVERYTHING = "*"
"""The subject to wait for in order to be woken by every event."""


class Watchers:
    def __init__(self) -> None:
        self._waiting: dict[str, dict[asyncio.Future[None], None]] = {}

    async def wait(self, subject: str, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        woken: asyncio.Future[None] = loop.create_future()
        waiting = self._waiting.setdefault(subject, {})
        waiting[woken] = None
        timer = loop.call_later(seconds, _wake, woken)
        try:
            await woken
        finally:
            timer.cancel()
            del waiting[woken]
            if not waiting:
                del self._waiting[subject]

    def wake(self, subjects: Iterable[str]) -> None:
        for subject in subjects:
            for woken in self._waiting.get(subject, ()):
                _wake(woken)

    def wake_all(self) -> None:
        self.wake(self._waiting)


def _wake(woken: asyncio.Future[None]) -> None:
    if not woken.done():
        woken.set_result(None)
