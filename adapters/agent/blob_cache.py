"""The node's cache of shipped files. Each is downloaded once, however many containers use it."""

import hashlib
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

from clew.adapters.agent.atomic_write import TEMPORARY_PREFIX, write_atomically

_MAX_CONCURRENT_FETCHES = 8


class BlobCache:
    def __init__(self, directory: Path, download: Callable[[str], Iterable[bytes]]) -> None:
        self._directory = directory
        self._download = download
        self._changed = threading.Condition()
        self._fetching: set[str] = set()
        self._pins: Counter[Path] = Counter()
        for partial in directory.glob(f"{TEMPORARY_PREFIX}*"):
            partial.unlink()

    def path(self, digest: str) -> Path:
        # The digest is hashed again, so that it cannot be interpreted as a path.
        return self._directory / hashlib.sha256(digest.encode()).hexdigest()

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
            while not path.exists() and (digest in self._fetching or len(self._fetching) >= _MAX_CONCURRENT_FETCHES):
                self._changed.wait()
            if path.exists():
                os.utime(path)
                return
            self._fetching.add(digest)
        try:
            write_atomically(path, self._download(digest))
        finally:
            with self._changed:
                self._fetching.remove(digest)
                self._changed.notify_all()

    def unused(self) -> list[Path]:
        """The blobs that are not pinned, least recently used first."""
        return [path for _, path in self._unused()]

    def remove(self, path: Path) -> None:
        """Does nothing if the blob is pinned or gone."""
        with self._changed:
            if path not in self._pins:
                path.unlink(missing_ok=True)

    def sweep(self, unused_since: float) -> None:
        for used, path in self._unused():
            if used < unused_since:
                self.remove(path)

    def _unused(self) -> list[tuple[float, Path]]:
        with self._changed:
            paths = (path for path in self._directory.iterdir() if not path.name.startswith(TEMPORARY_PREFIX))
            return sorted((path.stat().st_mtime, path) for path in paths if path not in self._pins)
