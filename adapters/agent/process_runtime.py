"""Run containers as real processes, each under a supervisor.

Every method runs on the agent's event loop, unless its docstring says otherwise.
"""

import errno
import logging
import os
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from clew.adapters.agent.backoff import backoff
from clew.adapters.agent.container_handle import ContainerHandle
from clew.adapters.agent.disk_monitor import OVER_DISK_LIMIT, ContainerDisk, DiskMonitor
from clew.adapters.agent.disk_usage import DiskUnit, space
from clew.adapters.agent.event_loop import EventLoop
from clew.adapters.agent.launch_builder import LaunchBuilder
from clew.adapters.agent.map_outputs import MapOutputs
from clew.adapters.agent.node_cache import NodeCache
from clew.adapters.agent.orphans import find_orphans
from clew.adapters.agent.reconciler import ContainerKey
from clew.adapters.agent.result_saver import ResultSaver
from clew.adapters.agent.retained_files import RetainedFiles
from clew.adapters.agent.spawner import Spawner, open_notify_fifo
from clew.adapters.agent.supervision.messages import (
    COULD_NOT_START,
    DISK_ERRORS,
    Abort,
    ExitInfo,
    exit_info,
    read_state,
    write_state,
)
from clew.adapters.agent.work_dir import WorkDir
from clew.core.containers.exits import ExitStatus
from clew.core.errors import ClewError, NodeNotFoundError, UnavailableError
from clew.core.nodes.protocol import ContainerOrder, ContainerStatus, LaunchOrder

log = logging.getLogger(__name__)

_DIRECTORY_REMOVED = "The container's directory was removed from the node while it ran."


class _Fetch(Struct):
    """A launch whose files are being downloaded. Nothing is on disk yet, so a restarted agent can begin it again."""

    order: ContainerOrder
    launch: LaunchOrder
    cancelled: threading.Event


class ProcessRuntime:
    def __init__(
        self,
        work_dir: WorkDir,
        launch_builder: LaunchBuilder,
        cache: NodeCache,
        saver: ResultSaver,
        map_outputs: MapOutputs,
        loop: EventLoop,
        on_change: Callable[[ContainerKey], None],
    ) -> None:
        """Recover the containers that an earlier agent left. `on_change` is called for new status or output."""
        self._work_dir = work_dir
        self._launch_builder = launch_builder
        self._cache, self._blobs = cache, cache.blobs
        self._saver = saver
        self._map_outputs = map_outputs
        self._loop = loop
        self._on_change = on_change
        self._containers: dict[ContainerKey, ContainerHandle] = {}
        self._statuses: dict[ContainerKey, ContainerStatus] = {}
        self._fetches: dict[ContainerKey, _Fetch] = {}
        self._pinned: dict[ContainerKey, list[str]] = {}
        self._disks: dict[ContainerKey, ContainerDisk] = {}
        """The disk use of each container that has not ended."""
        self.reconciled = False
        """True once the leader's first orders have been applied. Until then, orders may name any old container."""
        self.retained = RetainedFiles(
            work_dir, cache, map_outputs, self.is_live, self.is_acknowledged, saver.is_unsaved
        )
        self.disk = DiskMonitor(work_dir, self.retained, self._disks, self._stop_for_disk)
        self._spawner = Spawner()
        self._problem = work_dir.problem()
        # Add all before polling any. The disk check after an exit may remove the files of a container that is not yet
        # known.
        inherited = [key for key in work_dir.containers() if os.path.exists(work_dir.paths(key).notify_fifo)]
        for key in inherited:
            self._add(key)
        for key in inherited:
            log.info("Taking over %s.", key.container_id)
            self._attach(key, open_notify_fifo(work_dir.paths(key)))
            self._poll(key)
        for key, record in find_orphans(work_dir).items():
            self._add(key).record = record
            self._kill_unsupervised(key)

    def statuses(self) -> Mapping[ContainerKey, ContainerStatus]:
        return self._statuses

    def recover(self, key: ContainerKey) -> bool:
        if key in self._containers:
            return True
        if not os.path.isdir(self._work_dir.paths(key).root):
            return False
        if not self._add(key).state.exit:
            self._on_exit(key, _aborted("The agent stopped while it was starting this container."))
        return True

    def launch(self, key: ContainerKey, order: ContainerOrder, launch: LaunchOrder) -> None:
        self._add(key)
        if not launch.files:
            self._spawn(key, order, launch)
            return
        fetch = self._fetches[key] = _Fetch(order, launch, threading.Event())
        self._pinned[key] = [file.digest for file in launch.files]
        self._blobs.pin(self._pinned[key])
        for digest in set(self._pinned[key]):
            self._disks[key].blobs += [self._blobs.partial_path(digest), self._blobs.path(digest)]
        self._loop.in_background("fetch", lambda: self._fetch(key, fetch))

    def mark_aborted(self, key: ContainerKey, reason: str) -> None:
        self._add(key)
        self._on_exit(key, _aborted(reason))

    def update(self, key: ContainerKey, order: ContainerOrder) -> None:
        if key in self._fetches:
            self._fetches[key].order = order
            if order.stop_grace_ms is not None:
                self._on_exit(key, _aborted("Stopped before it started."))
        elif self._containers[key].notify_fd is not None:
            self._containers[key].send_request(self._launch_builder.desired_state(order))

    def abort(self, key: ContainerKey, reason: str, grace_ms: int) -> None:
        self._abort(key, Abort(reason, grace_ms))

    def forget(self, key: ContainerKey) -> None:
        del self._containers[key], self._statuses[key]

    def problem(self) -> str | None:
        return self._problem

    def is_live(self, key: ContainerKey) -> bool:
        """May be called from any thread."""
        return key in self._disks

    def is_acknowledged(self, key: ContainerKey) -> bool:
        """Whether the leader has recorded the container's end. May be called from any thread."""
        return self.reconciled and key not in self._containers

    def refresh(self) -> None:
        """Poll memory use and disk health."""
        for key in [key for key, container in self._containers.items() if container.notify_fd is not None]:
            self._poll(key)
        self._spawner.refresh()
        self._check_health()

    def close(self) -> None:
        """Detach from the containers, which keep running."""
        self.disk.close()
        for fetch in self._fetches.values():
            fetch.cancelled.set()
        for container in self._containers.values():
            self._detach(container)
        self._spawner.close()

    def _add(self, key: ContainerKey) -> ContainerHandle:
        container = self._containers[key] = ContainerHandle(key.container_id, self._work_dir.paths(key))
        self._statuses[key] = container.status()
        if not container.state.exit or os.path.exists(container.paths.notify_fifo):
            self._disks[key] = ContainerDisk(container)
            self._use_entries(key)
        return container

    def _stop_for_disk(self, key: ContainerKey, reason: str) -> None:
        """May be called from any thread."""
        self._loop.post(lambda: self._abort(key, Abort(reason, 0, OVER_DISK_LIMIT.name)))

    def _abort(self, key: ContainerKey, abort: Abort) -> None:
        if key in self._fetches:
            self._on_exit(key, exit_info(abort.status, abort.reason))
        elif key in self._disks and self._containers[key].notify_fd is not None:
            self._containers[key].send_request(abort)

    def _fetch(self, key: ContainerKey, fetch: _Fetch) -> None:
        failure, failed_download_bytes = None, 0
        for file in fetch.launch.files:
            for pause in backoff():
                try:
                    self._blobs.fetch(file.digest)
                except (UnavailableError, NodeNotFoundError):
                    if not fetch.cancelled.wait(pause):
                        continue
                except ClewError as error:
                    failure = exit_info(COULD_NOT_START, f'Could not fetch the shipped file "{file.name}". {error}')
                except OSError as error:
                    failure = _node_failure(error)
                    if error.errno == errno.ENOSPC:
                        with suppress(OSError):
                            failed_download_bytes = space(self._work_dir.blobs, DiskUnit.BYTES).free
                break
            if failure or fetch.cancelled.is_set():
                break
        self._loop.post(lambda: self._fetched(key, fetch, failure, failed_download_bytes))

    def _fetched(self, key: ContainerKey, fetch: _Fetch, failure: ExitInfo | None, failed_download_bytes: int) -> None:
        if fetch.cancelled.is_set():
            return
        del self._fetches[key]
        if failure:
            self._disks[key].failed_download_bytes = failed_download_bytes
            self._on_exit(key, failure)
        else:
            self._spawn(key, fetch.order, fetch.launch)

    def _spawn(self, key: ContainerKey, order: ContainerOrder, launch: LaunchOrder) -> None:
        container = self._containers[key]
        others = [other.record for other in self._containers.values() if other.record and not other.state.exit]
        container.state.version = order.version
        try:
            container.record = self._launch_builder.record(order, launch, others)
            self._use_entries(key)
            self._work_dir.create(key)
            container.record.save(container.paths)
            write_state(container.paths, container.state)
            self._saver.container_launched(key, launch)
            self._map_outputs.container_launched(key, launch)
            spec = self._launch_builder.spec(order, launch, container.paths, container.record)
            notify_fd = self._spawner.spawn(spec, owner=(key.cluster_id, launch.user))
        except (OSError, ClewError) as error:
            self._on_exit(key, _node_failure(error))
        else:
            container.sent = spec.desired
            self._attach(key, notify_fd)
            log.debug("Launched %s.", key.container_id)

    def _attach(self, key: ContainerKey, notify_fd: int) -> None:
        self._containers[key].notify_fd = notify_fd
        self._loop.watch(notify_fd, lambda: self._poll(key))

    def _detach(self, container: ContainerHandle) -> None:
        if container.notify_fd is not None:
            self._loop.unwatch(container.notify_fd)
            os.close(container.notify_fd)
            container.notify_fd = None

    def _poll(self, key: ContainerKey) -> None:
        container = self._containers[key]
        alive = container.poll()
        if container.state.exit:
            self._on_exit(key, container.state.exit)
            return
        self._statuses[key] = container.status()
        if container.state.started:
            self._unpin(key)
        self._on_change(key)
        if not alive or _is_directory_removed(container):
            self._kill_unsupervised(key)

    def _kill_unsupervised(self, key: ContainerKey) -> None:
        """Kill a container whose supervisor is dead, or can no longer be reached."""
        container = self._containers[key]
        self._detach(container)
        if _is_directory_removed(container):
            reason = _DIRECTORY_REMOVED
            log.warning("Killing %s, because %s has been removed.", key.container_id, container.paths.root)
        else:
            reason = "The container's supervisor was killed, or the machine restarted. What was left of it was killed."
            log.warning("The supervisor of %s is gone. See %s.", key.container_id, container.paths.supervisor_log)

        def finish() -> None:
            # The supervisor may have recorded an end that could not be read before.
            recorded = read_state(container.paths)
            if recorded and recorded.exit:
                container.state = recorded
            self._on_exit(key, container.state.exit or _aborted(reason))

        def kill() -> None:
            for pause in backoff():
                try:
                    container.kill_leftovers()
                    break
                except OSError as error:
                    log.warning("Cannot yet kill the remaining processes of %s: %s.", key.container_id, error)
                    time.sleep(pause)
            self._loop.post(finish)

        self._loop.in_background("leftovers", kill)

    def _on_exit(self, key: ContainerKey, ended: ExitInfo) -> None:
        """Handle a container that has no processes left. Its exit is reported after any check of its disk use."""
        container = self._containers[key]
        self._detach(container)
        self._spawner.container_ended(container.paths, reusable=container.state.reusable)
        if fetch := self._fetches.pop(key, None):
            fetch.cancelled.set()
        if not self.disk.needs_exit_check(self._disks[key], ended):
            self._record_exit(key, ended)
            return
        self._statuses[key] = replace(container.status(), exit_status=None, diagnostics="", node_fault=False)

        def check() -> None:
            checked = self.disk.check_exit(key, ended)
            self._loop.post(lambda: self._record_exit(key, checked))

        self._loop.in_background("check", check)

    def _record_exit(self, key: ContainerKey, ended: ExitInfo) -> None:
        container = self._containers[key]
        if ended != container.state.exit:
            container.state.exit, container.state.memory_mb = ended, 0
            try:
                with suppress(FileExistsError):
                    self._work_dir.create(key)
                write_state(container.paths, container.state)
            except OSError as error:
                log.warning("Could not record the end of %s: %s", key.container_id, error)
        for fifo in (container.paths.request_fifo, container.paths.notify_fifo):
            with suppress(OSError):
                os.unlink(fifo)
        self._unpin(key)
        disk = self._disks.pop(key)
        self._cache.unpin(disk.entries)
        status = self._statuses[key] = container.status()
        self._saver.container_ended(key, started=status.started)
        if disk.stop_reason or status.exit_status == ExitStatus.DISKS_FAILED:
            self._check_health()
        if status.node_fault or status.exit_status == ExitStatus.DISKS_FAILED:
            log.warning("Could not start %s. %s", key.container_id, status.diagnostics)
        else:
            log.debug("%s ended with status %s. %s", key.container_id, status.exit_status, status.diagnostics)
        self._on_change(key)

    def _use_entries(self, key: ContainerKey) -> None:
        """Keep the cache's entries that the container's record names, until it ends."""
        if record := self._containers[key].record:
            disk = self._disks[key]
            disk.entries = record.cached
            disk.blobs = [*disk.blobs, *map(self._cache.building, record.cached)]
            self._cache.pin(record.cached)

    def _unpin(self, key: ContainerKey) -> None:
        if digests := self._pinned.pop(key, None):
            self._blobs.unpin(digests)
        self._disks[key].blobs = []

    def _check_health(self) -> None:
        problem = self._work_dir.problem()
        if problem != self._problem:
            log.warning(problem or "The work directory is usable again.")
        self._problem = problem


def _aborted(reason: str) -> ExitInfo:
    return exit_info(ExitStatus.ABORTED.name, reason)


def _node_failure(error: Exception) -> ExitInfo:
    """A job may have filled the disk, so that is not marked as the node's fault. The node's health reports it."""
    if isinstance(error, OSError) and error.errno in DISK_ERRORS:
        return exit_info(ExitStatus.DISKS_FAILED.name, f"Could not write the container's files on the node: {error}.")
    return replace(_aborted(f"The node could not start the container: {error}."), node_fault=True)


def _is_directory_removed(container: ContainerHandle) -> bool:
    """Whether the container's directory was deleted. Nothing but the agent removes a FIFO from it."""
    try:
        os.lstat(container.paths.request_fifo)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False
