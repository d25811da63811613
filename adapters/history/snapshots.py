"""Snapshots of a log's state: files far apart, and in memory, close together, those of recently visited stretches."""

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

KEPT_WHOLE = 4
"""So many of the newest files are never thinned."""
CLOSEST = 25_000
"""Older ones are at least this many events apart."""
BYTES_PER_EVENT = 32
"""And large ones further, so that together they stay a fraction of the log's size."""
_MEMORY_BYTES = 16 * 2**20
_MEMORY_COUNT = 200


class Mark(NamedTuple):
    position: int
    time: int


class Snapshots:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._recent: dict[Mark, bytes] = {}
        self._lock = threading.Lock()

    def on_disk(self) -> list[Mark]:
        """Oldest first."""
        names = (path.stem.partition("-") for path in self._folder.glob("*.snapshot"))
        marks = []
        for position, _, time in names:
            with suppress(ValueError):
                marks.append(Mark(int(position), int(time)))
        return sorted(marks)

    def up_to(self, position: int, time: int) -> list[Mark]:
        """Newest first."""
        marks = {*self.on_disk(), *list(self._recent)}
        return sorted((mark for mark in marks if mark.position <= position and mark.time <= time), reverse=True)

    def read(self, mark: Mark) -> tuple[CacheStamp, bytes] | None:
        """None if it is gone or cannot be read."""
        try:
            head, _, state = gzip.decompress(self._recent.get(mark) or self.path(mark).read_bytes()).partition(b"\n")
            return from_json(head, CacheStamp), state
        except FileNotFoundError:
            return None
        except (OSError, EOFError, zlib.error, msgspec.MsgspecError) as error:
            log.warning("The snapshot %s cannot be read (%s), so an earlier one is used.", self.path(mark), error)
            return None

    def write(self, stamp: CacheStamp, time: int, state: bytes) -> None:
        write_privately(self.path(Mark(stamp.position, time)), _pack(stamp, state))
        self._thin()

    def remember(self, stamp: CacheStamp, time: int, state: bytes) -> None:
        with self._lock:
            recent = self._recent
            recent[Mark(stamp.position, time)] = _pack(stamp, state)
            while len(recent) > _MEMORY_COUNT or sum(map(len, recent.values())) > _MEMORY_BYTES:
                del recent[next(iter(recent))]

    def discard(self, mark: Mark) -> None:
        with self._lock, suppress(OSError):
            self._recent.pop(mark, None)
            self.path(mark).unlink()

    def path(self, mark: Mark) -> Path:
        return self._folder / f"{mark.position}-{mark.time}.snapshot"

    def _thin(self) -> None:
        kept = 0
        for mark in self.on_disk()[:-KEPT_WHOLE]:
            with suppress(FileNotFoundError):
                if mark.position - kept >= max(CLOSEST, self.path(mark).stat().st_size // BYTES_PER_EVENT):
                    kept = mark.position
                else:
                    self.path(mark).unlink()


def _pack(stamp: CacheStamp, state: bytes) -> bytes:
    return gzip.compress(to_json(stamp.with_version(SNAPSHOT_VERSION)) + b"\n" + state, compresslevel=1)
