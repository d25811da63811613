"""Keep containers within their `--disk`, and make room when the work directory's disk is nearly full.

Measuring a directory can take seconds, so all of it happens off the agent's loop: limits on one thread, free space on
another, and the review of a container that has just ended on a thread of its own.
"""

import logging
import threading
import time
from collections.abc import Callable
from itertools import chain
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from clew.adapters.agent.container import Container
from clew.adapters.agent.disk_policy import Reading, relief
from clew.adapters.agent.disk_usage import Space, Unit, Usage, deleted_but_open, space, tree, usage
from clew.adapters.agent.kept_files import KeptFiles
from clew.adapters.agent.reconciler import ContainerKey
from clew.adapters.agent.supervision.messages import Ending, ending
from clew.adapters.agent.work_dir import WorkDir
from clew.core.containers.exits import ExitStatus
from clew.core.values.units import format_size

log = logging.getLogger(__name__)

OVER_DISK = ExitStatus.KILLED_FOR_EXCESS_LOGS
"""YARN's status for a container that wrote too much to its node. It uses up a try."""
_POLL_SECONDS = 0.1
_LIMIT_CHECK_SECONDS = 0.5
_LONGEST_LIMIT_CHECK_SECONDS = 60.0
_MEASURING_SHARE = 0.05
"""Of one CPU, for each thread. Large directories are measured less often."""
_RETRY_SECONDS = 1.0
_AFTERMATH_SECONDS = 3.0
"""How long a program may take to exit after a write has failed."""


class Folder(Struct):
    """What a live container has on the disk."""

    container: Container
    blobs: list[Path] = []
    """Its shipped files in the cache, until it has started."""
    lost_bytes: int = 0
    """The room that a download had, and found too small. The part that was written has been removed."""
    verdict: str | None = None
    """Why it must be stopped."""
    fills_disk: bool = False
    check_at: float = 0.0

    @property
    def limit_mb(self) -> int | None:
        return self.container.record.disk_mb if self.container.record else None

    def measure(self, directory: str, *others: Path) -> Usage:
        progress = self.container.progress
        unnamed = deleted_but_open(progress.pid, directory) if progress.pid and not progress.ending else ()
        return usage(chain(unnamed, tree(directory), *map(tree, others)))


class DiskMonitor:
    def __init__(
        self,
        work_dir: WorkDir,
        kept: KeptFiles,
        folders: dict[ContainerKey, Folder],
        stop: Callable[[ContainerKey, str], None],
    ) -> None:
        """The agent's loop keeps `folders` up to date. `stop` is called on other threads."""
        self._work_dir = work_dir
        self._kept = kept
        self._folders = folders
        self._stop = stop
        self._closed = threading.Event()
        self._relieving = threading.Lock()
        self._before = {unit: Reading[ContainerKey](self._space(unit).free, {}) for unit in Unit}
        self._measure_at = 0.0
        self._aftermath_until = 0.0
        """A container has filled the disk, and until then another's failure may be its doing."""

    def enforce_limits(self) -> None:
        """Until `close`."""
        while not self._closed.wait(_POLL_SECONDS):
            limited = [(key, folder) for key, folder in self._folders.copy().items() if folder.limit_mb is not None]
            for key, folder in limited:
                if time.monotonic() >= folder.check_at:
                    began = time.thread_time()
                    self._check_limit(key, folder)
                    pause = (time.thread_time() - began) * len(limited) / _MEASURING_SHARE
                    pause = min(max(pause, _LIMIT_CHECK_SECONDS), _LONGEST_LIMIT_CHECK_SECONDS)
                    folder.check_at = time.monotonic() + pause

    def keep_room(self) -> None:
        """Until `close`. A shortage must be seen twice running, so that a passing one costs nothing."""
        pause, was_short = _POLL_SECONDS, False
        while not self._closed.wait(pause):
            pause, began = _POLL_SECONDS, time.thread_time()
            try:
                short = self._is_short()
                if not short:
                    self._take_reading()
                elif was_short and not self._make_room():
                    pause = max(_RETRY_SECONDS, (time.thread_time() - began) / _MEASURING_SHARE)
                was_short = short
            except OSError as error:
                log.debug("Could not make room in %s: %s", self._work_dir.path, error)
                pause = _RETRY_SECONDS

    def must_review(self, folder: Folder, end: Ending) -> bool:
        """Whether the disk may have a bearing on how a container ended. This is quick."""
        if folder.verdict or folder.limit_mb is not None or end.status == ExitStatus.DISKS_FAILED.name:
            return True
        try:
            return end.status != 0 and (self._is_short() or self._is_aftermath())
        except OSError:
            return False

    def review(self, key: ContainerKey, end: Ending) -> Ending:
        """The ending to report. A container can pass its limit, or fill the disk, and end before it is measured."""
        folder, disk_failed = self._folders[key], end.status == ExitStatus.DISKS_FAILED.name
        over_limit = self._check_limit(key, folder)
        note = ""
        try:
            if end.status != 0 and not folder.verdict:
                note = "The node's disk was nearly full at the time." if self._is_short() and not disk_failed else ""
                self._make_room()
            if folder.verdict or disk_failed:
                self._kept.remove_work(key, f"The node removed its files. {folder.verdict or end.diagnostics}")
        except OSError as error:
            log.warning("Could not make room after %s: %s", key.container_id, error)
        if folder.fills_disk:
            self._aftermath_until = time.monotonic() + _AFTERMATH_SECONDS
        if not folder.verdict:
            if isinstance(end.status, int) and end.status != 0 and self._is_aftermath():
                cause = f"It failed with status {end.status} just as another container filled the node's disk."
                return ending(ExitStatus.DISKS_FAILED.name, f"{cause} {end.diagnostics}".strip())
            return replace(end, diagnostics=f"{end.diagnostics} {note}".strip())
        if over_limit or isinstance(end.status, str) or end.status == 0:
            return ending(OVER_DISK.name, folder.verdict)
        # It failed by itself, most likely on a write, and its own exit code says more than ours.
        return ending(end.status, f"{folder.verdict} {end.diagnostics}".strip())

    def close(self) -> None:
        self._closed.set()

    def _check_limit(self, key: ContainerKey, folder: Folder) -> bool:
        """True if the container is over its limit."""
        if folder.limit_mb is None:
            return False
        held = folder.measure(folder.container.layout.work).bytes
        if held <= folder.limit_mb * 2**20:
            return False
        self._condemn(
            key,
            folder,
            f"The container's directory held {Unit.BYTES.format(held)}, and its limit is "
            f"{format_size(folder.limit_mb)}. Ask for more with --disk.",
        )
        return True

    def _take_reading(self) -> None:
        """While there is ample room, note what each container holds, to know later which of them grew."""
        if time.monotonic() < self._measure_at:
            return
        spaces = {unit: self._space(unit) for unit in Unit}
        moved = [
            unit
            for unit, now in spaces.items()
            if now.free >= 2 * now.reserve and 4 * abs(now.free - self._before[unit].free) > now.reserve
        ]
        if moved:
            began = time.thread_time()
            sizes = self._measure_all()
            self._measure_at = time.monotonic() + (time.thread_time() - began) / _MEASURING_SHARE
            for unit in moved:
                if (now := self._space(unit)).free >= 2 * now.reserve:
                    self._before[unit] = Reading(now.free, {key: unit.of(size) for key, size in sizes.items()})

    def _make_room(self) -> bool:
        """False if the disk is short of something, and nothing that the agent can do would help."""
        with self._relieving:
            helped = [self._relieve(unit) for unit in Unit]
        return all(helped)

    def _relieve(self, unit: Unit) -> bool:
        folders, found = self._folders.copy(), self._space(unit)
        # A download can also fail for lack of inodes, and then its size was not the cause.
        counts_downloads = unit is Unit.BYTES and not self._space(Unit.INODES).short
        lost = {key: folder.lost_bytes for key, folder in folders.items() if folder.lost_bytes and counts_downloads}
        found = found._replace(free=max(0, found.free - sum(lost.values())))
        if not found.short:
            return True
        # A container that has been told to stop is about to free its room. It may do so at any moment.
        if any(folder.verdict for folder in folders.values()):
            return True
        held = {key: unit.of(size) + lost.get(key, 0) for key, size in self._measure_all().items() if key in folders}
        kept = ((each, unit.of(each.usage)) for each in self._kept.oldest_first())
        chosen = relief(found, kept, Reading(found.free, held), self._before[unit])
        for each in chosen.remove:
            log.warning(
                "Removing %s (%s), because the disk is nearly full.", each.name, unit.format(unit.of(each.usage))
            )
            each.remove()
        for key in chosen.stop:
            folders[key].fills_disk = True
            self._condemn(
                key,
                folders[key],
                f"The container was filling the node's disk: its files took {unit.format(held[key])}, and left "
                f"{unit.format(found.free)} free. Write less in its directory, or use a node with a larger disk.",
            )
        return bool(chosen.remove or chosen.stop)

    def _measure_all(self) -> dict[ContainerKey, Usage]:
        folders = self._folders.copy()
        return {key: folder.measure(folder.container.layout.root, *folder.blobs) for key, folder in folders.items()}

    def _condemn(self, key: ContainerKey, folder: Folder, reason: str) -> None:
        if folder.verdict is None:
            folder.verdict = reason
            log.warning("Stopping %s. %s", key.container_id, reason)
            self._stop(key, reason)

    def _is_aftermath(self) -> bool:
        filling = any(folder.fills_disk for folder in self._folders.copy().values())
        return filling or time.monotonic() < self._aftermath_until

    def _is_short(self) -> bool:
        return any(self._space(unit).short for unit in Unit)

    def _space(self, unit: Unit) -> Space:
        return space(self._work_dir.container_dirs, unit)
