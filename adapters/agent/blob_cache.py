"""Shipped files, fetched once for all the containers that use them."""

import hashlib
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

from clew.adapters.agent.work_dir import write_whole

_FETCHES_AT_ONCE = 8


class BlobCache:
    def __init__(self, directory: Path, download: Callable[[str], bytes]) -> None:
        self._directory = directory
        self._download = download
        self._changed = threading.Condition()
        self._fetching: set[str] = set()
        self._pins: Counter[Path] = Counter()

    def path(self, digest: str) -> Path:
        # Hashed again, so that no digest is taken for a path.
        return self._directory / hashlib.sha256(digest.encode()).hexdigest()

    def pin(self, digests: Iterable[str]) -> None:
        """Keep these from being swept, until `unpin`."""
        with self._changed:
            self._pins += Counter(map(self.path, digests))

    def unpin(self, digests: Iterable[str]) -> None:
        with self._changed:
            self._pins -= Counter(map(self.path, digests))

    def fetch(self, digest: str) -> None:
        """Blocks until the blob is at `path(digest)`."""
        path = self.path(digest)
        with self._changed:
            while not path.exists() and (digest in self._fetching or len(self._fetching) >= _FETCHES_AT_ONCE):
                self._changed.wait()
            if path.exists():
                os.utime(path)
                return
            self._fetching.add(digest)
        try:
            write_whole(path, self._download(digest))
        finally:
            with self._changed:
                self._fetching.remove(digest)
                self._changed.notify_all()

    def sweep(self, unused_since: float) -> None:
        for path in list(self._directory.iterdir()):
            with self._changed:
                # During a fetch, one of the files is its draft.
                if not self._fetching and path not in self._pins and path.stat().st_mtime < unused_since:
                    path.unlink()
