"""A replica whose finished work moves from memory to the SQLite archive."""

import msgspec

from clew.adapters.history.archive import SqliteArchive
from clew.adapters.history.replica import Replica
from clew.adapters.history.stamps import CacheStamp
from clew.core.containers.state import Container
from clew.core.state.cluster import Cluster
from clew.core.state.finished import FinishedRecord, FinishedStore
from clew.core.state.snapshot import Snapshot


class PendingCacheWrite(msgspec.Struct, frozen=True):
    """What the caches lack, taken from a state at one position, so that another thread can write it."""

    archive: SqliteArchive
    stamp: CacheStamp
    time: int
    records: list[FinishedRecord]
    owners: dict[str, str]
    snapshot: bytes | None


class CachedReplica(Replica):
    """The core reads `archive` through the state's `FinishedStore`. Adapters use it directly to write and sum."""

    def __init__(
        self, archive: SqliteArchive, snapshot: Snapshot | None = None, stamp: CacheStamp | None = None
    ) -> None:
        """Start from a snapshot and its stamp, or with neither from the beginning of the log."""
        store, stamp = FinishedStore(archive), stamp or CacheStamp()
        archive.position = stamp.position
        super().__init__(snapshot.restore(store) if snapshot else Cluster(store), stamp.chain, stamp.last)
        self.archive = archive

    def prepare_write(self, snapshot: bytes | None, skip: int = 0) -> PendingCacheWrite:
        """`skip` is the number of finished records that belong to earlier writes, which have not yet completed."""
        cluster = self.cluster
        records = cluster.finished_store.unarchived[skip:]
        users = owners(cluster, records)
        return PendingCacheWrite(self.archive, CacheStamp.of(self), cluster.time, records, users, snapshot)

    def release(self, written: PendingCacheWrite) -> None:
        """Drop from memory the records that the archive now holds."""
        store = self.cluster.finished_store
        self.archive.position = written.stamp.position
        del store.unarchived[: len(written.records)]
        store.forget(written.records)


def owners(cluster: Cluster, records: list[FinishedRecord]) -> dict[str, str]:
    """The user of each application that has a container among the records."""
    apps = {record.application_id for record in records if isinstance(record, Container)}
    return {app.id: app.user for app in map(cluster.find_application, apps) if app}
