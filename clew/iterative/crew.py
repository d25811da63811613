"""Keeps a container running for each worker."""

import os
import sys
import threading
from contextlib import suppress

from clew import ClewError, Client, ConflictError, ContainerReport, ExitStatus, Master, Registration, Resource
from clew.iterative.barrier import Barrier
from clew.iterative.job import JobFailedError
from clew.iterative.ledger import Ledger
from clew.iterative.plan import Plan
from clew.iterative.worker import ADDRESS_VARIABLE, FAILURE_FILE, ID_VARIABLE, SECRET_VARIABLE

_KEY = "workers"
_NOT_ITS_FAULT = {
    ExitStatus.ABORTED,
    ExitStatus.DISKS_FAILED,
    ExitStatus.PREEMPTED,
    ExitStatus.KILLED_BY_RESOURCEMANAGER,
}


class Crew:
    """One thread runs `tend_for_ever`, and the connections' threads call the rest."""

    def __init__(
        self, master: Master, registration: Registration, plan: Plan, ledger: Ledger, barrier: Barrier, address: str
    ) -> None:
        self._master, self._plan, self._ledger, self._barrier = master, plan, ledger, barrier
        self._files = registration.files
        self._env = {name: os.environ[name] for name in plan.env_names if name in os.environ}
        self._env |= {ADDRESS_VARIABLE: address, SECRET_VARIABLE: ledger.secret.hex()}
        kept = {each.container_id for each in registration.containers}
        self._roster = {container: worker for container, worker in ledger.roster.items() if container in kept}
        self._failures: dict[int, int] = {}
        """Of each worker, since it last gave a result."""
        self._dismissals: dict[str, tuple[str, bool]] = {}
        self._gone = threading.Event()

    def worker_in(self, container_id: str) -> int | None:
        """None for a container that was written off, such as one that runs on while its node is lost."""
        return None if container_id in self._dismissals else self._roster.get(container_id)

    def heard_from(self, container_id: str) -> bool:
        if worker := self.worker_in(container_id):
            self._failures.pop(worker, None)
        return worker is not None

    def dismiss(self, container_id: str, why: str, *, failed: bool) -> None:
        """Stop a worker's container. It is replaced once it has ended."""
        self._dismissals[container_id] = why, failed
        try:
            self._master.release(container_id)
        except ClewError as error:
            self._barrier.abort(error)

    def wait_until_gone(self, seconds: float) -> None:
        self._gone.wait(seconds)

    def tend_for_ever(self) -> None:
        while True:
            if (lacking := len(self._vacancies()) - self._master.pending(_KEY)) > 0:
                self._ask(lacking)
            update = self._master.poll()
            if update.master_preempt_at:
                self._ledger.hurry()
            for container in update.completed:
                self._bury(container)
            if update.granted:
                self._launch(update.granted)
            if not self._roster and not self._vacancies():
                self._gone.set()

    def _vacancies(self) -> list[int]:
        placed, workers = set(self._roster.values()), range(1, len(self._plan.shares) + 1)
        return [worker for worker in workers if worker not in placed and not self._barrier.is_done(worker)]

    def _ask(self, count: int) -> None:
        # As a gang, or two jobs could each hold half of their workers for ever.
        self._master.ask(Resource.of(self._plan.resource), count, key=_KEY, gang=True)

    def _launch(self, granted: list[ContainerReport]) -> None:
        new = {each.container_id: worker for each, worker in zip(granted, self._vacancies(), strict=False)}
        self._roster = self._roster | new
        # Saved first, so that a later master knows whose every running container is.
        self._ledger.save_roster(self._roster)
        for container_id, worker in new.items():
            env, command = self._env | {ID_VARIABLE: str(worker)}, self._plan.command("worker")
            # A grant that has ended meanwhile will be among the completed.
            with suppress(ConflictError):
                self._master.launch(container_id, command, env=env, files=self._files, chdir=self._plan.chdir)

    def _bury(self, container: ContainerReport) -> None:
        worker = self._roster.pop(container.container_id, None)
        if worker is None or self._barrier.is_done(worker):
            return
        ending = f"It ended with status {container.exit_status}. {container.diagnostics}".rstrip()
        why, failed = self._dismissals.pop(container.container_id, (ending, has_failed(container)))
        failures = self._failures[worker] = self._failures.get(worker, 0) + failed
        where = f"{container.container_id} on {container.assigned_node}"
        if failures >= self._plan.attempts:
            why = _last_words(container) or why
            raise JobFailedError(f"Worker {worker} failed in attempt {failures} of {failures} ({where}). {why}")
        print(f"Worker {worker} is being replaced ({where}). {why}", file=sys.stderr)


def has_failed(container: ContainerReport) -> bool:
    """Whether it ended in a way that uses up an attempt. A worker or a master that is still needed never exits 0."""
    return container.exit_status is not None and container.exit_status not in _NOT_ITS_FAULT


def _last_words(container: ContainerReport) -> str | None:
    """The traceback that a worker left, if it lived to do so."""
    with suppress(ClewError), Client() as client:
        return b"".join(client.read_file(container.container_id, FAILURE_FILE)).decode()
    return None
