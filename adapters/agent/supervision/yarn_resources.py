"""Use the node's cache for a YARN container's local resources. This runs as the container's user.

The container's own script can put every resource in place, and reports any fault (`yarn/launch_script.py`). This module
only saves it work, and saves the disk: it lends it archives from the cache, and afterwards removes its large copies.
"""

import os
import stat
from contextlib import suppress

from .archive_copies import lend
from .messages import DISK_ERRORS, PLACED_VARIABLE, CacheEntry, ContainerPaths, LaunchSpec, YarnResource
from .safe_paths import open_directory_inside, path_parts

_KEPT_BYTES = 2**20
"""A smaller copy stays in a finished container's directory, since configuration files help to explain a failure."""


def lend_archives(spec: LaunchSpec) -> dict[str, str]:
    """Returns the variable that tells the script which resources are already in place."""
    work = ContainerPaths(spec.root).work
    placed = [
        str(number)
        for number, resource in enumerate(spec.resources)
        if resource.entry and _lend(resource, resource.entry, work, spec.loan(len(spec.files) + number))
    ]
    return {PLACED_VARIABLE: " ".join(placed)} if placed else {}


def _lend(resource: YarnResource, entry: CacheEntry, work: str, loan: str) -> bool:
    try:
        names = path_parts(resource.name)
        with open(resource.path, "rb") as archive:
            is_as_submitted = int(os.fstat(archive.fileno()).st_mtime) == resource.modified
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
                if is_large_file and int(found.st_mtime) == resource.modified:
                    os.unlink(name, dir_fd=directory)
