"""Record what a directory tree holds, so that a later change to it is found without reading any file's content.

A file is identified by its inode and its change time (ctime). The kernel updates that time on every write and every
change of attributes, and no program can set it back. `shows_mapped_writes` tests for the one exception.
"""

import mmap
import os
import stat
import time
from typing import NamedTuple

import msgspec

TOP = b"."
SELF = b"."
"""The name under which a listing describes the directory itself."""
_MAX_FILE_BYTES = 2**28
_TICK_SECONDS = 0.002
_MAX_TICKS = 1000


class Stamp(NamedTuple):
    mode: int
    inode: int
    group: int
    size: int = 0
    links: int = 0
    modified_ns: int = 0
    changed_ns: int = 0


Listing = dict[bytes, Stamp]
Manifest = dict[bytes, bytes]
"""Each directory's encoded `Listing`, by its path from `TOP`, parents first. Decoded, it would take far more memory."""

decode_listing = msgspec.msgpack.Decoder(Listing).decode


def stamp(found: os.stat_result) -> Stamp:
    return Stamp._make(_fields(found))


def list_directory(path: bytes) -> bytes:
    """An encoded `Listing`. A subdirectory's mode and times are only in its own listing."""
    directory = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        listing = {SELF: _fields(os.fstat(directory))}
        for name in sorted(os.listdir(path)):
            found = os.lstat(name, dir_fd=directory)
            is_directory = stat.S_ISDIR(found.st_mode)
            listing[name] = (stat.S_IFDIR, found.st_ino, found.st_gid) if is_directory else _fields(found)
    finally:
        os.close(directory)
    return msgspec.msgpack.encode(listing)


def scan(root: bytes) -> Manifest:
    manifest, pending = Manifest(), [TOP]
    while pending:
        path = pending.pop()
        manifest[path] = list_directory(os.path.join(root, path))
        listing = decode_listing(manifest[path])
        pending += (path + b"/" + name for name, each in listing.items() if name != SELF and stat.S_ISDIR(each.mode))
    return manifest


def matches(root: bytes, manifest: Manifest) -> bool:
    try:
        return all(list_directory(os.path.join(root, path)) == listing for path, listing in manifest.items())
    except OSError:
        return False


def save(manifest: Manifest, path: bytes) -> None:
    """Write it, and wait for the file system's clock to tick, so that any later change to the tree has a later time."""
    with open(path, "wb") as file:
        file.write(msgspec.msgpack.encode(manifest))
    written_ns = os.stat(path).st_ctime_ns
    for _ in range(_MAX_TICKS):
        os.utime(path)
        if os.stat(path).st_ctime_ns != written_ns:
            return
        time.sleep(_TICK_SECONDS)


def shows_mapped_writes(directory: str) -> bool:
    """Whether a write through `mmap` changes a file's times here. On tmpfs it does not, if the page was read first."""
    with open(f"{directory}/probe-{os.getpid()}", "w+b", buffering=0) as file:
        os.unlink(file.name)
        file.write(b"\0")
        with mmap.mmap(file.fileno(), 1) as mapped:
            os.utime(file.fileno(), (0, 0))
            mapped[0] += 1
        return os.fstat(file.fileno()).st_mtime != 0


def load(path: bytes) -> Manifest | None:
    """None if it is missing or damaged."""
    try:
        with open(path, "rb") as file:
            data = file.read(min(os.fstat(file.fileno()).st_size, _MAX_FILE_BYTES))
        manifest = msgspec.msgpack.decode(data, type=Manifest)
    except (OSError, msgspec.DecodeError):
        return None
    return manifest if TOP in manifest else None


def _fields(found: os.stat_result) -> tuple[int, ...]:
    """A `Stamp` as a plain tuple, which is much quicker to make."""
    return (
        found.st_mode,
        found.st_ino,
        found.st_gid,
        found.st_size,
        found.st_nlink,
        found.st_mtime_ns,
        found.st_ctime_ns,
    )
