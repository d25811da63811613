"""Containers as real processes. Everything here belongs to the agent's loop, unless it says otherwise."""

import errno
import logging
import os
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from clew.adapters.agent.blob_cache import BlobCache
from clew.adapters.agent.container import Container
from clew.adapters.agent.disk_monitor import OVER_DISK, DiskMonitor, Folder
from clew.adapters.agent.disk_usage import Unit, space
from clew.adapters.agent.kept_files import KeptFiles
from clew.adapters.agent.launching import Outfitter, directive
from clew.adapters.agent.loop import Loop
from clew.adapters.agent.orphans import find_orphans
from clew.adapters.agent.reconciler import ContainerKey
from clew.adapters.agent.spawner import Spawner, open_bell
from clew.adapters.agent.supervision.messages import (
    COULD_NOT_START,
    DISK_ERRORS,
    Abort,
    Ending,
    ending,
    read_progress,
    write_progress,
)
from clew.adapters.agent.uplink import backoff
from clew.adapters.agent.work_dir import WorkDir
from clew.core.containers.exits import ExitStatus
from clew.core.errors import ClewError, NodeNotFoundError, UnavailableError
from clew.core.nodes.protocol import ContainerOrder, ContainerStatus, LaunchOrder

log = logging.getLogger(__name__)

_WIPED = "The container's directory was removed from the node while it ran."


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
        self._containers: dict[ContainerKey, Container] = {}
        self._statuses: dict[ContainerKey, ContainerStatus] = {}
        self._fetches: dict[ContainerKey, _Fetch] = {}
        self._pinned: dict[ContainerKey, list[str]] = {}
        self._folders: dict[ContainerKey, Folder] = {}
        """Of the containers that have not ended."""
        self.reconciled = False
        """Set once the leader's first orders have been obeyed. Until then it may name any old container."""
        self.kept = KeptFiles(work_dir, blobs, self._folders.__contains__, self._is_settled)
        self.disk = DiskMonitor(work_dir, self.kept, self._folders, self._stop_for_disk)
        self._spawner = Spawner()
        self._problem = work_dir.problem()
        # All are added first, since the review of one that has ended may remove the files of any that is not known.
        inherited = [key for key in work_dir.containers() if os.path.exists(work_dir.layout(key).bell)]
        for key in inherited:
            self._add(key)
        for key in inherited:
            log.info("Taking over %s.", key.container_id)
            self._attach(key, open_bell(work_dir.layout(key)))
            self._listen(key)
        for key, record in find_orphans(work_dir).items():
            self._add(key).record = record
            self._clear_up(key)

    def statuses(self) -> Mapping[ContainerKey, ContainerStatus]:
        return self._statuses

    def recover(self, key: ContainerKey) -> bool:
        if key in self._containers:
            return True
        if not os.path.isdir(self._work_dir.layout(key).root):
            return False
        if not self._add(key).progress.ending:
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
        self._folders[key].blobs = [self._blobs.path(digest) for digest in set(self._pinned[key])]
        self._loop.in_background("fetch", lambda: self._fetch(key, fetch))

    def mark_aborted(self, key: ContainerKey, reason: str) -> None:
        self._add(key)
        self._end(key, _aborted(reason))

    def update(self, key: ContainerKey, order: ContainerOrder) -> None:
        if key in self._fetches:
            self._fetches[key].order = order
            if order.stop_grace_ms is not None:
                self._end(key, _aborted("Stopped before it started."))
        elif self._containers[key].bell is not None:
            self._containers[key].tell(directive(order))

    def abort(self, key: ContainerKey, reason: str, grace_ms: int) -> None:
        self._abort(key, Abort(reason, grace_ms))

    def forget(self, key: ContainerKey) -> None:
        del self._containers[key], self._statuses[key]

    def problem(self) -> str | None:
        return self._problem

    def refresh(self) -> None:
        """Poll memory use and disk health."""
        for key in [key for key, container in self._containers.items() if container.bell is not None]:
            self._listen(key)
        self._check_health()

    def close(self) -> None:
        """Let go of the containers, which run on."""
        self.disk.close()
        for fetch in self._fetches.values():
            fetch.cancelled.set()
        for container in self._containers.values():
            self._detach(container)
        self._spawner.close()

    def _add(self, key: ContainerKey) -> Container:
        container = self._containers[key] = Container(key.container_id, self._work_dir.layout(key))
        self._statuses[key] = container.status()
        if not container.progress.ending or os.path.exists(container.layout.bell):
            self._folders[key] = Folder(container)
        return container

    def _is_settled(self, key: ContainerKey) -> bool:
        """For any thread."""
        return self.reconciled and key not in self._containers

    def _stop_for_disk(self, key: ContainerKey, reason: str) -> None:
        """For any thread."""
        self._loop.post(lambda: self._abort(key, Abort(reason, 0, OVER_DISK.name)))

    def _abort(self, key: ContainerKey, abort: Abort) -> None:
        if key in self._fetches:
            self._end(key, ending(abort.status, abort.reason))
        elif key in self._folders and self._containers[key].bell is not None:
            self._containers[key].tell(abort)

    def _fetch(self, key: ContainerKey, fetch: _Fetch) -> None:
        failure, lost_bytes = None, 0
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
                    failure = _node_failure(error)
                    if error.errno == errno.ENOSPC:
                        with suppress(OSError):
                            lost_bytes = space(self._work_dir.blobs, Unit.BYTES).free
                break
            if failure or fetch.cancelled.is_set():
                break
        self._loop.post(lambda: self._fetched(key, fetch, failure, lost_bytes))

    def _fetched(self, key: ContainerKey, fetch: _Fetch, failure: Ending | None, lost_bytes: int) -> None:
        if fetch.cancelled.is_set():
            return
        del self._fetches[key]
        if failure:
            self._folders[key].lost_bytes = lost_bytes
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
            self._end(key, _node_failure(error))
        else:
            self._attach(key, bell)
            log.debug("Launched %s.", key.container_id)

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
            self._end(key, container.progress.ending)
            return
        self._statuses[key] = container.status()
        if container.progress.started:
            self._unpin(key)
        self._news(key)
        if not alive or _is_wiped(container):
            self._clear_up(key)

    def _clear_up(self, key: ContainerKey) -> None:
        """Kill a container whose supervisor is dead, or can no longer be reached."""
        container = self._containers[key]
        self._detach(container)
        if _is_wiped(container):
            reason = _WIPED
            log.warning("Killing %s, because %s has been removed.", key.container_id, container.layout.root)
        else:
            reason = "The container's supervisor was killed, or the machine restarted. What was left of it was killed."
            log.warning("The supervisor of %s is gone. See %s.", key.container_id, container.layout.supervisor_log)

        def conclude() -> None:
            # The supervisor may have recorded an end that could not be read before.
            recorded = read_progress(container.layout)
            if recorded and recorded.ending:
                container.progress = recorded
            self._end(key, container.progress.ending or _aborted(reason))

        def kill() -> None:
            for pause in backoff():
                try:
                    container.kill_leftovers()
                    break
                except OSError as error:
                    log.warning("Cannot clear up after %s yet: %s.", key.container_id, error)
                    time.sleep(pause)
            self._loop.post(conclude)

        self._loop.in_background("leftovers", kill)

    def _end(self, key: ContainerKey, why: Ending) -> None:
        """The container has no processes. Its end is reported once its use of the disk has been reviewed."""
        container = self._containers[key]
        self._detach(container)
        if fetch := self._fetches.pop(key, None):
            fetch.cancelled.set()
        if not self.disk.must_review(self._folders[key], why):
            self._conclude(key, why)
            return
        self._statuses[key] = replace(container.status(), exit_status=None, diagnostics="", node_fault=False)

        def review() -> None:
            reviewed = self.disk.review(key, why)
            self._loop.post(lambda: self._conclude(key, reviewed))

        self._loop.in_background("review", review)

    def _conclude(self, key: ContainerKey, why: Ending) -> None:
        container = self._containers[key]
        if why != container.progress.ending:
            container.progress.ending, container.progress.memory_mb = why, 0
            try:
                with suppress(FileExistsError):
                    self._work_dir.create(key)
                write_progress(container.layout, container.progress)
            except OSError as error:
                log.warning("Could not record the end of %s: %s", key.container_id, error)
        for pipe in (container.layout.inbox, container.layout.bell):
            with suppress(OSError):
                os.unlink(pipe)
        self._unpin(key)
        folder = self._folders.pop(key)
        status = self._statuses[key] = container.status()
        if folder.verdict or status.exit_status == ExitStatus.DISKS_FAILED:
            self._check_health()
        if status.node_fault or status.exit_status == ExitStatus.DISKS_FAILED:
            log.warning("Could not start %s. %s", key.container_id, status.diagnostics)
        else:
            log.debug("%s ended with status %s. %s", key.container_id, status.exit_status, status.diagnostics)
        self._news(key)

    def _unpin(self, key: ContainerKey) -> None:
        if digests := self._pinned.pop(key, None):
            self._blobs.unpin(digests)
            self._folders[key].blobs = []

    def _check_health(self) -> None:
        problem = self._work_dir.problem()
        if problem != self._problem:
            log.warning(problem or "The work directory is usable again.")
        self._problem = problem


def _aborted(reason: str) -> Ending:
    return ending(ExitStatus.ABORTED.name, reason)


def _node_failure(error: Exception) -> Ending:
    """A full disk may be some job's doing, so it is not marked as the node's fault. It shows in the node's health."""
    if isinstance(error, OSError) and error.errno in DISK_ERRORS:
        return ending(ExitStatus.DISKS_FAILED.name, f"Could not write the container's files on the node: {error}.")
    return replace(_aborted(f"The node could not start the container: {error}."), node_fault=True)


def _is_wiped(container: Container) -> bool:
    """The pipes are made before the supervisor starts, and only the agent removes them."""
    try:
        os.lstat(container.layout.inbox)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False
