"""Save checkpoints, from which a later master resumes, and report progress. Both happen on a background thread."""

import secrets
import threading
import time

from msgspec import Struct, field, msgpack
from msgspec.structs import replace

from clew import Master
from clew.iterative.runners import Broadcast

_PROGRESS_SECONDS = 0.2
_MIN_INTERVAL, _MAX_INTERVAL = 1.0, 60.0
_INTERVAL_SHARE_OF_RUN_TIME = 1 / 20
_INTERVAL_PER_SECOND_OF_SAVING = 4


class Checkpoint(Struct, frozen=True):
    secret: bytes
    """The job's secret, which the next master needs in order to talk to the workers that are still running."""
    assignments: dict[str, int] = field(name="roster")
    """The worker in each container."""
    iterations: int
    """How many iterations are done."""
    broadcast: bytes = field(name="order")
    """The packed `Broadcast` that starts the next iteration."""


class Checkpointer:
    def __init__(self, master: Master, total_iterations: int, interval: float | None) -> None:
        self._master, self._total, self._interval = master, total_iterations, interval
        if data := master.load_checkpoint():
            self._saved = msgpack.decode(data, type=Checkpoint)
        else:
            self._saved = Checkpoint(secrets.token_bytes(32), {}, 0, Broadcast(1, None).packed())
        self.secret, self.assignments = self._saved.secret, self._saved.assignments
        self.latest = self._saved.iterations, self._saved.broadcast
        """The master's loop sets this after each iteration, and does no other work for checkpoints."""
        self._saving = threading.Lock()
        self._save_requested = threading.Event()

    def save_assignments(self, assignments: dict[str, int]) -> None:
        self.assignments = dict(assignments)
        self._save()

    def save_soon(self) -> None:
        """Save without waiting for the interval, because the master is about to be preempted."""
        self._save_requested.set()

    def report_progress(self, iterations: int) -> None:
        self._master.progress(iterations / self._total, f"iteration {iterations:,} of {self._total:,}")

    def run_forever(self) -> None:
        reported, started = 0, time.monotonic()
        due = started
        while True:
            requested = self._save_requested.wait(_PROGRESS_SECONDS)
            self._save_requested.clear()
            if (iterations := self.latest[0]) != reported:
                self.report_progress(reported := iterations)
            if iterations > self._saved.iterations and (requested or time.monotonic() >= due):
                before = time.monotonic()
                self._save()
                now = time.monotonic()
                usual = min(max((now - started) * _INTERVAL_SHARE_OF_RUN_TIME, _MIN_INTERVAL), _MAX_INTERVAL)
                due = now + max(
                    self._interval or usual, min((now - before) * _INTERVAL_PER_SECOND_OF_SAVING, usual * 10)
                )

    def _save(self) -> None:
        with self._saving:
            iterations, broadcast = self.latest
            new = replace(self._saved, assignments=self.assignments, iterations=iterations, broadcast=broadcast)
            self._master.save_checkpoint(msgpack.encode(new), f"after iteration {iterations:,}")
            self._saved = new
