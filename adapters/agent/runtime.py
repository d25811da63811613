"""Containers as real processes. Except for `sweep`, everything here belongs to the agent's loop."""

import errno
import logging
import os
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress

from msgspec import Struct

from clew.adapters.agent.blob_cache import BlobCache
from clew.adapters.agent.container import Container
from clew.adapters.agent.launching import Outfitter, directive
from clew.adapters.agent.loop import Loop
from clew.adapters.agent.reconciler import ContainerKey
from clew.adapters.agent.spawner import Spawner, open_bell
from clew.adapters.agent.supervision.messages import COULD_NOT_START, DISK_ERRORS, Abort, Ending, ending, write_progress
from clew.adapters.agent.uplink import backoff
from clew.adapters.agent.work_dir import WorkDir
from clew.core.containers.exits import ExitStatus
from clew.core.errors import ClewError, NodeNotFoundError, UnavailableError
from clew.core.nodes.protocol import ContainerOrder, ContainerStatus, LaunchOrder

log = logging.getLogger(__name__)


class _Fetch(Struct):
    """A launch that waits for its files. Nothing is on disk yet, so the next agent can begin it again."""

    order: ContainerOrder
    launch: LaunchOrder
    cancelled: threading.Event


class ProcessRuntime:
    def __init__(
        self,
        work_dir: WorkDir,
        outfitter: Outfitter,
        blobs: BlobCache,
        loop: Loop,
        news: Callable[[ContainerKey], None],
    ) -> None:
        """Takes over the containers that an earlier agent left. `news` is told of each that stirs."""
        self._work_dir = work_dir
        self._outfitter = outfitter
        self._blobs = blobs
        self._loop = loop
        self._news = news
        self._spawner = Spawner()
        self._containers: dict[ContainerKey, Container] = {}
        self._statuses: dict[ContainerKey, ContainerStatus] = {}
        self._fetches: dict[ContainerKey, _Fetch] = {}
        self._pinned: dict[ContainerKey, list[str]] = {}
        self._problem = work_dir.problem()
        for key in work_dir.containers():
            if os.path.exists(work_dir.layout(key).bell):
                self.recall(key)

    def statuses(self) -> Mapping[ContainerKey, ContainerStatus]:
        return self._statuses

    def recall(self, key: ContainerKey) -> bool:
        if key in self._containers:
            return True
        if not os.path.isdir(self._work_dir.layout(key).root):
            return False
        container = self._add(key)
        if os.path.exists(container.layout.bell):
            log.info("Taking over %s.", key.container_id)
            self._attach(key, open_bell(container.layout))
            self._listen(key)
        elif not container.progress.ending:
            self._end(key, _aborted("The agent stopped while it was starting this container."))
        return True

    def launch(self, key: ContainerKey, order: ContainerOrder, launch: LaunchOrder) -> None:
        self._add(key)
        if not launch.files:
            self._spawn(key, order, launch)
            return
        fetch = self._fetches[key] = _Fetch(order, launch, threading.Event())
        self._pinned[key] = [file.digest for file in launch.files]
        self._blobs.pin(self._pinned[key])
        self._loop.in_background("fetch", lambda: self._fetch(key, fetch))

    def decline(self, key: ContainerKey, reason: str) -> None:
        self._add(key)
        self._end(key, _aborted(reason))

    def direct(self, key: ContainerKey, order: ContainerOrder) -> None:
        if key in self._fetches:
            self._fetches[key].order = order
            if order.stop_grace_ms is not None:
                self._end(key, _aborted("Stopped before it started."))
        elif self._containers[key].bell is not None:
            self._containers[key].tell(directive(order))

    def abort(self, key: ContainerKey, reason: str, grace_ms: int) -> None:
        if key in self._fetches:
            self._end(key, _aborted(reason))
        elif self._containers[key].bell is not None:
            self._containers[key].tell(Abort(reason, grace_ms))

    def forget(self, key: ContainerKey) -> None:
        del self._containers[key], self._statuses[key]

    def problem(self) -> str | None:
        return self._problem

    def refresh(self) -> None:
        """Take in what rings no bell: memory figures and the disk's health."""
        for key in [key for key, container in self._containers.items() if container.bell is not None]:
            self._listen(key)
        self._check_health()

    def sweep(self, ended_before: float) -> None:
        """Remove old directories and blobs. Slow, so it is for another thread."""
        for key in self._work_dir.containers():
            # Ending a container is the last change to its directory.
            if key not in self._containers and os.stat(self._work_dir.layout(key).root).st_mtime < ended_before:
                self._work_dir.remove(key)
        self._blobs.sweep(ended_before)

    def close(self) -> None:
        """Let go of the containers, which run on."""
        for fetch in self._fetches.values():
            fetch.cancelled.set()
        for container in self._containers.values():
            self._detach(container)
        self._spawner.close()

    def _add(self, key: ContainerKey) -> Container:
        container = self._containers[key] = Container(key.container_id, self._work_dir.layout(key))
        self._statuses[key] = container.status()
        return container

    def _fetch(self, key: ContainerKey, fetch: _Fetch) -> None:
        failure = None
        for file in fetch.launch.files:
            for pause in backoff():
                try:
                    self._blobs.fetch(file.digest)
                except (UnavailableError, NodeNotFoundError):
                    if not fetch.cancelled.wait(pause):
                        continue
                except ClewError as error:
                    failure = ending(COULD_NOT_START, f'Could not fetch the shipped file "{file.name}". {error}')
                except OSError as error:
                    failure = self._node_failure(error)
                break
            if failure or fetch.cancelled.is_set():
                break
        self._loop.post(lambda: self._fetched(key, fetch, failure))

    def _fetched(self, key: ContainerKey, fetch: _Fetch, failure: Ending | None) -> None:
        if fetch.cancelled.is_set():
            return
        del self._fetches[key]
        if failure:
            self._end(key, failure)
        else:
            self._spawn(key, fetch.order, fetch.launch)

    def _spawn(self, key: ContainerKey, order: ContainerOrder, launch: LaunchOrder) -> None:
        container = self._containers[key]
        others = [other.record for other in self._containers.values() if other.record and not other.progress.ending]
        container.progress.version = order.version
        try:
            container.record = self._outfitter.record(order, launch, others)
            self._work_dir.create(key)
            container.record.save(container.layout)
            write_progress(container.layout, container.progress)
            bell = self._spawner.spawn(self._outfitter.job(order, launch, container.layout, container.record))
        except (OSError, ClewError) as error:
            self._end(key, self._node_failure(error))
        else:
            self._attach(key, bell)
            log.debug("Launched %s.", key.container_id)

    def _node_failure(self, error: Exception) -> Ending:
        number = error.errno if isinstance(error, OSError) else None
        if number in DISK_ERRORS or (number not in (errno.EMFILE, errno.ENFILE) and self._work_dir.problem()):
            return ending(ExitStatus.DISKS_FAILED.name, f"Could not write the container's files on the node: {error}.")
        return _aborted(f"The node could not start the container: {error}.")

    def _attach(self, key: ContainerKey, bell: int) -> None:
        self._containers[key].bell = bell
        self._loop.watch(bell, lambda: self._listen(key))

    def _detach(self, container: Container) -> None:
        if container.bell is not None:
            self._loop.unwatch(container.bell)
            os.close(container.bell)
            container.bell = None

    def _listen(self, key: ContainerKey) -> None:
        container = self._containers[key]
        alive = container.listen()
        if container.progress.ending:
            self._conclude(key)
            return
        self._statuses[key] = container.status()
        self._news(key)
        if not alive:
            self._detach(container)
            self._loop.in_background("leftovers", lambda: self._clear_up(key, container))

    def _clear_up(self, key: ContainerKey, container: Container) -> None:
        log.warning("The supervisor of %s is gone. See %s.", key.container_id, container.layout.supervisor_log)
        container.kill_leftovers()
        reason = "The container's supervisor was killed, or the machine restarted. What was left of it was killed."
        self._loop.post(lambda: self._end(key, _aborted(reason)))

    def _end(self, key: ContainerKey, why: Ending) -> None:
        """End a container that has no supervisor to do it."""
        container = self._containers[key]
        container.progress.ending, container.progress.memory_mb = why, 0
        if fetch := self._fetches.pop(key, None):
            fetch.cancelled.set()
        try:
            with suppress(FileExistsError):
                self._work_dir.create(key)
            write_progress(container.layout, container.progress)
        except OSError as error:
            log.warning("Could not record the end of %s: %s", key.container_id, error)
        self._conclude(key)

    def _conclude(self, key: ContainerKey) -> None:
        container = self._containers[key]
        self._detach(container)
        for pipe in (container.layout.inbox, container.layout.bell):
            with suppress(OSError):
                os.unlink(pipe)
        self._blobs.unpin(self._pinned.pop(key, ()))
        status = self._statuses[key] = container.status()
        if status.exit_status == ExitStatus.DISKS_FAILED:
            self._check_health()
        log.debug("%s ended with status %s. %s", key.container_id, status.exit_status, status.diagnostics)
        self._news(key)

    def _check_health(self) -> None:
        problem = self._work_dir.problem()
        if problem != self._problem:
            log.warning(problem or "The work directory is usable again.")
        self._problem = problem


def _aborted(reason: str) -> Ending:
    return ending(ExitStatus.ABORTED.name, reason)
