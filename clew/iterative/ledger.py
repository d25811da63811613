"""What a later master needs in order to go on. It is saved, and progress is told, off the iterations' path."""

import secrets
import threading
import time

from msgspec import Struct, msgpack
from msgspec.structs import replace

from clew import Master
from clew.iterative.sides import Order

_PROGRESS_EVERY = 0.2
_SHORTEST_INTERVAL, _LONGEST_INTERVAL = 1.0, 60.0
_PART_AT_RISK = 1 / 20
_REST_PER_SECOND_OF_SAVING = 4


class Checkpoint(Struct, frozen=True):
    secret: bytes
    """The workers that were kept share it with the next master."""
    roster: dict[str, int]
    """The worker in each container."""
    iterations: int
    """How many are done."""
    order: bytes
    """For the next iteration."""


class Ledger:
    def __init__(self, master: Master, total_iterations: int, interval: float | None) -> None:
        self._master, self._total, self._interval = master, total_iterations, interval
        if data := master.load_checkpoint():
            self._saved = msgpack.decode(data, type=Checkpoint)
        else:
            self._saved = Checkpoint(secrets.token_bytes(32), {}, 0, Order(1, None).packed())
        self.secret, self.roster = self._saved.secret, self._saved.roster
        self.newest = self._saved.iterations, self._saved.order
        """The master's loop sets this after each iteration, and that is all that a checkpoint costs it."""
        self._saving = threading.Lock()
        self._hurried = threading.Event()

    def save_roster(self, roster: dict[str, int]) -> None:
        self.roster = dict(roster)
        self._save()

    def hurry(self) -> None:
        """The master is about to be stopped."""
        self._hurried.set()

    def tell_progress(self, iterations: int) -> None:
        self._master.progress(iterations / self._total, f"iteration {iterations:,} of {self._total:,}")

    def keep_for_ever(self) -> None:
        told, started = 0, time.monotonic()
        due = started
        while True:
            hurried = self._hurried.wait(_PROGRESS_EVERY)
            self._hurried.clear()
            if (iterations := self.newest[0]) != told:
                self.tell_progress(told := iterations)
            if iterations > self._saved.iterations and (hurried or time.monotonic() >= due):
                before = time.monotonic()
                self._save()
                now = time.monotonic()
                usual = min(max((now - started) * _PART_AT_RISK, _SHORTEST_INTERVAL), _LONGEST_INTERVAL)
                due = now + max(self._interval or usual, min((now - before) * _REST_PER_SECOND_OF_SAVING, usual * 10))

    def _save(self) -> None:
        with self._saving:
            iterations, order = self.newest
            new = replace(self._saved, roster=self.roster, iterations=iterations, order=order)
            self._master.save_checkpoint(msgpack.encode(new), f"after iteration {iterations:,}")
            self._saved = new
