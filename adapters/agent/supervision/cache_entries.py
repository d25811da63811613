"""Build a tree of files once for each node and user, and check it before each use. This runs as the container's user.

The agent names each entry's directory, and keeps it while a container that uses it lives (`node_cache.py`). It holds:

    building/      A build in progress, or one that was interrupted.
    build-ID/      A finished build: `tree`, and its `manifest`.
    current        A link to the build in use. One that was found changed stays until no container can be using it.
    spare-ID-*/    A private copy of that build that a finished container gave back (`archive_copies.py`).
    lent-*         The manifest of a private copy that a container has.
"""

import fcntl
import os
import pwd
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from . import manifests
from .manifests import Manifest
from .messages import CacheEntry

BUILDING, BUILD, CURRENT, SPARE, LENT = "building", "build-", "current", "spare-", "lent-"
TREE, MANIFEST = "tree", "manifest"


class Build(NamedTuple):
    id: str
    tree: str
    manifest: Manifest


def create(entry: CacheEntry, account: pwd.struct_passwd | None) -> None:
    """Make the entry's directory. Call this before changing to the account."""
    with suppress(FileExistsError):
        os.mkdir(entry.path, 0o700)
    if account:
        os.chown(entry.path, account.pw_uid, account.pw_gid)


def cached(entry: CacheEntry, fill: Callable[[str], None]) -> str:
    """The path of the entry's tree, as it was built. If it is missing or has changed, `fill` builds it first.

    `fill` is given an empty directory, which is moved afterwards. Other containers wait meanwhile. If it raises or is
    killed, the next of them tries.
    """
    build = current_build(entry, fill)
    if not manifests.matches(os.fsencode(build.tree), build.manifest):
        discard(entry, build)
        build = current_build(entry, fill)
    return build.tree


def is_built(entry: CacheEntry) -> bool:
    return _load(entry) is not None


def current_build(entry: CacheEntry, fill: Callable[[str], None]) -> Build:
    """Like `cached`, but the caller must compare whatever it uses with the manifest."""
    with _locked(entry):
        return _load(entry) or _build(entry, fill)


def discard(entry: CacheEntry, build: Build) -> None:
    """Have the next container build the entry again, unless another already has."""
    with _locked(entry):
        if _current_id(entry) == build.id:
            os.unlink(f"{entry.path}/{CURRENT}")


def remove(path: str | bytes) -> None:
    """Remove a file or a tree, if it exists, even if its directories are read-only."""
    path = os.fsdecode(path)
    if os.path.islink(path) or not os.path.isdir(path):
        with suppress(FileNotFoundError):
            os.unlink(path)
        return
    os.chmod(path, stat.S_IRWXU)
    for parent, directories, _ in os.walk(path):
        for directory in (f"{parent}/{name}" for name in directories):
            if not os.path.islink(directory):
                os.chmod(directory, stat.S_IRWXU)
    shutil.rmtree(path)


@contextmanager
def _locked(entry: CacheEntry) -> Iterator[None]:
    directory = os.open(entry.path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(directory, fcntl.LOCK_EX)
        yield
    finally:
        os.close(directory)


def _current_id(entry: CacheEntry) -> str:
    with suppress(OSError):
        return os.readlink(f"{entry.path}/{CURRENT}").removeprefix(BUILD)
    return ""


def _load(entry: CacheEntry) -> Build | None:
    build_id = _current_id(entry)
    # A build is not flushed to the disk, so one from before the machine last started may have lost data.
    if not build_id.startswith(entry.boot):
        return None
    root = f"{entry.path}/{BUILD}{build_id}"
    manifest = manifests.load(os.fsencode(f"{root}/{MANIFEST}"))
    return Build(build_id, f"{root}/{TREE}", manifest) if manifest else None


def _build(entry: CacheEntry, fill: Callable[[str], None]) -> Build:
    building, current = f"{entry.path}/{BUILDING}", f"{entry.path}/{CURRENT}"
    remove(building)
    os.makedirs(f"{building}/{TREE}")
    # After a failure the agent removes what is left. Until then it shows whether this container filled the disk.
    fill(f"{building}/{TREE}")
    manifest = manifests.scan(os.fsencode(f"{building}/{TREE}"))
    manifests.save(manifest, os.fsencode(f"{building}/{MANIFEST}"))
    build_id = entry.boot + os.urandom(8).hex()
    os.rename(building, f"{entry.path}/{BUILD}{build_id}")
    remove(current)
    os.symlink(BUILD + build_id, current)
    return Build(build_id, f"{entry.path}/{BUILD}{build_id}/{TREE}", manifest)
