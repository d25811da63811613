"""Make a directory an exact copy of a cached tree, by copying only what it lacks or has changed."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack

from .cache_entries import remove
from .manifests import SELF, Manifest, Stamp, decode_listing, list_directory, stamp

_BLOCK_BYTES = 512
_PIECE_BYTES = 2**20


class SourceChangedError(Exception):
    """A file of the cached tree differs from its manifest."""


def restore(source: bytes, wanted: Manifest, target: bytes, known: Manifest) -> Manifest:
    """Make `target` equal to `source` as `wanted` describes it, and return the target's new manifest.

    `known` is the target's manifest from when it was last equal. It is empty for an empty target.
    """
    result, touched = Manifest(), []
    first_links: dict[int, bytes] = {}
    for path, listing in wanted.items():
        origin, directory = os.path.join(source, path), os.path.join(target, path)
        result[path] = list_directory(directory)
        if result[path] == known.get(path):
            continue
        entries, before = decode_listing(listing), decode_listing(known[path]) if path in known else {}
        touched.append((path, entries.pop(SELF)))
        os.chmod(directory, stat.S_IRWXU)
        if before:
            _remove_extended_attributes(directory)
        for name, found in decode_listing(result[path]).items():
            if name in entries and found == before.get(name):
                del entries[name]
            elif name != SELF:
                remove(directory + b"/" + name)
        for name, entry in entries.items():
            _copy(origin + b"/" + name, entry, directory + b"/" + name, first_links)
    for path, own in touched:
        directory = os.path.join(target, path)
        os.chmod(directory, stat.S_IMODE(own.mode))
        os.utime(directory, ns=(own.modified_ns, own.modified_ns))
        result[path] = list_directory(directory)
    return result


def _remove_extended_attributes(directory: bytes) -> None:
    """Archives set none, so these are an earlier container's. Security labels are the system's own."""
    for name in os.listxattr(directory) if hasattr(os, "listxattr") else ():
        if not name.startswith("security."):
            os.removexattr(directory, name)


def _copy(source: bytes, entry: Stamp, target: bytes, first_links: dict[int, bytes]) -> None:
    if stat.S_ISDIR(entry.mode):
        os.mkdir(target, stat.S_IRWXU)
        return
    if entry.links > 1 and first_links.setdefault(entry.inode, target) != target:
        os.link(first_links[entry.inode], target, follow_symlinks=False)
        return
    try:
        if stat.S_ISLNK(entry.mode):
            os.symlink(os.readlink(source), target)
        elif stat.S_ISFIFO(entry.mode):
            os.mkfifo(target, stat.S_IMODE(entry.mode))
        else:
            _copy_file(source, entry, target)
    finally:
        # After the copy, so that a change during it is noticed. This also explains a failure to read the source.
        _require_unchanged(source, entry)
    os.utime(target, ns=(entry.modified_ns, entry.modified_ns), follow_symlinks=False)


def _require_unchanged(source: bytes, entry: Stamp) -> None:
    try:
        if stamp(os.lstat(source)) != entry:
            raise SourceChangedError
    except OSError as error:
        raise SourceChangedError from error


def _copy_file(source: bytes, entry: Stamp, target: bytes) -> None:
    with ExitStack() as stack:
        stack.callback(os.close, reader := os.open(source, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK))
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        stack.callback(os.close, writer := os.open(target, flags, stat.S_IMODE(entry.mode)))
        if entry.size > _PIECE_BYTES and os.fstat(reader).st_blocks * _BLOCK_BYTES < entry.size:
            os.ftruncate(writer, entry.size)
            for start, end in _data_ranges(reader):
                _copy_range(reader, writer, start, end)
        else:
            _copy_range(reader, writer, 0, entry.size)


def _data_ranges(file: int) -> Iterator[tuple[int, int]]:
    """The parts of a sparse file that are not holes."""
    end = 0
    try:
        while True:
            start = os.lseek(file, end, os.SEEK_DATA)
            yield start, (end := os.lseek(file, start, os.SEEK_HOLE))
    except OSError as error:
        if error.errno != errno.ENXIO:
            raise


def _copy_range(reader: int, writer: int, offset: int, end: int) -> None:
    while offset < end:
        if hasattr(os, "copy_file_range"):
            # XFS, Btrfs and ZFS share the blocks, so that the copy takes no space.
            copied = os.copy_file_range(reader, writer, end - offset, offset, offset)
        else:
            copied = os.pwrite(writer, os.pread(reader, min(end - offset, _PIECE_BYTES), offset), offset)
        if not copied:
            raise SourceChangedError
        offset += copied
