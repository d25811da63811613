"""Enforce each container's `--disk` limit, and free space when the work directory's disk is nearly full.

Measuring a directory can take seconds, so none of this runs on the agent's event loop. One thread checks limits, a
second checks free space, and each container that has just exited is checked on a thread of its own.
"""

import logging
import threading
import time
from collections.abc import Callable
from itertools import chain
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from clew.adapters.agent.container_handle import ContainerHandle
from clew.adapters.agent.disk_policy import DiskSnapshot, plan_cleanup
from clew.adapters.agent.disk_usage import DiskSpace, DiskUnit, DiskUsage, deleted_but_open, space, tree, usage
from clew.adapters.agent.reconciler import ContainerKey
from clew.adapters.agent.retained_files import RetainedFiles
from clew.adapters.agent.supervision.messages import ExitInfo, exit_info
from clew.adapters.agent.work_dir import WorkDir
from clew.core.containers.exits import ExitStatus
from clew.core.values.units import format_size

log = logging.getLogger(__name__)

OVER_DISK_LIMIT = ExitStatus.KILLED_FOR_EXCESS_LOGS
"""YARN's status for a container that wrote too much to its node. It counts as a failed try."""
_POLL_SECONDS = 0.1
_LIMIT_CHECK_SECONDS = 0.5
_MAX_LIMIT_CHECK_SECONDS = 60.0
_MAX_CPU_SHARE = 0.05
"""The share of one CPU that each thread may spend on measuring. Large directories are measured less often."""
_RETRY_SECONDS = 1.0
_EXIT_AFTER_FULL_DISK_SECONDS = 3.0
"""How long a program may take to exit after a write has failed."""


class ContainerDisk(Struct):
    """What the monitor knows about one live container's use of the disk."""

    container: ContainerHandle
    blobs: list[Path] = []
    """Its shipped files in the cache, and what it is building there, until it has started."""
    entries: tuple[str, ...] = ()
    """The cache's entries that it has pinned."""
    failed_download_bytes: int = 0
    """The space that was free when a download failed for lack of it. The partial file has been removed."""
    stop_reason: str | None = None
    """Why the monitor is stopping the container, if it is."""
    fills_disk: bool = False
    check_at: float = 0.0

    @property
    def limit_mb(self) -> int | None:
        return self.container.record.disk_mb if self.container.record else None

    def measure(self, directory: str, *others: Path) -> DiskUsage:
        state = self.container.state
        deleted = deleted_but_open(state.pid, directory) if state.pid and not state.exit else ()
        return usage(chain(deleted, tree(directory), *map(tree, others)))


class DiskMonitor:
    def __init__(
        self,
        work_dir: WorkDir,
        retained: RetainedFiles,
        disks: dict[ContainerKey, ContainerDisk],
        stop: Callable[[ContainerKey, str], None],
    ) -> None:
        """The agent's event loop keeps `disks` up to date. `stop` is called from the monitor's threads."""
        self._work_dir = work_dir
        self._retained = retained
        self._disks = disks
        self._stop = stop
        self._closed = threading.Event()
        self._cleanup_lock = threading.Lock()
        self._baseline = {unit: DiskSnapshot[ContainerKey](self._space(unit).free, {}) for unit in DiskUnit}
        self._measure_at = 0.0
        self._recently_filled_until = 0.0
        """Until this time, a container's failure is attributed to another container's having filled the disk."""

    def enforce_limits(self) -> None:
        """Stop each container that exceeds its limit. Runs until `close`."""
        while not self._closed.wait(_POLL_SECONDS):
            limited = [(key, disk) for key, disk in self._disks.copy().items() if disk.limit_mb is not None]
            for key, disk in limited:
                if time.monotonic() >= disk.check_at:
                    began = time.thread_time()
                    self._check_limit(key, disk)
                    pause = (time.thread_time() - began) * len(limited) / _MAX_CPU_SHARE
                    pause = min(max(pause, _LIMIT_CHECK_SECONDS), _MAX_LIMIT_CHECK_SECONDS)
                    disk.check_at = time.monotonic() + pause

    def keep_free_space(self) -> None:
        """Free space when two checks in a row find too little, so a brief shortage is ignored. Runs until `close`."""
        pause, was_short = _POLL_SECONDS, False
        while not self._closed.wait(pause):
            pause, began = _POLL_SECONDS, time.thread_time()
            try:
                short = self._is_short()
                if not short:
                    self._update_baseline()
                elif was_short and not self._free_space():
                    pause = max(_RETRY_SECONDS, (time.thread_time() - began) / _MAX_CPU_SHARE)
                was_short = short
            except OSError as error:
                log.debug("Could not free space in %s: %s", self._work_dir.path, error)
                pause = _RETRY_SECONDS

    def needs_exit_check(self, disk: ContainerDisk, end: ExitInfo) -> bool:
        """Whether a disk limit or a full disk may explain this exit. Quick enough for the event loop."""
        if disk.stop_reason or disk.limit_mb is not None or end.status == ExitStatus.DISKS_FAILED.name:
            return True
        try:
            return end.status != 0 and (self._is_short() or self._was_recently_filled())
        except OSError:
            return False

    def check_exit(self, key: ContainerKey, end: ExitInfo) -> ExitInfo:
        """The exit to report. A container can exceed its limit or fill the disk, and exit before it is measured."""
        disk, disk_failed = self._disks[key], end.status == ExitStatus.DISKS_FAILED.name
        over_limit = self._check_limit(key, disk)
        note = ""
        try:
            if end.status != 0 and not disk.stop_reason:
                note = "The node's disk was nearly full at the time." if self._is_short() and not disk_failed else ""
                self._free_space()
            if disk.stop_reason or disk_failed:
                self._retained.remove_work(key, f"The node removed its files. {disk.stop_reason or end.diagnostics}")
        except OSError as error:
            log.warning("Could not free space after %s: %s", key.container_id, error)
        if disk.fills_disk:
            self._recently_filled_until = time.monotonic() + _EXIT_AFTER_FULL_DISK_SECONDS
        if not disk.stop_reason:
            if isinstance(end.status, int) and end.status != 0 and self._was_recently_filled():
                cause = f"It failed with status {end.status} just as another container filled the node's disk."
                return exit_info(ExitStatus.DISKS_FAILED.name, f"{cause} {end.diagnostics}".strip())
            return replace(end, diagnostics=f"{end.diagnostics} {note}".strip())
        if over_limit or isinstance(end.status, str) or end.status == 0:
            return exit_info(OVER_DISK_LIMIT.name, disk.stop_reason)
        # The container failed by itself, most likely on a write, so its own exit code is more informative.
        return exit_info(end.status, f"{disk.stop_reason} {end.diagnostics}".strip())

    def close(self) -> None:
        self._closed.set()

    def _check_limit(self, key: ContainerKey, disk: ContainerDisk) -> bool:
        """True if the container is over its limit."""
        if disk.limit_mb is None:
            return False
        used = disk.measure(disk.container.paths.work).bytes
        if used <= disk.limit_mb * 2**20:
            return False
        self._stop_container(
            key,
            disk,
            f"The container's directory held {DiskUnit.BYTES.format(used)}, and its limit is "
            f"{format_size(disk.limit_mb)}. Ask for more with --disk.",
        )
        return True

    def _update_baseline(self) -> None:
        """While there is plenty of free space, record what each container uses, to tell later which of them grew."""
        if time.monotonic() < self._measure_at:
            return
        spaces = {unit: self._space(unit) for unit in DiskUnit}
        moved = [
            unit
            for unit, now in spaces.items()
            if now.free >= 2 * now.reserve and 4 * abs(now.free - self._baseline[unit].free) > now.reserve
        ]
        if moved:
            began = time.thread_time()
            sizes = self._measure_all()
            self._measure_at = time.monotonic() + (time.thread_time() - began) / _MAX_CPU_SHARE
            for unit in moved:
                if (now := self._space(unit)).free >= 2 * now.reserve:
                    self._baseline[unit] = DiskSnapshot(now.free, {key: unit.of(size) for key, size in sizes.items()})

    def _free_space(self) -> bool:
        """Remove files or stop containers. Returns False if the disk is nearly full and neither would help."""
        with self._cleanup_lock:
            helped = [self._free_space_of(unit) for unit in DiskUnit]
        return all(helped)

    def _free_space_of(self, unit: DiskUnit) -> bool:
        disks, found = self._disks.copy(), self._space(unit)
        # A download can also fail for lack of inodes, and then its size was not the cause.
        counts_downloads = unit is DiskUnit.BYTES and not self._space(DiskUnit.INODES).short
        lost = {
            key: disk.failed_download_bytes
            for key, disk in disks.items()
            if disk.failed_download_bytes and counts_downloads
        }
        found = found._replace(free=max(0, found.free - sum(lost.values())))
        if not found.short:
            return True
        # A container that is being stopped is about to free its space, and may do so at any moment.
        if any(disk.stop_reason for disk in disks.values()):
            return True
        used = {key: unit.of(size) + lost.get(key, 0) for key, size in self._measure_all().items() if key in disks}
        retained = ((each, unit.of(each.usage)) for each in self._retained.oldest_first())
        plan = plan_cleanup(found, retained, DiskSnapshot(found.free, used), self._baseline[unit])
        for each in plan.remove:
            log.warning(
                "Removing %s (%s), because the disk is nearly full.", each.name, unit.format(unit.of(each.usage))
            )
            each.remove()
        for key in plan.stop:
            disks[key].fills_disk = True
            self._stop_container(
                key,
                disks[key],
                f"The container was filling the node's disk: its files took {unit.format(used[key])}, and left "
                f"{unit.format(found.free)} free. Write less in its directory, or use a node with a larger disk.",
            )
        return bool(plan.remove or plan.stop)

    def _measure_all(self) -> dict[ContainerKey, DiskUsage]:
        disks = self._disks.copy()
        return {key: disk.measure(disk.container.paths.root, *disk.blobs) for key, disk in disks.items()}

    def _stop_container(self, key: ContainerKey, disk: ContainerDisk, reason: str) -> None:
        if disk.stop_reason is None:
            disk.stop_reason = reason
            log.warning("Stopping %s. %s", key.container_id, reason)
            self._stop(key, reason)

    def _was_recently_filled(self) -> bool:
        filling = any(disk.fills_disk for disk in self._disks.copy().values())
        return filling or time.monotonic() < self._recently_filled_until

    def _is_short(self) -> bool:
        return any(self._space(unit).short for unit in DiskUnit)

    def _space(self, unit: DiskUnit) -> DiskSpace:
        return space(self._work_dir.container_dirs, unit)
