"""Use the node's cache for a YARN container's local resources. This runs as the container's user.

The container's own script can put every resource in place, and reports any fault (`yarn/launch_script.py`). This module
only saves it work, and saves the disk: it lends it archives from the cache, and afterwards removes its large copies.
"""

import os
import stat
from contextlib import suppress

from .archive_copies import lend
from .messages import DISK_ERRORS, CacheEntry, ContainerPaths, LaunchSpec, YarnResource
from .safe_paths import open_directory_inside, path_parts
from .yarn_launch import FETCHED_FOLDER, PLACED_VARIABLE

_KEPT_BYTES = 2**20
"""A smaller copy stays in a finished container's directory, since configuration files help to explain a failure."""


def lend_archives(spec: LaunchSpec) -> dict[str, str]:
    """Returns the variable that tells the script which resources are already in place."""
    work = ContainerPaths(spec.root).work
    placed = [
        str(number)
        for number, resource in enumerate(spec.resources)
        if resource.entry and _lend(resource, resource.entry, number, work, spec.loan(len(spec.files) + number))
    ]
    return {PLACED_VARIABLE: " ".join(placed)} if placed else {}


def _lend(resource: YarnResource, entry: CacheEntry, number: int, work: str, loan: str) -> bool:
    try:
        names = path_parts(resource.name)
        with open(f"{work}/{FETCHED_FOLDER}/{number}" if resource.is_remote else resource.source, "rb") as archive:
            is_as_submitted = _has_timestamp(os.fstat(archive.fileno()), resource)
            return is_as_submitted and lend(entry, archive, work, names, loan)
    except Exception as error:  # Each decompressor has errors of its own.
        if isinstance(error, OSError) and error.errno in DISK_ERRORS:
            raise
        return False


def remove_large_copies(spec: LaunchSpec) -> None:
    """Remove those that the container did not change. The script gave each its original's date."""
    for resource in spec.resources:
        with suppress(OSError, ValueError):
            *parents, name = path_parts(resource.name)
            with open_directory_inside(ContainerPaths(spec.root).work, parents) as directory:
                found = os.lstat(name, dir_fd=directory)
                is_large_file = stat.S_ISREG(found.st_mode) and found.st_size > _KEPT_BYTES
                if is_large_file and _has_timestamp(found, resource):
                    os.unlink(name, dir_fd=directory)


def _has_timestamp(found: os.stat_result, resource: YarnResource) -> bool:
    """To the second, since some versions of Java read no more of a local file's time."""
    return int(found.st_mtime) == resource.timestamp // 1000
