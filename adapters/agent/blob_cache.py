"""The node's cache of shipped files. Each is downloaded once, however many containers use it."""

import hashlib
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

from clew.adapters.agent.atomic_write import TEMPORARY_PREFIX, write_atomically

_MAX_CONCURRENT_FETCHES = 8
_UNCHANGED_NS = 10**18
"""The modification time of every blob, in 2001."""


class BlobCache:
    def __init__(self, directory: Path, download: Callable[[str], Iterable[bytes]]) -> None:
        self.directory = directory
        self._download = download
        self._changed = threading.Condition()
        self._fetching: set[str] = set()
        self._pins: Counter[Path] = Counter()
        for partial in directory.glob(f"{TEMPORARY_PREFIX}*"):
            partial.unlink()

    def path(self, digest: str) -> Path:
        # The digest is hashed again, so that it cannot be interpreted as a path.
        return self.directory / hashlib.sha256(digest.encode()).hexdigest()

    def pin(self, digests: Iterable[str]) -> None:
        """Protect these blobs from removal until `unpin` is called."""
        with self._changed:
            self._pins += Counter(map(self.path, digests))

    def unpin(self, digests: Iterable[str]) -> None:
        with self._changed:
            self._pins -= Counter(map(self.path, digests))

    def fetch(self, digest: str) -> None:
        """Blocks until the blob is at `path(digest)`."""
        path = self.path(digest)
        with self._changed:
            while not _is_intact(path) and (digest in self._fetching or len(self._fetching) >= _MAX_CONCURRENT_FETCHES):
                self._changed.wait()
            if _is_intact(path):
                _mark_used(path)
                return
            self._fetching.add(digest)
        try:
            write_atomically(path, self._download(digest))
            _mark_used(path)
        finally:
            with self._changed:
                self._fetching.remove(digest)
                self._changed.notify_all()

    def unused(self) -> list[Path]:
        """The blobs that are not pinned. Each one's ctime is when it was last used."""
        with self._changed:
            paths = (path for path in self.directory.iterdir() if not path.name.startswith(TEMPORARY_PREFIX))
            return [path for path in paths if path not in self._pins]

    def remove(self, path: Path) -> None:
        """Does nothing if the blob is pinned or gone."""
        with self._changed:
            if path not in self._pins:
                path.unlink(missing_ok=True)


def _is_intact(path: Path) -> bool:
    """Containers that run under the agent's own account can write to a blob, and that changes its date."""
    try:
        return path.lstat().st_mtime_ns == _UNCHANGED_NS
    except FileNotFoundError:
        return False


def _mark_used(path: Path) -> None:
    os.utime(path, ns=(_UNCHANGED_NS, _UNCHANGED_NS))
