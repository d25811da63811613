"""Snapshots of the state: sparse ones on disk, and dense ones in memory for recently queried parts of the log."""

import gzip
import logging
import threading
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from clew.adapters.history.stamps import SNAPSHOT_VERSION, CacheStamp
from clew.adapters.home import write_privately
from clew.adapters.serialization import from_json, to_json

log = logging.getLogger(__name__)

KEEP_NEWEST = 4
"""This many of the newest files are always kept."""
MIN_SPACING = 25_000
"""Older files are thinned out until they are at least this many events apart."""
BYTES_PER_EVENT = 32
"""Large files are spaced one event per this many bytes, so that together they stay a fraction of the log's size."""
_MAX_MEMORY_BYTES = 16 * 2**20
_MAX_IN_MEMORY = 200


class SnapshotId(NamedTuple):
    position: int
    time: int


class Snapshots:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._recent: dict[SnapshotId, bytes] = {}
        self._lock = threading.Lock()

    def on_disk(self) -> list[SnapshotId]:
        """Oldest first."""
        names = (path.stem.partition("-") for path in self._folder.glob("*.snapshot"))
        snapshot_ids = []
        for position, _, time in names:
            with suppress(ValueError):
                snapshot_ids.append(SnapshotId(int(position), int(time)))
        return sorted(snapshot_ids)

    def up_to(self, position: int, time: int) -> list[SnapshotId]:
        """Newest first."""
        snapshot_ids = {*self.on_disk(), *list(self._recent)}
        return sorted(
            (
                snapshot_id
                for snapshot_id in snapshot_ids
                if snapshot_id.position <= position and snapshot_id.time <= time
            ),
            reverse=True,
        )

    def read(self, snapshot_id: SnapshotId) -> tuple[CacheStamp, bytes] | None:
        """The snapshot's stamp and its state as JSON, or None if it is missing or unreadable."""
        try:
            head, _, state = gzip.decompress(
                self._recent.get(snapshot_id) or self.path(snapshot_id).read_bytes()
            ).partition(b"\n")
            return from_json(head, CacheStamp), state
        except FileNotFoundError:
            return None
        except (OSError, EOFError, zlib.error, msgspec.MsgspecError) as error:
            log.warning(
                "The snapshot %s cannot be read (%s), so an earlier one is used.", self.path(snapshot_id), error
            )
            return None

    def write(self, stamp: CacheStamp, time: int, state: bytes) -> None:
        write_privately(self.path(SnapshotId(stamp.position, time)), _pack(stamp, state))
        self._thin()

    def remember(self, stamp: CacheStamp, time: int, state: bytes) -> None:
        """Keep a snapshot in memory only, dropping the oldest ones to stay within the limits."""
        with self._lock:
            recent = self._recent
            recent[SnapshotId(stamp.position, time)] = _pack(stamp, state)
            while len(recent) > _MAX_IN_MEMORY or sum(map(len, recent.values())) > _MAX_MEMORY_BYTES:
                del recent[next(iter(recent))]

    def discard(self, snapshot_id: SnapshotId) -> None:
        with self._lock, suppress(OSError):
            self._recent.pop(snapshot_id, None)
            self.path(snapshot_id).unlink()

    def path(self, snapshot_id: SnapshotId) -> Path:
        return self._folder / f"{snapshot_id.position}-{snapshot_id.time}.snapshot"

    def _thin(self) -> None:
        kept = 0
        for snapshot_id in self.on_disk()[:-KEEP_NEWEST]:
            with suppress(FileNotFoundError):
                spacing = max(MIN_SPACING, self.path(snapshot_id).stat().st_size // BYTES_PER_EVENT)
                if snapshot_id.position - kept >= spacing:
                    kept = snapshot_id.position
                else:
                    self.path(snapshot_id).unlink()


def _pack(stamp: CacheStamp, state: bytes) -> bytes:
    return gzip.compress(to_json(stamp.with_version(SNAPSHOT_VERSION)) + b"\n" + state, compresslevel=1)
