"""The barrier between iterations: the master's loop sends a broadcast, and waits here for the workers' replies."""

import threading
import time
from collections.abc import Iterator

from clew.iterative.job import Stragglers

LOADING_WAIT = 60.0
"""The least time, in seconds, before a straggler is skipped in a master's first iteration, when workers load data."""


class Barrier:
    """Holds the latest broadcast and the replies to it. Rounds count broadcasts in this process, from 1."""

    def __init__(self, workers: int, stragglers: Stragglers) -> None:
        self._workers, self._stragglers = workers, stragglers
        # The small addition keeps 0.29 of 100 from being 28.
        self._quorum = max(int(workers * stragglers.quorum + 1e-9), 1)
        lock = threading.Lock()
        self._broadcast_sent, self._replied = threading.Condition(lock), threading.Condition(lock)
        self._round, self._broadcast, self._ending = 0, b"", False
        self._replies: dict[int, bytes] = {}
        self._replied_workers: set[int] = set()
        self._error: BaseException | None = None

    def gather(self, broadcast: bytes, *, ending: bool = False) -> Iterator[tuple[int, bytes]]:
        """Send a broadcast, and yield the replies in worker order as they arrive. Stragglers may be skipped."""
        with self._broadcast_sent:
            self._round, self._broadcast, self._ending = self._round + 1, broadcast, ending
            self._replies, self._replied_workers = {}, set()
            self._broadcast_sent.notify_all()
        wait = max(self._stragglers.wait, LOADING_WAIT if self._round == 1 else 0)
        deadline = time.monotonic() + wait
        for worker in range(1, self._workers + 1):
            if (reply := self._take(worker, deadline)) is not None:
                yield worker, reply

    def next_broadcast(self, after: int) -> tuple[int, bytes]:
        """Wait for a round later than `after`, and return the latest with its broadcast. A late worker skips ahead."""
        with self._broadcast_sent:
            self._broadcast_sent.wait_for(lambda: self._round > after)
            return self._round, self._broadcast

    def reply(self, worker: int, round_number: int, reply: bytes) -> None:
        """Record a reply. Only a worker's first reply to the current round counts."""
        with self._replied:
            if round_number == self._round and worker not in self._replied_workers:
                self._replied_workers.add(worker)
                self._replies[worker] = reply
                self._replied.notify()

    def is_done(self, worker: int) -> bool:
        """Whether the worker has acknowledged the final broadcast."""
        with self._replied:
            return self._ending and worker in self._replied_workers

    def abort(self, error: BaseException) -> None:
        """Make `gather` raise this error."""
        with self._replied:
            self._error = self._error or error
            self._replied.notify()

    def _take(self, worker: int, deadline: float) -> bytes | None:
        with self._replied:
            while self._error is None:
                if worker in self._replies:
                    return self._replies.pop(worker)
                left = deadline - time.monotonic() if len(self._replied_workers) >= self._quorum else None
                if left is not None and left <= 0:
                    return None
                self._replied.wait(left)
            raise self._error
