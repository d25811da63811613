"""Open a path inside a directory safely, even if a container has put symbolic links there."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def path_parts(path: str) -> list[str]:
    """Split a relative path into names. Raises ValueError if it is absolute or contains "..", and so could escape."""
    names = [name for name in path.split("/") if name not in ("", ".")]
    if path.startswith("/") or ".." in names:
        raise ValueError(f'"{path}" leads outside the directory')
    return names


@contextmanager
def open_directory_inside(root: str, names: list[str], create: bool = False) -> Iterator[int]:
    """A descriptor for `root`/`names`, reached without following a link."""
    directory = os.open(root, _DIRECTORY)
    try:
        for name in names:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=directory)
            parent, directory = directory, os.open(name, _DIRECTORY, dir_fd=directory)
            os.close(parent)
        yield directory
    finally:
        os.close(directory)
