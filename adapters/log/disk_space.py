"""Keep shipped files from filling a disk, so that the log and the caches can still be written."""

import os
from pathlib import Path

from clew.core.errors import ConflictError
from clew.core.values.units import format_size

RESERVE_BYTES = 256 * 2**20
RESERVE_INODES = 1_000


class NoSpaceError(ConflictError):
    """Storing a file would use space that is reserved for the log."""


def has_space(folder: Path, size: int) -> bool:
    disk = os.statvfs(folder)
    has_inodes = disk.f_favail >= min(RESERVE_INODES, disk.f_files // 4)
    return has_inodes and disk.f_bavail * disk.f_frsize - size >= _reserve(disk)


def require_space(folder: Path, size: int) -> None:
    if not has_space(folder, size):
        reserve = format_size(_reserve(os.statvfs(folder)) >> 20)
        raise NoSpaceError(
            f"The server's disk has no space for the file: {reserve} is reserved for the log. Wait for applications "
            f"that ship files to end, or ask an administrator to free space in {folder}."
        )


def free_bytes(folder: Path) -> int:
    disk = os.statvfs(folder)
    return disk.f_bavail * disk.f_frsize


def _reserve(disk: os.statvfs_result) -> int:
    return min(RESERVE_BYTES, disk.f_blocks * disk.f_frsize // 4)
