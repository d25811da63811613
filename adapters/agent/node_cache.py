"""The node's cache: downloaded files, and the entries that containers build, such as unpacked archives.

A container builds an entry itself, as its own user (`supervision/cache_entries.py`). This side names the entries, keeps
those that live containers use, and removes the least recently used when the cache is over its size.

An entry's content belongs to a user, and the agent may be root. So the agent follows no link in one, and moves what it
removes out of the entry first.
"""

import hashlib
import logging
import os
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from clew.adapters.agent.blob_cache import BlobCache
from clew.adapters.agent.disk_usage import DiskUsage, tree, usage
from clew.adapters.agent.removal import Removable, remove_trees
from clew.adapters.agent.supervision.cache_entries import BUILD, BUILDING, CURRENT, MANIFEST, SPARE
from clew.adapters.agent.supervision.messages import CacheEntry
from clew.adapters.agent.work_dir import WorkDir

log = logging.getLogger(__name__)

KEEP_SPARES_SECONDS = 30.0
"""How long an archive keeps more than one spare copy, for the next tasks of an array."""
_TRIM_EVERY_SECONDS = 10.0
_MAX_CPU_SHARE = 0.05
"""Trimming visits every entry, so a cache with very many is trimmed less often."""
_TRASH = "trash-"


class _Item(NamedTuple):
    used: float
    removable: Removable


class NodeCache:
    """Thread-safe. Only `entry`, `building`, `pin`, `unpin` and `close` are quick enough for the event loop."""

    def __init__(self, work_dir: WorkDir, blobs: BlobCache, max_bytes: int) -> None:
        self.blobs = blobs
        self._directory, self._boot = work_dir.cache, work_dir.session[:8]
        self._max_bytes = max_bytes
        self._lock = threading.Lock()
        """Held while pins change, and while an unpinned path is moved away."""
        self._pins: Counter[str] = Counter()
        self._sizes: dict[str, DiskUsage] = {}
        """By the id of a build. A build does not change, and its spare copies are no larger."""
        self._changed = threading.Event()
        self._closed = threading.Event()

    def entry(self, user: str, source: str, form: str = "") -> CacheEntry:
        """A user's entry for something to build. If `source` is a shipped file's digest, `app clean` removes it.

        `form` tells apart what is built from one source, such as an archive's files and the image that it holds.
        """
        return CacheEntry(f"{self._directory}/{_hash(source)}-{_hash(f'{user}/{form}')}", self._boot)

    def building(self, name: str) -> Path:
        return self._directory / name / BUILDING

    def pin(self, names: Iterable[str]) -> None:
        """Protect these entries from removal until `unpin` is called."""
        with self._lock:
            self._pins += Counter(names)

    def unpin(self, names: tuple[str, ...]) -> None:
        with self._lock:
            self._pins -= Counter(names)
        for name in names:
            with suppress(OSError):
                # The link records the last use. The entry's own times also change when a part of it is removed.
                os.utime(self._directory / name / CURRENT, follow_symlinks=False)
            self._changed.set()

    def keep_within_limit(self) -> None:
        """Runs until `close`."""
        for trash in self._directory.glob(f"{_TRASH}*"):
            remove_trees(trash)
        while not self._closed.is_set():
            self._changed.clear()
            began = time.thread_time()
            try:
                self._trim()
            except OSError as error:
                log.warning("Could not trim the cache in %s: %s", self._directory, error)
            self._closed.wait(min((time.thread_time() - began) / _MAX_CPU_SHARE, _TRIM_EVERY_SECONDS))
            self._changed.wait(_TRIM_EVERY_SECONDS)

    def close(self) -> None:
        self._closed.set()
        self._changed.set()

    def oldest_first(self) -> list[Removable]:
        """What no live container needs, least recently used first."""
        return [item.removable for item in self._unused()]

    def expire(self, unused_since: float) -> None:
        for item in self._unused():
            if item.used < unused_since:
                item.removable.remove()

    def remove(self, digests: Iterable[str], names: Iterable[str]) -> int:
        """Remove these files, what was built from them, and these entries, unless in use. Returns the bytes freed."""
        freed, entries = 0, {self._directory / name for name in names}
        for digest in set(digests):
            entries.update(self._directory.glob(f"{_hash(digest)}-*"))
            if (blob := self.blobs.path(digest)) in self.blobs.unused():
                freed += usage(tree(blob)).bytes
                self.blobs.remove(blob)
        for entry in entries.intersection(self._entries()):
            size = usage(tree(entry)).bytes
            freed += size if self._remove(entry, unless_pinned=entry) else 0
        return freed

    def _trim(self) -> None:
        for entry in self._entries():
            self._tidy(entry)
        parts = [part for entry in self._entries() for part in _parts(entry)]
        excess = usage(tree(self.blobs.directory)).bytes + sum(self._size(part).bytes for part in parts)
        excess -= self._max_bytes
        for removable in self.oldest_first() if excess > 0 else ():
            removable.remove()
            if (excess := excess - removable.usage.bytes) <= 0:
                break
        builds = set(map(_build_id, parts))
        self._sizes = {build: size for build, size in self._sizes.copy().items() if build in builds}

    def _tidy(self, entry: Path) -> None:
        """Remove failed and replaced builds, and the spare copies that are no longer wanted."""
        current = _current(entry)
        if not current:
            self._remove(entry, unless_pinned=entry, unless=lambda: _current(entry) is not None)
            return
        parts = _parts(entry)
        spares = sorted(
            (part for part in parts if _is_spare(part) and _build_id(part) == _build_id(current)), key=_used
        )
        for spare in spares[:-1]:
            if _used(spare) < time.time() - KEEP_SPARES_SECONDS:
                self._remove(spare)
        for part in set(parts) - {current, entry / CURRENT, *spares}:
            self._remove(part, unless_pinned=entry, unless=lambda: _current(entry) != current)

    def _unused(self) -> list[_Item]:
        items = [
            _Item(_used(path), Removable("a cached shipped file", usage(tree(path)), partial(self.blobs.remove, path)))
            for path in self.blobs.unused()
        ]
        for entry in self._entries():
            sizes = []
            for part in _parts(entry):
                if _is_spare(part):
                    spare = Removable("a spare copy of an archive", self._size(part), partial(self._remove, part))
                    items.append(_Item(_used(part), spare))
                elif entry.name not in self._pins:
                    sizes.append(self._size(part))
            if entry.name not in self._pins:
                size = DiskUsage(sum(each.bytes for each in sizes), sum(each.inodes for each in sizes))
                remove = partial(self._remove, entry, unless_pinned=entry)
                items.append(_Item(_used(entry / CURRENT), Removable("a cached archive or image", size, remove)))
        return sorted(items, key=lambda item: item.used)

    def _entries(self) -> list[Path]:
        return [path for path in _parts(self._directory) if not path.name.startswith(_TRASH)]

    def _size(self, part: Path) -> DiskUsage:
        if not (build := _build_id(part)):
            return usage(tree(part))
        size = self._sizes.get(build)
        if size is None:
            size = self._sizes[build] = usage(tree(part.with_name(BUILD + build)))
        return size

    def _remove(self, path: Path, unless_pinned: Path | None = None, unless: Callable[[], bool] = bool) -> bool:
        """`unless` is tested while no container can start to use the entry."""
        trash = self._directory / f"{_TRASH}{uuid.uuid4().hex}"
        with self._lock:
            if (unless_pinned and unless_pinned.name in self._pins) or unless():
                return False
            try:
                path.rename(trash)
            except OSError as error:
                log.debug("Could not remove %s: %s", path, error)
                return False
        return remove_trees(trash) is None


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def _parts(directory: Path) -> list[Path]:
    with suppress(OSError):
        return list(directory.iterdir())
    return []


def _current(entry: Path) -> Path | None:
    with suppress(OSError):
        return entry / os.path.basename(os.readlink(entry / CURRENT))
    return None


def _is_spare(part: Path) -> bool:
    """A spare has no manifest until its return is complete."""
    return part.name.startswith(SPARE) and os.path.lexists(part / MANIFEST)


def _build_id(part: Path) -> str | None:
    return part.name.split("-")[1] if part.name.startswith((BUILD, SPARE)) else None


def _used(path: Path) -> float:
    with suppress(OSError):
        return path.lstat().st_ctime
    return 0.0
