"""The output of MapReduce's map tasks, which the node keeps until their application ends. `yarn/shuffle.py` serves it.

A map writes its output in its container's scratch folder, and it stays there. The job's secret is written beside the
container's launch record, so a restarted agent serves on.
"""

import os
import random
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from clew.adapters.agent.reconciler import ContainerKey
from clew.adapters.agent.supervision.yarn_launch import SCRATCH_FOLDER, SHUFFLE_VARIABLE
from clew.adapters.agent.work_dir import WorkDir
from clew.adapters.agent.work_files import WorkFiles
from clew.core import ids
from clew.core.errors import ClewError
from clew.core.nodes.protocol import LaunchOrder

_OUTPUT_FOLDER = (SCRATCH_FOLDER, "output")
_MAX_AWAITED = 200
_MAX_ATTEMPTS_PER_CONTAINER = 100


class _Job(Struct):
    secret: bytes
    containers: set[ContainerKey] = set()
    attempts: dict[str, ContainerKey] = {}
    """The container of each task attempt whose output has been found."""


class MapOutputs:
    """Thread-safe. Only `open` may be slow."""

    def __init__(self, work_dir: WorkDir) -> None:
        self._work_dir = work_dir
        self._jobs: dict[str, _Job] = {}
        self._lock = threading.Lock()
        for key in work_dir.containers():
            with suppress(OSError):
                self._add(key, Path(work_dir.paths(key).shuffle_secret).read_bytes())

    def container_launched(self, key: ContainerKey, launch: LaunchOrder) -> None:
        with suppress(KeyError, ValueError):
            secret = bytes.fromhex(launch.env[SHUFFLE_VARIABLE])
            with open(os.open(self._work_dir.paths(key).shuffle_secret, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.write(secret)
            self._add(key, secret)

    def holds(self, key: ContainerKey) -> bool:
        job = self._jobs.get(_application_of(key))
        return job is not None and key in job.containers

    def some_applications(self) -> tuple[str, ...]:
        """Those to ask the leader about: all that have output here, or a sample if they are very many."""
        with self._lock:
            return tuple(random.sample(list(self._jobs), min(len(self._jobs), _MAX_AWAITED)))

    def release(self, application_ids: Iterable[str]) -> list[ContainerKey]:
        """Stop serving applications that have ended. Returns their containers."""
        with self._lock:
            return [key for each in application_ids if (job := self._jobs.pop(each, None)) for key in job.containers]

    def secret(self, application_id: str) -> bytes | None:
        job = self._jobs.get(application_id)
        return job.secret if job else None

    def open(self, application_id: str, attempt: str, name: str) -> int:
        """A descriptor for a file of a task attempt's output. Only the application's own containers are searched."""
        job = self._jobs.get(application_id) or _Job(b"")
        if attempt not in job.attempts:
            self._find_attempts(job)
        if attempt not in job.attempts:
            raise FileNotFoundError(f"This node has no output of {attempt}")
        return self._files(job.attempts[attempt]).open("/".join((*_OUTPUT_FOLDER, attempt, name)))

    def _find_attempts(self, job: _Job) -> None:
        with self._lock:
            unknown = job.containers.difference(job.attempts.values())
        for key in unknown:
            with suppress(OSError, ClewError):
                found = self._files(key).names(_OUTPUT_FOLDER)[:_MAX_ATTEMPTS_PER_CONTAINER]
                with self._lock:
                    job.attempts.update(dict.fromkeys(found, key))

    def _add(self, key: ContainerKey, secret: bytes) -> None:
        # A file that a crash left empty must not let anyone sign.
        if secret:
            with self._lock:
                job = self._jobs.setdefault(_application_of(key), _Job(secret))
                job.secret = secret
                job.containers.add(key)

    def _files(self, key: ContainerKey) -> WorkFiles:
        return WorkFiles(self._work_dir.paths(key).work)


def _application_of(key: ContainerKey) -> str:
    return ids.application_of(key.container_id) or ""
