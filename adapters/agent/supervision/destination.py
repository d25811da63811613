"""Writes an archive's entries into a directory as GNU tar does for an ordinary user, and never outside it."""

import errno
import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, NamedTuple

from .beneath import directory_beneath, steps

_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_MOST_LINKS = 40
"""In one path, as on Linux."""
_COPY_BYTES = 2**16


class Attributes(NamedTuple):
    mode: int
    """The umask applies, and the set-id and sticky bits are dropped."""
    modified_ns: int | None = None


class _Place(NamedTuple):
    directory: int
    name: str
    path: tuple[str, ...]
    """From the destination, with links resolved."""


class Destination:
    """An entry replaces an earlier one of the same name. Call `finish` after the last."""

    def __init__(self, work: str, prefix: list[str]) -> None:
        self._work, self._prefix = work, prefix
        self._directories: dict[tuple[str, ...], Attributes] = {}
        self._umask = os.umask(0o077)
        os.umask(self._umask)
        with directory_beneath(work, prefix, create=True):
            pass

    def directory(self, path: str, attributes: Attributes) -> None:
        if not steps(path):
            self._directories[()] = attributes
            return
        with self._find(path) as place:
            existing = _status(place)
            if not existing or not stat.S_ISDIR(existing.st_mode):
                self._remove(place)
                os.mkdir(place.name, dir_fd=place.directory)
            self._directories[place.path] = attributes

    def file(self, path: str, content: IO[bytes], attributes: Attributes) -> None:
        with self._new_file(path, attributes) as file:
            shutil.copyfileobj(content, file, _COPY_BYTES)

    def sparse_file(self, path: str, pieces: Iterable[tuple[int, bytes]], size: int, attributes: Attributes) -> None:
        """Each piece is an offset and the data there. The rest of the file takes no room."""
        with self._new_file(path, attributes) as file:
            for offset, data in pieces:
                file.seek(offset)
                file.write(data)
            file.truncate(size)

    def pipe(self, path: str, attributes: Attributes) -> None:
        with self._replacing(path, attributes) as place:
            os.mkfifo(place.name, attributes.mode & 0o777, dir_fd=place.directory)

    def symbolic_link(self, path: str, target: str, attributes: Attributes) -> None:
        with self._replacing(path, attributes) as place:
            os.symlink(target, place.name, dir_fd=place.directory)

    def hard_link(self, path: str, target: str) -> None:
        with self._find(target) as source, self._find(path) as place:
            if not _status(source):
                raise ValueError(f'"{path}" is a hard link to "{target}", which does not come before it')
            # tar stores a file that it was given twice as a link to itself.
            if source.path != place.path:
                self._remove(place)
                os.link(
                    source.name,
                    place.name,
                    src_dir_fd=source.directory,
                    dst_dir_fd=place.directory,
                    follow_symlinks=False,
                )

    def finish(self) -> None:
        """Directories get their modes and dates last, since writing in one needs permission and changes its date."""
        for path, attributes in self._directories.items():
            with directory_beneath(self._work, [*self._prefix, *path]) as directory:
                os.chmod(directory, attributes.mode & 0o777 & ~self._umask | stat.S_IRUSR | stat.S_IXUSR)
                _set_date(_Place(directory, ".", path), attributes)

    @contextmanager
    def _new_file(self, path: str, attributes: Attributes) -> Iterator[IO[bytes]]:
        with self._replacing(path, attributes) as place:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with open(os.open(place.name, flags, attributes.mode & 0o777, dir_fd=place.directory), "wb") as file:
                yield file

    @contextmanager
    def _replacing(self, path: str, attributes: Attributes) -> Iterator[_Place]:
        with self._find(path) as place:
            self._remove(place)
            yield place
            _set_date(place, attributes)

    def _remove(self, place: _Place) -> None:
        if not (existing := _status(place)):
            return
        if stat.S_ISDIR(existing.st_mode):
            os.rmdir(place.name, dir_fd=place.directory)
            self._directories.pop(place.path, None)
        else:
            os.unlink(place.name, dir_fd=place.directory)

    @contextmanager
    def _find(self, path: str) -> Iterator[_Place]:
        """Open the path's parent, making missing directories and following only links that stay inside."""
        names = steps(path)
        if not names:
            raise ValueError(f'"{path}" is not a name for a file')
        ahead, reached, links = names[-2::-1], list[str](), 0
        with directory_beneath(self._work, self._prefix) as root:
            directory = os.dup(root)
        try:
            while ahead:
                name = ahead.pop()
                target = _link_target(directory, name)
                if (name == ".." and not reached) or (target or "").startswith("/"):
                    raise ValueError(f'"{path}" leads outside the directory, through a symbolic link')
                if target is not None:
                    if (links := links + 1) > _MOST_LINKS:
                        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
                    ahead += [step for step in reversed(target.split("/")) if step not in ("", ".")]
                    continue
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=directory)
                parent, directory = directory, os.open(name, _DIRECTORY, dir_fd=directory)
                os.close(parent)
                reached = reached[:-1] if name == ".." else [*reached, name]
            yield _Place(directory, names[-1], (*reached, names[-1]))
        finally:
            os.close(directory)


def _status(place: _Place) -> os.stat_result | None:
    with suppress(FileNotFoundError):
        return os.lstat(place.name, dir_fd=place.directory)
    return None


def _link_target(directory: int, name: str) -> str | None:
    with suppress(OSError):
        return os.readlink(name, dir_fd=directory)
    return None


def _set_date(place: _Place, attributes: Attributes) -> None:
    if (time := attributes.modified_ns) is not None:
        with suppress(OverflowError):
            os.utime(place.name, ns=(time, time), dir_fd=place.directory, follow_symlinks=False)
