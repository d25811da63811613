"""A simulated application master. It asks for workers when the recorded one did, and finishes after they all have."""

from collections import Counter, deque
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

from clew.adapters.simulation.job_sizing import NO_COMMAND
from clew.adapters.simulation.jobs import RecordedJob, RecordedWorker
from clew.core.access.caller import CLEW, Caller, Role
from clew.core.applications.asks import Demand
from clew.core.applications.commands import KillApplication
from clew.core.commands.base import Command
from clew.core.commands.engine import Engine
from clew.core.containers.state import Container
from clew.core.errors import ClewError
from clew.core.masters.commands import AskUpdate, FinishApplication, LaunchContainer, PlaceAsks, RegisterMaster


class VirtualClock(Protocol):
    now: int

    def call_at(self, time: int, action: Callable[[], None]) -> None: ...


class SimulatedMaster:
    """The master of one attempt. If it is preempted, the next attempt's master starts from the beginning."""

    def __init__(self, job: RecordedJob, engine: Engine, clock: VirtualClock, exit_master: Callable[[], None]) -> None:
        self._job, self._engine, self._clock, self._exit_master = job, engine, clock, exit_master
        self._attempt = engine.cluster.applications[job.id].attempt
        self._caller = Caller(job.user, role=Role.MASTER, subject=self._attempt.id, application_id=job.id)
        self._keys: dict[Demand, str] = {}
        self._counts = Counter[str]()
        self._waiting: dict[str, deque[RecordedWorker]] = {}
        self._running: dict[str, RecordedWorker] = {}
        self._unfinished_workers = len(job.workers)
        self._send(RegisterMaster())
        for worker in job.workers:
            clock.call_at(clock.now + worker.offset, partial(self._ask, worker))
        self._finish_if_done()

    def launch(self, container: Container) -> None:
        self._running[container.id] = self._waiting[container.key].popleft()
        self._send(LaunchContainer(container.id, NO_COMMAND))

    def duration(self, container: Container) -> int:
        return self._running[container.id].duration

    def on_worker_finished(self, container: Container) -> None:
        """A worker that was stopped early, as by preemption, is requested again."""
        worker = self._running.pop(container.id, None)
        if worker and container.stop:
            self._ask(worker)
        elif worker:
            self._unfinished_workers -= 1
            self._finish_if_done()

    def _ask(self, worker: RecordedWorker) -> None:
        key = self._keys.setdefault(worker.demand, f"workers {len(self._keys) + 1}")
        self._waiting.setdefault(key, deque()).append(worker)
        self._counts[key] += 1
        self._send(PlaceAsks((AskUpdate(key, worker.demand, self._counts[key]),)))

    def _finish_if_done(self) -> None:
        if not self._unfinished_workers:
            self._clock.call_at(self._clock.now + self._job.durations[0], self._finish)

    def _finish(self) -> None:
        self._send(FinishApplication())
        self._exit_master()

    def _send(self, command: Command[Any]) -> None:
        if self._attempt.is_active:
            try:
                self._engine.execute(command, self._caller, self._clock.now)
            except ClewError as refusal:
                reason = f"its master was refused: {refusal}"
                self._engine.execute(KillApplication(self._job.id, reason), CLEW, self._clock.now)
