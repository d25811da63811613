"""The node's cache of shipped files. Each is downloaded once, however many containers use it."""

import errno
import hashlib
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from pathlib import Path

from clew.adapters.agent.atomic_write import TEMPORARY_PREFIX
from clew.adapters.agent.disk_usage import DiskUnit, space
from clew.core.errors import UnavailableError
from clew.core.values.file_digests import size_in_store

_DOWNLOADS_AT_ONCE = 8
"""From the leader, and as many from the store. So a small file never waits for large ones, or for the store."""
_WAIT_FOR_SPACE_SECONDS = 10.0
_POLL_SECONDS = 0.05
_UNCHANGED_NS = 10**18
"""The modification time of every blob, in 2001."""


class BlobCache:
    def __init__(self, directory: Path, download: Callable[[str], Iterable[bytes]]) -> None:
        self.directory = directory
        self._download = download
        self._lock = threading.Lock()
        self._downloads: dict[str, Future[None]] = {}
        self._leader_slots = threading.Semaphore(_DOWNLOADS_AT_ONCE)
        self._store_slots = threading.Semaphore(_DOWNLOADS_AT_ONCE)
        self._pins: Counter[Path] = Counter()
        for partial in directory.glob(f"{TEMPORARY_PREFIX}*"):
            partial.unlink()

    def path(self, digest: str) -> Path:
        # The digest is hashed again, so that it cannot be interpreted as a path.
        return self.directory / hashlib.sha256(digest.encode()).hexdigest()

    def partial_path(self, digest: str) -> Path:
        """Where the blob is while it is being downloaded."""
        return self.directory / f"{TEMPORARY_PREFIX}{self.path(digest).name}"

    def pin(self, digests: Iterable[str]) -> None:
        """Protect these blobs from removal until `unpin` is called."""
        with self._lock:
            self._pins += Counter(map(self.path, digests))

    def unpin(self, digests: Iterable[str]) -> None:
        with self._lock:
            self._pins -= Counter(map(self.path, digests))

    def fetch(self, digest: str) -> None:
        """Blocks until a pinned blob is at `path(digest)`. All who wait for one download share its failure."""
        own = Future[None]()
        with self._lock:
            if _is_intact(self.path(digest)):
                _mark_used(self.path(digest))
                return
            download = self._downloads.setdefault(digest, own)
        if download is own:
            try:
                with self._leader_slots if size_in_store(digest) is None else self._store_slots:
                    self._write(digest)
                own.set_result(None)
            except Exception as error:
                own.set_exception(error)
            with self._lock:
                del self._downloads[digest]
        download.result()

    def unused(self) -> list[Path]:
        """The blobs that are not pinned. Each one's ctime is when it was last used."""
        with self._lock:
            paths = (path for path in self.directory.iterdir() if not path.name.startswith(TEMPORARY_PREFIX))
            return [path for path in paths if path not in self._pins]

    def remove(self, path: Path) -> None:
        """Does nothing if the blob is pinned or gone."""
        with self._lock:
            if path not in self._pins:
                path.unlink(missing_ok=True)

    def _write(self, digest: str) -> None:
        path, partial = self.path(digest), self.partial_path(digest)
        try:
            self._require_wanted_and_room(path)
            partial.touch(0o600)
            with partial.open("wb") as file:
                for chunk in self._download(digest):
                    self._require_wanted_and_room(path)
                    file.write(chunk)
                file.flush()
                os.fsync(file.fileno())
            _mark_used(partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def _require_wanted_and_room(self, path: Path) -> None:
        """A download pauses at the disk's reserve, while the disk monitor frees space or stops its containers."""
        deadline = time.monotonic() + _WAIT_FOR_SPACE_SECONDS
        while path in self._pins:
            if not space(self.directory, DiskUnit.BYTES).short:
                return
            if time.monotonic() > deadline:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            time.sleep(_POLL_SECONDS)
        raise UnavailableError("The download was abandoned, because no container needed it.")


def _is_intact(path: Path) -> bool:
    """Containers that run under the agent's own account can write to a blob, and that changes its date."""
    try:
        return path.lstat().st_mtime_ns == _UNCHANGED_NS
    except FileNotFoundError:
        return False


def _mark_used(path: Path) -> None:
    os.utime(path, ns=(_UNCHANGED_NS, _UNCHANGED_NS))
