"""The caches of one log. They can be deleted at any time: they are rebuilt, with the same answers.

No lock guards them. What any process adds is what every other would have added, since it follows from the log.
"""

import hashlib
import shutil
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from clew.adapters.history.archive import TABLES, SqliteArchive
from clew.adapters.history.cached_replica import CachedReplica, PendingCacheWrite
from clew.adapters.history.database import DamagedCacheError, Database, is_small
from clew.adapters.history.index import Index
from clew.adapters.history.snapshots import Snapshots
from clew.adapters.history.stamps import ARCHIVE_VERSION, SNAPSHOT_VERSION, CacheStamp
from clew.adapters.log.interface import Log
from clew.adapters.serialization import from_json
from clew.core.state.snapshot import Snapshot
from clew.core.values.units import FOREVER

SEARCH_PATIENCE = 0.02
"""Seconds for which a server's deciding thread may search the archive."""


class Caches:
    def __init__(self, folder: Path, source: Log) -> None:
        self.folder = folder / hashlib.sha256(source.url.encode()).hexdigest()[:16]
        self.archive_path, self.index_path = self.folder / "history.db", self.folder / "index.db"
        self.snapshots = Snapshots(self.folder)
        self._log = source
        self._opened: Database | None = None
        self._checked: set[Path] = set()

    def open(self) -> CachedReplica:
        """The newest cached state, for a server to go on from. It is good until the next `open`, or `close`."""
        # While the old connections are open, new ones need no room on a disk that may be full.
        replica = self.restore()
        self.close()
        replica.archive.search_timeout, self._opened = SEARCH_PATIENCE, replica.archive.database
        return replica

    @property
    def damage(self) -> DamagedCacheError | None:
        """Set once the archive behind the state from `open` is known to be damaged. The server must open again."""
        return self._opened.damage if self._opened else None

    def close(self) -> None:
        if self._opened:
            self._opened.close()
            self._opened = None

    def restore(self, position: int = FOREVER, time: int = FOREVER) -> CachedReplica:
        """The newest cached state that is not past the position or the time. What does not fit the log is removed."""
        archive = SqliteArchive(self._sound(self._archive))
        archived = archive.database.stamp()
        for mark in self.snapshots.up_to(position, time):
            # A snapshot holds only live work, so it is of use only if the archive has all that ended before it.
            if mark.position > archived.position:
                continue
            found = self.snapshots.read(mark)
            if found and self._can_use(found[0], archived):
                stamp, state = found
                return CachedReplica(archive, from_json(state, Snapshot), stamp)
            self.snapshots.discard(mark)
        if not archived.position:
            self._discard_misfits(archived)
        return CachedReplica(archive)

    def index(self) -> Index:
        return Index(self._sound(self._index))

    def check(self) -> None:
        """Read every file to its end, and delete those that are damaged."""
        for path, opener in (self.archive_path, self._archive), (self.index_path, self._index):
            if path.exists():
                with suppress(DamagedCacheError), closing(opener()) as database:
                    database.check()
        for mark in self.snapshots.on_disk():
            if self.snapshots.read(mark) is None:
                self.snapshots.discard(mark)

    def store(self, capture: PendingCacheWrite) -> None:
        """Its events must be durable in the log."""
        capture.archive.add(capture.records, capture.owners, capture.stamp)
        if capture.snapshot is not None:
            self.snapshots.write(capture.stamp, capture.time, capture.snapshot)

    def newest_snapshot(self) -> int:
        """Its position, whoever wrote it."""
        return max((mark.position for mark in self.snapshots.on_disk()), default=0)

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self.snapshots = Snapshots(self.folder)

    def _archive(self) -> Database:
        return Database.open_matching(self.archive_path, TABLES, ARCHIVE_VERSION, self._log)

    def _index(self) -> Database:
        return Index.open_matching(self.index_path, self._log).database

    def _sound(self, opener: Callable[[], Database]) -> Database:
        """A small file is checked in full the first time that this process opens it."""
        database = opener()
        if database.path in self._checked or not is_small(database.path):
            return database
        self._checked.add(database.path)
        with suppress(DamagedCacheError):
            database.check()
            return database
        database.close()
        return opener()

    def _can_use(self, snapshot: CacheStamp, archived: CacheStamp) -> bool:
        """The archive is known to fit the log, so a snapshot of the same moment needs no look at the log."""
        same_moment = snapshot.with_version(archived.version) == archived
        return snapshot.version == SNAPSHOT_VERSION and (same_moment or snapshot.fits(self._log))

    def _discard_misfits(self, archived: CacheStamp) -> None:
        """Those of another history or version would otherwise pass for reasons not to write new ones."""
        for mark in reversed(self.snapshots.on_disk()):
            found = self.snapshots.read(mark)
            if found and self._can_use(found[0], archived):
                return
            self.snapshots.discard(mark)
