"""The folder that holds one log's caches: its snapshots, archive and index. It can be deleted at any time.

No lock guards the caches. Their content follows from the log, so any two processes write the same data.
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

SEARCH_TIMEOUT = 0.02
"""Seconds for which a server's deciding thread may search the archive, before a history process takes over."""


class Caches:
    def __init__(self, folder: Path, source: Log) -> None:
        self.folder = folder / hashlib.sha256(source.url.encode()).hexdigest()[:16]
        self.archive_path, self.index_path = self.folder / "history.db", self.folder / "index.db"
        self.snapshots = Snapshots(self.folder)
        self._log = source
        self._opened: Database | None = None
        self._checked: set[Path] = set()

    def open(self) -> CachedReplica:
        """The newest cached state, for a server to replay on from. It is valid until the next `open` or `close`."""
        # Open before closing: while the old connections are open, new ones need no space on a disk that may be full.
        replica = self.restore()
        self.close()
        replica.archive.search_timeout, self._opened = SEARCH_TIMEOUT, replica.archive.database
        return replica

    @property
    def damage(self) -> DamagedCacheError | None:
        """Set once the archive of the state from `open` is found damaged. The server must then call `open` again."""
        return self._opened.damage if self._opened else None

    def close(self) -> None:
        if self._opened:
            self._opened.close()
            self._opened = None

    def restore(self, position: int = FOREVER, time: int = FOREVER) -> CachedReplica:
        """The newest cached state up to the position and the time. Caches that do not match the log are deleted."""
        archive = SqliteArchive(self._open_checked(self._archive))
        archived = archive.database.stamp()
        for snapshot_id in self.snapshots.up_to(position, time):
            # A snapshot holds only live work, so it is usable only if the archive has everything that ended before it.
            if snapshot_id.position > archived.position:
                continue
            found = self.snapshots.read(snapshot_id)
            if found and self._can_use(found[0], archived):
                stamp, state = found
                return CachedReplica(archive, from_json(state, Snapshot), stamp)
            self.snapshots.discard(snapshot_id)
        if not archived.position:
            self._discard_unusable_snapshots(archived)
        return CachedReplica(archive)

    def index(self) -> Index:
        return Index(self._open_checked(self._index))

    def check(self) -> None:
        """Read every file to its end, and delete those that are damaged."""
        for path, opener in (self.archive_path, self._archive), (self.index_path, self._index):
            if path.exists():
                with suppress(DamagedCacheError), closing(opener()) as database:
                    database.check()
        for snapshot_id in self.snapshots.on_disk():
            if self.snapshots.read(snapshot_id) is None:
                self.snapshots.discard(snapshot_id)

    def store(self, write: PendingCacheWrite) -> None:
        """The write's events must already be durable in the log."""
        write.archive.add(write.records, write.owners, write.stamp)
        if write.snapshot is not None:
            self.snapshots.write(write.stamp, write.time, write.snapshot)

    def newest_snapshot(self) -> int:
        """The position of the newest snapshot on disk, whichever process wrote it."""
        return max((snapshot_id.position for snapshot_id in self.snapshots.on_disk()), default=0)

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self.snapshots = Snapshots(self.folder)

    def _archive(self) -> Database:
        return Database.open_matching(self.archive_path, TABLES, ARCHIVE_VERSION, self._log)

    def _index(self) -> Database:
        return Index.open_matching(self.index_path, self._log).database

    def _open_checked(self, opener: Callable[[], Database]) -> Database:
        """Open a database. A small one is checked in full the first time that this process opens it."""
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
        """The archive is known to match the log, so a snapshot with the same stamp needs no read of the log."""
        same_position = snapshot.with_version(archived.version) == archived
        return snapshot.version == SNAPSHOT_VERSION and (same_position or snapshot.matches(self._log))

    def _discard_unusable_snapshots(self, archived: CacheStamp) -> None:
        """Snapshots of another log or version would otherwise seem recent, and stop new ones from being written."""
        for snapshot_id in reversed(self.snapshots.on_disk()):
            found = self.snapshots.read(snapshot_id)
            if found and self._can_use(found[0], archived):
                return
            self.snapshots.discard(snapshot_id)
