"""Where the master's loop and the workers' connections meet."""

import threading
import time
from collections.abc import Iterator

from clew.iterative.job import Stragglers

LOADING_WAIT = 60.0
"""In a master's first iteration the workers may be starting and loading, so none is left behind sooner than this."""


class Barrier:
    """Holds the newest order, and the replies to it. A round is one order, counted from 1 in this process."""

    def __init__(self, workers: int, rules: Stragglers) -> None:
        self._workers, self._rules = workers, rules
        # The small addition keeps 0.29 of 100 from being 28.
        self._quorum = max(int(workers * rules.quorum + 1e-9), 1)
        lock = threading.Lock()
        self._ordered, self._replied = threading.Condition(lock), threading.Condition(lock)
        self._round, self._order, self._ending = 0, b"", False
        self._replies: dict[int, bytes] = {}
        self._heard: set[int] = set()
        self._error: BaseException | None = None

    def gather(self, order: bytes, *, ending: bool = False) -> Iterator[tuple[int, bytes]]:
        """Send an order, and give each reply as soon as those of all earlier workers have been given or given up."""
        with self._ordered:
            self._round, self._order, self._ending = self._round + 1, order, ending
            self._replies, self._heard = {}, set()
            self._ordered.notify_all()
        wait = max(self._rules.wait, LOADING_WAIT if self._round == 1 else 0)
        deadline = time.monotonic() + wait
        for worker in range(1, self._workers + 1):
            if (reply := self._take(worker, deadline)) is not None:
                yield worker, reply

    def next_order(self, after: int) -> tuple[int, bytes]:
        """The newest round and its order, once there is one after the given round. A late worker thus skips ahead."""
        with self._ordered:
            self._ordered.wait_for(lambda: self._round > after)
            return self._round, self._order

    def reply(self, worker: int, answered: int, reply: bytes) -> None:
        """Only a worker's first reply to the present round counts."""
        with self._replied:
            if answered == self._round and worker not in self._heard:
                self._heard.add(worker)
                self._replies[worker] = reply
                self._replied.notify()

    def is_done(self, worker: int) -> bool:
        """Whether the worker has obeyed the order to end."""
        with self._replied:
            return self._ending and worker in self._heard

    def abort(self, error: BaseException) -> None:
        """Have `gather` raise this."""
        with self._replied:
            self._error = self._error or error
            self._replied.notify()

    def _take(self, worker: int, deadline: float) -> bytes | None:
        with self._replied:
            while self._error is None:
                if worker in self._replies:
                    return self._replies.pop(worker)
                left = deadline - time.monotonic() if len(self._heard) >= self._quorum else None
                if left is not None and left <= 0:
                    return None
                self._replied.wait(left)
            raise self._error
