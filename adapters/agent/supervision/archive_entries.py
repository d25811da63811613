"""Write an archive's entries into a directory as GNU tar does for an ordinary user, and never outside it."""

import errno
import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, NamedTuple

from .safe_paths import open_directory_inside, path_parts

_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_MAX_LINKS = 40
"""The most symbolic links to follow in one path, as on Linux."""
_COPY_BYTES = 2**16


class Attributes(NamedTuple):
    mode: int
    """The umask applies, and the set-id and sticky bits are dropped."""
    modified_ns: int | None = None


class _Location(NamedTuple):
    directory: int
    name: str
    path: tuple[str, ...]
    """Relative to the destination directory, with links resolved."""


class EntryWriter:
    """An entry replaces an earlier one of the same name. Call `finish` after the last."""

    def __init__(self, work: str, prefix: list[str]) -> None:
        self._work, self._prefix = work, prefix
        self._directories: dict[tuple[str, ...], Attributes] = {}
        self._umask = os.umask(0o077)
        os.umask(self._umask)
        with open_directory_inside(work, prefix, create=True):
            pass

    def directory(self, path: str, attributes: Attributes) -> None:
        if not path_parts(path):
            self._directories[()] = attributes
            return
        with self._resolve(path) as location:
            existing = _lstat(location)
            if not existing or not stat.S_ISDIR(existing.st_mode):
                self._remove(location)
                os.mkdir(location.name, dir_fd=location.directory)
            self._directories[location.path] = attributes

    def file(self, path: str, content: IO[bytes], attributes: Attributes) -> None:
        with self._new_file(path, attributes) as file:
            shutil.copyfileobj(content, file, _COPY_BYTES)

    def sparse_file(self, path: str, pieces: Iterable[tuple[int, bytes]], size: int, attributes: Attributes) -> None:
        """Each piece is an offset and the data there. The rest of the file is left as holes."""
        with self._new_file(path, attributes) as file:
            for offset, data in pieces:
                file.seek(offset)
                file.write(data)
            file.truncate(size)

    def pipe(self, path: str, attributes: Attributes) -> None:
        with self._replacing(path, attributes) as location:
            os.mkfifo(location.name, attributes.mode & 0o777, dir_fd=location.directory)

    def symbolic_link(self, path: str, target: str, attributes: Attributes) -> None:
        with self._replacing(path, attributes) as location:
            os.symlink(target, location.name, dir_fd=location.directory)

    def hard_link(self, path: str, target: str) -> None:
        with self._resolve(target) as source, self._resolve(path) as location:
            if not _lstat(source):
                raise ValueError(f'"{path}" is a hard link to "{target}", which does not come before it')
            # tar stores a file that it was given twice as a link to itself.
            if source.path != location.path:
                self._remove(location)
                os.link(
                    source.name,
                    location.name,
                    src_dir_fd=source.directory,
                    dst_dir_fd=location.directory,
                    follow_symlinks=False,
                )

    def finish(self) -> None:
        """Directories get their modes and dates last, since writing in one needs permission and changes its date."""
        for path, attributes in self._directories.items():
            with open_directory_inside(self._work, [*self._prefix, *path]) as directory:
                os.chmod(directory, attributes.mode & 0o777 & ~self._umask | stat.S_IRUSR | stat.S_IXUSR)
                _set_date(_Location(directory, ".", path), attributes)

    @contextmanager
    def _new_file(self, path: str, attributes: Attributes) -> Iterator[IO[bytes]]:
        with self._replacing(path, attributes) as location:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with open(os.open(location.name, flags, attributes.mode & 0o777, dir_fd=location.directory), "wb") as file:
                yield file

    @contextmanager
    def _replacing(self, path: str, attributes: Attributes) -> Iterator[_Location]:
        with self._resolve(path) as location:
            self._remove(location)
            yield location
            _set_date(location, attributes)

    def _remove(self, location: _Location) -> None:
        if not (existing := _lstat(location)):
            return
        if stat.S_ISDIR(existing.st_mode):
            os.rmdir(location.name, dir_fd=location.directory)
            self._directories.pop(location.path, None)
        else:
            os.unlink(location.name, dir_fd=location.directory)

    @contextmanager
    def _resolve(self, path: str) -> Iterator[_Location]:
        """Open the path's parent, making missing directories and following only links that stay inside."""
        names = path_parts(path)
        if not names:
            raise ValueError(f'"{path}" is not a name for a file')
        remaining, resolved, links = names[-2::-1], list[str](), 0
        with open_directory_inside(self._work, self._prefix) as root:
            directory = os.dup(root)
        try:
            while remaining:
                name = remaining.pop()
                target = _link_target(directory, name)
                if (name == ".." and not resolved) or (target or "").startswith("/"):
                    raise ValueError(f'"{path}" leads outside the directory, through a symbolic link')
                if target is not None:
                    if (links := links + 1) > _MAX_LINKS:
                        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
                    remaining += [step for step in reversed(target.split("/")) if step not in ("", ".")]
                    continue
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=directory)
                parent, directory = directory, os.open(name, _DIRECTORY, dir_fd=directory)
                os.close(parent)
                resolved = resolved[:-1] if name == ".." else [*resolved, name]
            yield _Location(directory, names[-1], (*resolved, names[-1]))
        finally:
            os.close(directory)


def _lstat(location: _Location) -> os.stat_result | None:
    with suppress(FileNotFoundError):
        return os.lstat(location.name, dir_fd=location.directory)
    return None


def _link_target(directory: int, name: str) -> str | None:
    with suppress(OSError):
        return os.readlink(name, dir_fd=directory)
    return None


def _set_date(location: _Location, attributes: Attributes) -> None:
    if (time := attributes.modified_ns) is not None:
        with suppress(OverflowError):
            os.utime(location.name, ns=(time, time), dir_fd=location.directory, follow_symlinks=False)
