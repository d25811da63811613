"""Measure a file system's free space, and what a directory takes of it."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import Enum
from typing import NamedTuple

from clew.adapters.agent.supervision.processes import descendants
from clew.core.values.units import format_bytes

MIN_FREE_SHARE = 0.05
_BLOCK_BYTES = 512
_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_MAX_PATH_LENGTH = 500
"""In characters. A path this long, plus one more name, fits in any system's limit on paths."""


class DiskUsage(NamedTuple):
    bytes: int = 0
    inodes: int = 0


class DiskUnit(Enum):
    """What a file system can run out of. The value is how much must stay free on a large one."""

    BYTES = 256 * 2**20
    INODES = 10_000

    def of(self, usage: DiskUsage) -> int:
        return usage.bytes if self is DiskUnit.BYTES else usage.inodes

    def format(self, amount: int) -> str:
        return format_bytes(amount) if self is DiskUnit.BYTES else f"{amount:,} inodes"


class DiskSpace(NamedTuple):
    free: int
    reserve: int
    """With less than this free, the node takes no containers."""

    @property
    def short(self) -> bool:
        return self.free < self.reserve


def space(path: str | os.PathLike[str], unit: DiskUnit) -> DiskSpace:
    """A file system with no fixed number of inodes reports 0 of 0, and so is never short of them."""
    disk = os.statvfs(path)
    if unit is DiskUnit.BYTES:
        free, total = disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize
    else:
        free, total = disk.f_favail, disk.f_files
    return DiskSpace(free, min(unit.value, int(total * MIN_FREE_SHARE)))


def usage(files: Iterable[os.stat_result]) -> DiskUsage:
    """Add up allocated blocks rather than lengths, so holes in sparse files are free. Hard links count once."""
    size = count = 0
    linked: set[int] = set()
    for file in files:
        if file.st_nlink != 1 and not stat.S_ISDIR(file.st_mode):
            if file.st_ino in linked:
                continue
            linked.add(file.st_ino)
        size += file.st_blocks * _BLOCK_BYTES
        count += 1
    return DiskUsage(size, count)


def tree(path: str | os.PathLike[str], skip: str | None = None) -> Iterator[os.stat_result]:
    """Stat a file, or a directory and everything under it on the same file system, except its child `skip`.

    Links are not followed. Anything that vanishes or cannot be read is skipped.
    """
    with suppress(OSError, RecursionError):
        yield (top := os.lstat(path))
        directory = os.open(path, _DIRECTORY)
        try:
            yield from _walk(directory, top.st_dev, skip)
        finally:
            os.close(directory)


def deleted_but_open(pid: int, directory: str) -> Iterator[os.stat_result]:
    """Stat the deleted files of a directory that a process or its descendants still hold open."""
    prefix = f"{os.path.realpath(directory)}/"
    for process in (pid, *descendants(pid)):
        with suppress(OSError):
            for number in os.listdir(f"/proc/{process}/fd"):
                link = f"/proc/{process}/fd/{number}"
                with suppress(OSError):
                    if os.readlink(link).startswith(prefix) and (file := os.stat(link)).st_nlink == 0:
                        yield file


def _walk(base: int, device: int, skip: str | None = None) -> Iterator[os.stat_result]:
    """`os.walk` fails at the path length limit, and `os.fwalk` needs a descriptor and a stack frame for each level."""
    pending = ["."]
    while pending:
        path = pending.pop()
        with suppress(OSError):
            directory = os.open(path, _DIRECTORY, dir_fd=base)
            try:
                if len(path) > _MAX_PATH_LENGTH:
                    yield from _walk(directory, device)
                    continue
                for name, file in _entries(directory):
                    if stat.S_ISDIR(file.st_mode):
                        if file.st_dev != device or (path, name) == (".", skip):
                            continue
                        pending.append(f"{path}/{name}")
                    yield file
            finally:
                os.close(directory)


def _entries(directory: int) -> Iterator[tuple[str, os.stat_result]]:
    with os.scandir(directory) as entries:
        for entry in entries:
            with suppress(OSError):
                yield entry.name, entry.stat(follow_symlinks=False)
