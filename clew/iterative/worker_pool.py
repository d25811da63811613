"""The master's pool of worker containers: it keeps one running for each worker, and replaces those that end."""

import os
import sys
import threading
from contextlib import suppress

from clew import ClewError, Client, ConflictError, ContainerReport, ExitStatus, Master, Registration, Resource
from clew.iterative.barrier import Barrier
from clew.iterative.checkpoints import Checkpointer
from clew.iterative.job import JobFailedError
from clew.iterative.job_spec import JobSpec
from clew.iterative.worker import ADDRESS_VARIABLE, FAILURE_FILE, ID_VARIABLE, SECRET_VARIABLE

_KEY = "workers"
_NOT_COUNTED_AS_FAILURE = {
    ExitStatus.ABORTED,
    ExitStatus.DISKS_FAILED,
    ExitStatus.PREEMPTED,
    ExitStatus.KILLED_BY_RESOURCEMANAGER,
}


class WorkerPool:
    """One thread runs `run_forever`. The threads of the workers' connections call the other methods."""

    def __init__(
        self,
        master: Master,
        registration: Registration,
        spec: JobSpec,
        checkpointer: Checkpointer,
        barrier: Barrier,
        address: str,
    ) -> None:
        self._master, self._spec, self._checkpointer, self._barrier = master, spec, checkpointer, barrier
        self._files, self._image = registration.files, registration.image
        self._env = {name: os.environ[name] for name in spec.env_names if name in os.environ}
        self._env |= {ADDRESS_VARIABLE: address, SECRET_VARIABLE: checkpointer.secret.hex()}
        kept = {each.container_id for each in registration.containers}
        self._assignments = {
            container: worker for container, worker in checkpointer.assignments.items() if container in kept
        }
        self._inherited = set(self._assignments)
        """The containers of an earlier master that have not yet replied to this one."""
        self._failures: dict[int, int] = {}
        """How often each worker has failed since it last gave a result."""
        self._stop_reasons: dict[str, tuple[str, bool]] = {}
        self._all_exited = threading.Event()

    def worker_in(self, container_id: str) -> int | None:
        """The worker that a container runs. None if the master has abandoned it, as when it runs on a lost node."""
        return None if container_id in self._stop_reasons else self._assignments.get(container_id)

    def record_reply(self, container_id: str) -> bool:
        """Reset the worker's count of failures. Returns False if the container has been abandoned."""
        self._inherited.discard(container_id)
        if worker := self.worker_in(container_id):
            self._failures.pop(worker, None)
        return worker is not None

    def stop_worker(self, container_id: str, why: str, *, failed: bool) -> None:
        """Stop a worker's container. It is replaced once it has ended."""
        self._stop_reasons[container_id] = why, failed
        try:
            self._master.release(container_id)
        except ClewError as error:
            self._barrier.abort(error)

    def wait_for_exits(self, seconds: float) -> None:
        self._all_exited.wait(seconds)

    def run_forever(self) -> None:
        while True:
            if (missing := len(self._unplaced_workers()) - self._master.pending(_KEY)) > 0:
                self._ask(missing)
            update = self._master.poll()
            if update.master_preempt_at:
                self._checkpointer.save_soon()
            for container in update.completed:
                self._on_container_exit(container)
            if update.granted:
                self._launch(update.granted)
            if not self._assignments and not self._unplaced_workers():
                self._all_exited.set()

    def _unplaced_workers(self) -> list[int]:
        placed, workers = set(self._assignments.values()), range(1, len(self._spec.shares) + 1)
        return [worker for worker in workers if worker not in placed and not self._barrier.is_done(worker)]

    def _ask(self, count: int) -> None:
        # Ask for a gang. Otherwise two jobs could each hold half of their workers and deadlock.
        self._master.ask(Resource.of(self._spec.resource), count, key=_KEY, gang=True)

    def _launch(self, granted: list[ContainerReport]) -> None:
        new = {each.container_id: worker for each, worker in zip(granted, self._unplaced_workers(), strict=False)}
        self._assignments = self._assignments | new
        # Save before launching, so that a later master knows which worker every running container is.
        self._checkpointer.save_assignments(self._assignments)
        for container_id, worker in new.items():
            env, command = self._env | {ID_VARIABLE: str(worker)}, self._spec.command("worker")
            # If the grant has ended meanwhile, the next poll reports it as completed.
            with suppress(ConflictError):
                self._master.launch(
                    container_id, command, env=env, files=self._files, chdir=self._spec.chdir, image=self._image
                )

    def _on_container_exit(self, container: ContainerReport) -> None:
        worker = self._assignments.pop(container.container_id, None)
        if worker is None or self._barrier.is_done(worker):
            return
        description = f"It ended with status {container.exit_status}. {container.diagnostics}".rstrip()
        # An inherited worker imports Clew's client to find this master, which fails if Clew was upgraded while it ran.
        # Any other fault will recur in its replacement, and be counted then.
        counts = has_failed(container) and container.container_id not in self._inherited
        why, failed = self._stop_reasons.pop(container.container_id, (description, counts))
        failures = self._failures[worker] = self._failures.get(worker, 0) + failed
        where = f"{container.container_id} on {container.assigned_node}"
        if failures >= self._spec.attempts:
            why = _read_traceback(container) or why
            raise JobFailedError(f"Worker {worker} failed in attempt {failures} of {failures} ({where}). {why}")
        print(f"Worker {worker} is being replaced ({where}). {why}", file=sys.stderr)


def has_failed(container: ContainerReport) -> bool:
    """Whether a container's exit counts as a failure. Even status 0 does, since it was still needed."""
    return container.exit_status is not None and container.exit_status not in _NOT_COUNTED_AS_FAILURE


def _read_traceback(container: ContainerReport) -> str | None:
    """The traceback that a worker wrote before it exited, if any."""
    with suppress(ClewError), Client() as client:
        return b"".join(client.read_file(container.container_id, FAILURE_FILE)).decode()
    return None
