"""Reads and lists a container's working directory, with no more rights than the container had.

The agent may be root. So it follows no link, and opens only what belongs to the container's account: that rules out a
hard link to another user's file, and another user's folder that was moved here.
"""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

from clew.adapters.agent.supervision.yarn_launch import TOKENS_PREFIX
from clew.adapters.file_names import from_text, to_text
from clew.core.containers.file_listing import FileEntry, FileKind, Parts, split_path
from clew.core.errors import InvalidRequestError

MAX_FOLDER_ENTRIES = 200_000
_LATEST_TIME = 2**47
"""A job can give its files any date. This one, in the year 6429, can still be shown."""
_NO_LINKS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_NOT_REGULAR = (errno.ELOOP, errno.ENOTDIR, errno.ENXIO)
_KINDS = {stat.S_IFREG: FileKind.FILE, stat.S_IFDIR: FileKind.FOLDER, stat.S_IFLNK: FileKind.LINK}


class WorkFiles:
    """A `FileTree`. Paths are in the form that `file_names.to_text` gives."""

    def __init__(self, work: str) -> None:
        self._work = work
        self._owner: int | None = None

    def open(self, path: str) -> int:
        """A descriptor for a regular file. Raises FileNotFoundError if nothing has this name."""
        refusal = InvalidRequestError(
            f'"{path}" is not a regular file of the container. Give a path inside its working directory, without links.'
        )
        try:
            *parents, name = split_path(path)
            with self._folder(tuple(parents)) as folder:
                file = os.open(from_text(name), _NO_LINKS, dir_fd=folder)
        except ValueError:
            raise refusal from None
        except OSError as error:
            if error.errno in _NOT_REGULAR:
                raise refusal from None
            raise
        if self._kind(os.fstat(file)) is not FileKind.FILE:
            os.close(file)
            raise refusal
        return file

    def entry(self, parts: Parts) -> FileEntry | None:
        try:
            with self._folder(parts[:-1]) as folder:
                found = os.lstat(from_text(parts[-1]) if parts else ".", dir_fd=folder)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENAMETOOLONG, *_NOT_REGULAR):
                return None
            raise
        kind = self._kind(found)
        is_file = kind is FileKind.FILE
        return FileEntry(
            path="/".join(parts),
            kind=kind,
            size=found.st_size if is_file else 0,
            modified_time=0 if kind is FileKind.OTHER else min(max(found.st_mtime_ns // 1_000_000, 0), _LATEST_TIME),
            executable=is_file and bool(found.st_mode & stat.S_IXUSR),
        )

    def names(self, folder: Parts) -> list[str]:
        try:
            with self._folder(folder) as opened, os.scandir(opened) as entries:
                names = [each.name for each in islice(entries, MAX_FOLDER_ENTRIES + 1)]
        except FileNotFoundError:
            return []
        if len(names) > MAX_FOLDER_ENTRIES:
            raise InvalidRequestError(
                f'"{"/".join(folder) or "."}" has over {MAX_FOLDER_ENTRIES:,} entries, which are too many to list. '
                "Fetch its files by name, or have the job write an archive."
            )
        shown = names if folder else (name for name in names if not name.startswith(TOKENS_PREFIX))
        return [name if name.isascii() else to_text(name) for name in shown]

    @contextmanager
    def _folder(self, parts: Parts) -> Iterator[int]:
        folder = os.open(self._work, _NO_LINKS | os.O_DIRECTORY)
        try:
            self._owner = os.fstat(folder).st_uid
            for name in parts:
                parent, folder = folder, os.open(from_text(name), _NO_LINKS | os.O_DIRECTORY, dir_fd=folder)
                os.close(parent)
                if self._kind(os.fstat(folder)) is not FileKind.FOLDER:
                    raise NotADirectoryError(errno.ENOTDIR, "It belongs to another account")
            yield folder
        finally:
            os.close(folder)

    def _kind(self, found: os.stat_result) -> FileKind:
        if self._owner not in (0, found.st_uid):
            return FileKind.OTHER
        return _KINDS.get(stat.S_IFMT(found.st_mode), FileKind.OTHER)
