"""Put shipped files and archives in a working directory. This runs as the container's own user."""

import encodings.cp437  # noqa: F401
import gzip  # noqa: F401  (Both load on first use, when that user may no longer be able to read Python's files.)
import os
import shutil
import stat
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from .beneath import directory_beneath, steps
from .messages import Shipment

MAX_UNPACKED_BYTES = 8 * 2**30
MAX_ENTRIES = 500_000
_MAX_LINK_BYTES = 4096
_MADE_ON_WINDOWS = 0
_UTF8_NAME = 0x800


def deliver(shipment: Shipment, blob: IO[bytes], work: str) -> None:
    """Links in an archive are made, but never followed, so nothing is written outside `work`."""
    if not shipment.unpack:
        _Destination(work, []).file(shipment.name, blob, shipment.executable)
        return
    destination = _Destination(work, steps(shipment.name))
    destination.directory(".")
    # Tar comes first, since a plain tar that ends with a zip file also passes for a zip.
    if tarfile.is_tarfile(blob):
        _unpack_tar(blob, destination)
    elif zipfile.is_zipfile(blob):
        _unpack_zip(blob, destination)
    else:
        raise ValueError("it is not a zip file or a tar file (plain, gzip, bzip2 or xz)")


class _Destination:
    def __init__(self, work: str, prefix: list[str]) -> None:
        self._work = work
        self._prefix = prefix
        self._bytes = 0
        self._entries = 0

    def admit(self, size: int) -> None:
        """Both libraries give no more of an entry than its stated size."""
        self._bytes += size
        self._entries += 1
        if self._bytes > MAX_UNPACKED_BYTES or self._entries > MAX_ENTRIES:
            raise ValueError(f"it holds more than {MAX_UNPACKED_BYTES >> 30} GiB or {MAX_ENTRIES:,} entries")

    def directory(self, path: str) -> None:
        with directory_beneath(self._work, self._prefix + steps(path), create=True):
            pass

    def file(self, path: str, content: IO[bytes], executable: bool, modified: float | None = None) -> None:
        with self._vacant(path) as (directory, name):
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with open(os.open(name, flags, 0o777 if executable else 0o666, dir_fd=directory), "wb") as file:
                shutil.copyfileobj(content, file)
            if modified is not None:
                os.utime(name, (modified, modified), dir_fd=directory)

    def symbolic_link(self, path: str, target: str) -> None:
        with self._vacant(path) as (directory, name):
            os.symlink(target, name, dir_fd=directory)

    def hard_link(self, path: str, target: str) -> None:
        with self._parent(target) as (source, original), self._vacant(path) as (directory, name):
            os.link(original, name, src_dir_fd=source, dst_dir_fd=directory, follow_symlinks=False)

    @contextmanager
    def _parent(self, path: str) -> Iterator[tuple[int, str]]:
        names = steps(path)
        if not names:
            raise ValueError(f'"{path}" is not a name for a file')
        with directory_beneath(self._work, self._prefix + names[:-1], create=True) as directory:
            yield directory, names[-1]

    @contextmanager
    def _vacant(self, path: str) -> Iterator[tuple[int, str]]:
        with self._parent(path) as (directory, name):
            with suppress(FileNotFoundError):
                os.unlink(name, dir_fd=directory)
            yield directory, name


def _unpack_tar(blob: IO[bytes], destination: _Destination) -> None:
    with tarfile.open(fileobj=blob) as archive:
        for entry in archive:
            destination.admit(entry.size)
            if entry.isdir():
                destination.directory(entry.name)
            elif entry.issym():
                destination.symbolic_link(entry.name, entry.linkname)
            elif entry.islnk():
                destination.hard_link(entry.name, entry.linkname)
            elif content := archive.extractfile(entry):
                destination.file(entry.name, content, bool(entry.mode & stat.S_IXUSR), entry.mtime)
            else:
                raise ValueError(f'"{entry.name}" is a device or a pipe')


def _unpack_zip(blob: IO[bytes], destination: _Destination) -> None:
    with zipfile.ZipFile(blob) as archive:
        for entry in archive.infolist():
            destination.admit(entry.file_size)
            mode = entry.external_attr >> 16
            path = _zip_path(entry)
            if path.endswith("/"):
                destination.directory(path)
                continue
            with archive.open(entry) as content:
                if stat.S_ISLNK(mode):
                    destination.symbolic_link(path, os.fsdecode(content.read(_MAX_LINK_BYTES)))
                else:
                    destination.file(path, content, bool(mode & stat.S_IXUSR))


def _zip_path(entry: zipfile.ZipInfo) -> str:
    if entry.create_system == _MADE_ON_WINDOWS:
        return entry.filename.replace("\\", "/")
    # On Linux and macOS, `zip` stores the file system's own bytes, which zipfile takes for a DOS code page.
    return entry.filename if entry.flag_bits & _UTF8_NAME else os.fsdecode(entry.orig_filename.encode("cp437"))
