"""Give a container a private copy of an unpacked archive, and take it back afterwards. This runs as its user.

An archive is unpacked once, into the node's cache. Containers never use that tree, because a write by one would reach
the others: each gets a real directory of its own, in which anything works. When the container ends, whatever it added
or changed stays in its directory, and the rest returns to the cache as a spare copy. The next container takes the
spare with one rename, checks it against its manifest, and copies only the files that are missing.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from typing import IO

from . import manifests
from .cache_entries import BUILD, LENT, MANIFEST, SPARE, TREE, Build, current_build, discard, remove
from .manifests import SELF, TOP, Manifest, decode_listing, list_directory
from .messages import DISK_ERRORS, CachedFile, CacheEntry
from .safe_paths import open_directory_inside, path_parts
from .tree_copies import SourceChangedError, restore
from .unpacking import localize, unpack

SMALL_BYTES = 16 * 2**20
"""A copy that takes less than this stays whole in its container's directory."""
_BLOCK_BYTES = 4096
_TRIES = 2


def provide(file: CachedFile, blob: IO[bytes], work: str, loan: str) -> None:
    """Put a shipped file or archive in `work`. `loan` names this use of it, among all on the node."""
    if not (file.entry and lend(file.entry, blob, work, path_parts(file.name), loan)):
        blob.seek(0)
        localize(file, blob, work)


def loans(entry: CacheEntry, loan: str) -> list[str]:
    """The names of the manifests of a copy that can be returned. There is one at most."""
    with suppress(OSError):
        return [name for name in os.listdir(entry.path) if name.startswith(f"{LENT}{loan}-")]
    return []


def lend(entry: CacheEntry, blob: IO[bytes], work: str, names: list[str], loan: str) -> bool:
    """Put a copy at `work`/`names`. False if the archive has to be unpacked there instead."""
    target = os.path.join(work, *names)
    with open_directory_inside(work, names[:-1], create=True):
        if os.path.lexists(target):
            return False  # It adds to what an earlier file or archive put there.
    for _ in range(_TRIES):
        try:
            build = current_build(entry, partial(_unpack, blob))
            return _copy(entry, build, os.fsencode(target), loan)
        except SourceChangedError:
            discard(entry, build)
        except OSError as error:
            if error.errno in DISK_ERRORS:
                raise
            # A tree cannot be copied if its owner may not read a file of it, or if a path is very long.
            remove(target)
            break
        remove(target)
    return False


def _unpack(blob: IO[bytes], tree: str) -> None:
    blob.seek(0)
    unpack(blob, tree, [])


def _copy(entry: CacheEntry, build: Build, target: bytes, loan: str) -> bool:
    known = _take_spare(entry, build, target)
    size = 0 if known else _size(build.manifest)
    if not known:
        disk = os.statvfs(entry.path)
        if 2 * size > disk.f_bavail * disk.f_frsize:
            # The disk may not hold the archive twice, and running the job matters more than caching it.
            discard(entry, build)
            with suppress(FileNotFoundError):
                remove(f"{entry.path}/{BUILD}{build.id}")
            return False
        os.mkdir(target)
    manifest = restore(os.fsencode(build.tree), build.manifest, target, known or {})
    if known or (size >= SMALL_BYTES and manifests.shows_mapped_writes(entry.path)):
        manifests.save(manifest, os.fsencode(f"{entry.path}/{LENT}{loan}-{build.id}"))
    return True


def _size(manifest: Manifest) -> int:
    """Roughly what a tree takes on a disk."""
    return sum(
        max(each.size, _BLOCK_BYTES) for listing in manifest.values() for each in decode_listing(listing).values()
    )


def _take_spare(entry: CacheEntry, build: Build, target: bytes) -> Manifest | None:
    """Move a spare copy to `target`, and return its manifest. Other containers and the agent may get there first."""
    spares = (f"{entry.path}/{name}" for name in os.listdir(entry.path) if name.startswith(f"{SPARE}{build.id}-"))
    for spare in spares:
        if manifest := manifests.load(os.fsencode(f"{spare}/{MANIFEST}")):
            with suppress(FileNotFoundError):
                os.rename(f"{spare}/{TREE}", target)
                with suppress(OSError):
                    remove(spare)
                if stat.S_ISDIR(os.lstat(target).st_mode):
                    return manifest
                os.unlink(target)
    return None


class Return:
    """The return of one copy to the cache. Making it only reads, and raises if the copy cannot be returned."""

    def __init__(self, entry: CacheEntry, lent: str, target: str) -> None:
        self._lent, self._target = os.fsencode(f"{entry.path}/{lent}"), os.fsencode(target)
        loan, _, build_id = lent.removeprefix(LENT).rpartition("-")
        self._spare = os.fsencode(f"{entry.path}/{SPARE}{build_id}-{loan}")
        self._own = self._target + os.fsencode(f".{loan}")
        """Where the container's own files gather, until this directory replaces the copy."""
        manifest = manifests.load(self._lent)
        if not manifest or os.lstat(target).st_ino != decode_listing(manifest[TOP])[SELF].inode:
            raise ValueError("the container replaced it")
        self._changes = list(self._find_changes(manifest))

    def carry_out(self) -> None:
        """Leave only the container's own files at the target. If this raises, they are still where it put them."""
        with ExitStack() as undo:

            def move(source: bytes, destination: bytes) -> None:
                os.rename(source, destination)
                undo.callback(os.rename, destination, source)

            os.mkdir(self._own)
            undo.callback(self._remove_empty_directories)
            for path, name in self._changes:
                source, destination = os.path.join(self._target, path), os.path.join(self._own, path)
                os.makedirs(destination, exist_ok=True)
                os.chmod(source, stat.S_IRWXU)
                move(source + b"/" + name, destination + b"/" + name)
            os.mkdir(self._spare)
            move(self._target, os.path.join(self._spare, TREE.encode()))
            move(self._own, self._target)
            # Only now can another container take the spare.
            os.rename(self._lent, os.path.join(self._spare, MANIFEST.encode()))
            undo.pop_all()

    def _find_changes(self, manifest: Manifest) -> Iterator[tuple[bytes, bytes]]:
        """The directory and name of everything that is new or changed. A new directory is not entered."""
        pending = [TOP]
        while pending:
            path = pending.pop()
            before = decode_listing(manifest[path])
            for name, found in decode_listing(list_directory(os.path.join(self._target, path))).items():
                if name == SELF:
                    continue
                if found != before.get(name):
                    yield path, name
                elif stat.S_ISDIR(found.mode):
                    pending.append(path + b"/" + name)

    def _remove_empty_directories(self) -> None:
        for directory, _, _ in os.walk(self._own, topdown=False):
            os.rmdir(directory)
