"""Runs long work on the deciding thread in short slices, so that the event loop gets a turn between any two."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from clew.core.values.steps import Steps

R = TypeVar("R")

SLICE = 0.02
"""The seconds that all long work together may take in one turn of the event loop."""
LONG_TASKS_PER_USER = 2
"""This bounds the memory held by half-built replies, and each user's share of the slices."""


class KeyedSemaphore:
    """A semaphore for each key: at most `limit` tasks hold one key at a time, in order of arrival."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._semaphores: WeakValueDictionary[Hashable, asyncio.Semaphore] = WeakValueDictionary()

    @asynccontextmanager
    async def acquire(self, key: Hashable) -> AsyncIterator[None]:
        async with self._semaphores.setdefault(key, asyncio.Semaphore(self._limit)):
            yield


class TimeSlicer:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._spent = 0.0
        """The seconds used so far in this turn of the event loop."""
        self._next_turn: asyncio.Handle | None = None
        self._waiting: deque[tuple[Callable[[], Any], asyncio.Future[Any]]] = deque()
        self._long_tasks = KeyedSemaphore(LONG_TASKS_PER_USER)

    async def run(self, steps: Steps[R], user: str, after_wait: Callable[[], None] = lambda: None) -> R:
        """Run the steps to their result. Short work finishes without yielding to the event loop.

        `after_wait` is called each time the work resumes, and may raise to abort it.
        """

        def resume() -> tuple[R] | None:
            after_wait()
            return self._advance(steps)

        finished = self._advance(steps) if self._spent < SLICE else None
        finished = finished or await self._in_turn(resume)
        if not finished:
            async with self._long_tasks.acquire(user):
                while not finished:
                    finished = await self._in_turn(resume)
        return finished[0]

    def _advance(self, steps: Steps[R]) -> tuple[R] | None:
        """Run steps for the rest of this turn's slice. Returns the result in a tuple, or None if steps remain."""
        clock = self._clock
        started = clock()
        deadline = started + SLICE - self._spent
        try:
            next(steps)
            while clock() < deadline:
                next(steps)
        except StopIteration as finished:
            return (finished.value,)
        finally:
            self._spent += clock() - started
            self._schedule_turn()
        return None

    def _in_turn(self, work: Callable[[], R]) -> asyncio.Future[R]:
        outcome: asyncio.Future[R] = asyncio.get_running_loop().create_future()
        self._waiting.append((work, outcome))
        self._schedule_turn()
        return outcome

    def _schedule_turn(self) -> None:
        self._next_turn = self._next_turn or asyncio.get_running_loop().call_soon(self._take_turn)

    def _take_turn(self) -> None:
        self._spent, self._next_turn = 0.0, None
        while self._waiting and self._spent < SLICE:
            work, outcome = self._waiting.popleft()
            if not outcome.cancelled():
                try:
                    outcome.set_result(work())
                except Exception as error:
                    outcome.set_exception(error)
