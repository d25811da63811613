"""Snapshots and the archive of one log. They can be deleted at any time: they are rebuilt, with the same answers."""

import gzip
import hashlib
import logging
import shutil
import sqlite3
import zlib
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

import msgspec

import clew.core
from clew.adapters.conversion import from_json, to_json
from clew.adapters.history.archive import ArchiveWriter, SqliteArchive
from clew.adapters.history.replica import Replica
from clew.adapters.home import write_privately
from clew.adapters.log.port import Log
from clew.core.cluster import Cluster
from clew.core.past import Past, Record
from clew.core.snapshot import Snapshot
from clew.core.units import FOREVER

log = logging.getLogger(__name__)

_UNREADABLE = (OSError, EOFError, zlib.error, sqlite3.Error, msgspec.MsgspecError, ValueError)


class Stamp(msgspec.Struct, frozen=True):
    """What a cache was built from."""

    code: str
    cluster_id: str
    position: int
    chain: bytes
    last: bytes
    """The stored bytes of the event at the position."""


class Capture(msgspec.Struct, frozen=True):
    """What the caches lack, taken from a state at one instant, so that another thread can store it."""

    stamp: Stamp
    time: int
    records: list[Record]
    snapshot: bytes | None

    @staticmethod
    def of(replica: Replica, *, snapshot: bool) -> "Capture":
        cluster = replica.cluster
        stamp = Stamp(code_version(), cluster.id, cluster.position, replica.chain, replica.last)
        state = to_json(Snapshot.of(cluster)) if snapshot else None
        return Capture(stamp, cluster.time, list(cluster.past.unarchived), state)


@cache
def code_version() -> str:
    """Any change to the core may change what replay gives."""
    sources = sorted([*Path(clew.core.__file__).parent.rglob("*.py"), *Path(__file__).parent.glob("*.py")])
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]


class Caches:
    """Any number of processes may read them. Only one, which holds the home's lock, may call `open` and `store`."""

    def __init__(self, folder: Path, source: Log) -> None:
        self.folder = folder / hashlib.sha256(source.url.encode()).hexdigest()[:16]
        self._log = source
        self._archive_path = self.folder / "history.db"
        self._writer: ArchiveWriter | None = None
        self._archived = 0

    def open(self) -> Replica:
        """The newest cached state, for a server to go on from. Caches that do not fit the log are thrown away."""
        self.close()
        archive = self._valid_archive()
        if archive is None:
            shutil.rmtree(self.folder, ignore_errors=True)
        self._writer = ArchiveWriter(self._archive_path)
        self._archived = archive.position if archive else 0
        return self._restore(archive or SqliteArchive(self._archive_path), FOREVER, FOREVER)

    def restore(self, position: int = FOREVER, time: int = FOREVER) -> Replica:
        """The newest cached state that is not past the position or the time. With no caches, the empty state."""
        archive = self._valid_archive()
        return self._restore(archive, position, time) if archive else Replica()

    def store(self, capture: Capture) -> None:
        """Its events must be durable in the log."""
        stamp = capture.stamp
        if self._writer and stamp.position > self._archived:
            self._writer.add(capture.records, to_json(stamp))
            self._archived = stamp.position
        if capture.snapshot is not None:
            data = gzip.compress(to_json(stamp) + b"\n" + capture.snapshot, compresslevel=1)
            write_privately(self.folder / f"{stamp.position}-{capture.time}.snapshot", data)

    def close(self) -> None:
        if self._writer:
            self._writer.close()
            self._writer = None

    def _valid_archive(self) -> SqliteArchive | None:
        with suppress(*_UNREADABLE):
            archive = SqliteArchive(self._archive_path)
            stamp = from_json(archive.stamp() or b"", Stamp)
            if self._fits(stamp):
                archive.position = stamp.position
                return archive
        return None

    def _fits(self, stamp: Stamp) -> bool:
        if stamp.code != code_version():
            return False
        with closing(self._log.reader(after=stamp.position - 1)) as reader:
            return reader.read()[:1] == [stamp.last]

    def _restore(self, archive: SqliteArchive, position: int, time: int) -> Replica:
        """A snapshot holds only live work, so it is of use only if the archive has all that ended before it."""
        for at, when, path in sorted(self._snapshots(), reverse=True):
            if at <= min(position, archive.position) and when <= time:
                try:
                    head, _, state = gzip.decompress(path.read_bytes()).partition(b"\n")
                    stamp = from_json(head, Stamp)
                    if self._fits(stamp):
                        archive.position = stamp.position
                        return Replica(from_json(state, Snapshot).restore(Past(archive)), stamp.chain, stamp.last)
                except _UNREADABLE as error:
                    log.warning("The snapshot %s cannot be read (%s), so an earlier one is used.", path, error)
        archive.position = 0
        return Replica(Cluster(Past(archive)))

    def _snapshots(self) -> list[tuple[int, int, Path]]:
        names = ((path.stem.partition("-"), path) for path in self.folder.glob("[0-9]*-*[0-9].snapshot"))
        return [(int(position), int(time), path) for (position, _, time), path in names]


def release(replica: Replica, stored: Capture) -> None:
    """Let records that the archive now holds leave memory."""
    past = replica.cluster.past
    if isinstance(past.archive, SqliteArchive):
        past.archive.position = stored.stamp.position
        del past.unarchived[: len(stored.records)]
        past.forget(stored.records)
