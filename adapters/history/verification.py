"""Answers `VerifyLog`: replays the whole log without using any cache, and compares the caches with the result."""

import re
from array import array
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec

from clew.adapters.api_contract.history import Problem, Verification, VerifyLog
from clew.adapters.api_contract.timestamps import AsOf
from clew.adapters.history import archive, index
from clew.adapters.history.cached_replica import owners
from clew.adapters.history.caches import Caches
from clew.adapters.history.database import CacheError, Database, stamp_in
from clew.adapters.history.replay_cursor import ReplayProgress
from clew.adapters.history.replica import SEE_VERIFY, Replica, StoredDecision
from clew.adapters.history.stamps import ARCHIVE_VERSION, INDEX_VERSION, SNAPSHOT_VERSION, CacheStamp
from clew.adapters.log.interface import Log
from clew.adapters.serialization import to_json
from clew.core.errors import DamagedLogError, InvalidRequestError
from clew.core.events.leadership import ChainMarked
from clew.core.events.restores import ClusterRestored
from clew.core.queries.invariants import violations
from clew.core.state.cluster import Cluster
from clew.core.state.snapshot import Snapshot

EVERY_DECISION_UNTIL = 2_000
"""Up to this position the invariants are checked after every decision. Later, the interval grows with the state."""
_DELETED = "The file has been deleted, and is rebuilt when it is next needed."
_REBUILD = "`clew verify --rebuild` rebuilds every cache now."


def verify(log: Log, caches: Caches, request: VerifyLog, at: AsOf | None, progress: ReplayProgress) -> Verification:
    head = request.head.strip().lower() if request.head is not None else None
    if head is not None and not re.fullmatch("[0-9a-f]{64}", head):
        raise InvalidRequestError("A head hash has 64 hexadecimal digits. Give one that `clew verify` printed.")
    verifier = _Verifier(caches, head, request.every_decision)
    replica, cluster = verifier.replica, verifier.replica.cluster
    position, time = (at or AsOf()).bounds
    try:
        with closing(log.reader()) as reader:
            while (values := reader.read()) and replica.feed(values, position=position, time=time):
                verifier.hash_finished_records()
                progress(cluster.position)
        if not values and replica.received > cluster.position:
            raise DamagedLogError(f"The log ends at position {replica.received:,}, in the middle of a decision.")
        verifier.conclude(whole=not values)
    except DamagedLogError as error:
        # A changed event may do no harm until later, so everything after the last valid checksum is suspect.
        last = verifier.decision_end or replica.received + 1
        verifier.problems.append(Problem(max(verifier.marked, 1), last, str(error).removesuffix(SEE_VERIFY)))
    return Verification(
        ok=not verifier.problems,
        cluster_id=cluster.id,
        position=cluster.position,
        head=replica.chain.hex(),
        marked=verifier.marked,
        earlier_head_position=verifier.head_position,
        caches=verifier.compared,
        problems=verifier.problems,
    )


class _Verifier:
    def __init__(self, caches: Caches, head: str | None, every_decision: bool) -> None:
        self.replica = Replica(Cluster(fire_triggers=True))
        self.replica.observer = self
        self.problems: list[Problem] = []
        self.marked = self.compared = 0
        self.decision_end = 0
        """The last position of the decision that is being applied, or 0 between decisions."""
        self.head_position: int | None = None
        self._caches, self._every_decision = caches, every_decision
        self._head = bytes.fromhex(head) if head else None
        self._checked, self._next_check = 0, 0
        self._cluster_ids: set[str] = set()
        self._former_ids: set[str] = set()
        self._sums: Counter[str] = Counter()
        self._snapshots = {snapshot_id.position: snapshot_id for snapshot_id in caches.snapshots.on_disk()}
        versions = {caches.archive_path: ARCHIVE_VERSION, caches.index_path: INDEX_VERSION}
        self._stamps = {path: stamp_in(path, version) for path, version in versions.items() if path.exists()}
        self._due = {*self._snapshots, *(stamp.position for stamp in self._stamps.values() if stamp)}
        self._disagreements: list[tuple[CacheStamp, Problem]] = []
        indexed = self._stamps.get(caches.index_path)
        self._indexed = indexed.position if indexed else 0

    def before(self, decision: StoredDecision) -> None:
        time, self.decision_end = self.replica.cluster.time, decision[-1][0].position
        for entry, _ in decision:
            if entry.time < time:
                raise DamagedLogError(f"The event at position {entry.position:,} is earlier than the one before it.")
            time = entry.time

    def after(self, decision: StoredDecision) -> None:
        cluster = self.replica.cluster
        self._cluster_ids.add(cluster.id)
        for entry, _ in decision:
            if type(entry.event) is ChainMarked:
                self.marked = entry.position
            elif type(entry.event) is ClusterRestored:
                self._former_ids.add(entry.event.former_id)
        if decision[-1][0].position <= self._indexed:
            for event in index.indexed_events(cluster, decision):
                self._sums["index"] += sum(hash((event.position, fact)) for fact in (event.value, *event.terms))
        if self.replica.chain == self._head:
            self.head_position = cluster.position
        if cluster.position >= self._next_check:
            self._check_invariants()
        if cluster.position in self._due:
            self._compare()
        self.decision_end = 0

    def hash_finished_records(self) -> None:
        """Add the rows that the archive should hold to the running sums, and drop their records from memory."""
        cluster, store = self.replica.cluster, self.replica.cluster.finished_store
        for table, rows in archive.rows_of(store.unarchived, owners(cluster, store.unarchived)).items():
            self._sums[table] += sum(map(hash, rows))
        store.forget(store.unarchived)
        store.unarchived.clear()

    def conclude(self, *, whole: bool) -> None:
        """Run the final checks. `whole` says that the replay reached the end of the log."""
        position = self.replica.cluster.position
        self._check_invariants()
        if self._head and self.head_position is None:
            message = "The log never had the head hash that was given: an event before it has changed or is gone."
            self.problems.append(Problem(1, position, message))
        found = (self._caches.snapshots.read(snapshot_id) for snapshot_id in self._snapshots.values() if whole)
        for stamp in [*(each[0] for each in found if each), *(self._stamps.values() if whole else ())]:
            if stamp and stamp.position > position:
                message = f"The log ends at position {position:,}, and a cache has seen it reach {stamp.position:,}."
                self._disagreements.append((stamp, Problem(position + 1, stamp.position, message)))
        # Ignore the caches of another cluster, and those of events that a restore has discarded.
        own = [
            problem
            for stamp, problem in self._disagreements
            if stamp.cluster_id in self._cluster_ids - self._former_ids
        ]
        self.problems += own[:1]
        for path, stamp in self._stamps.items():
            if stamp is None:
                self._bad_cache(f"{path} cannot be read.")

    def _check_invariants(self) -> None:
        cluster = self.replica.cluster
        if found := violations(cluster):
            since = f"between positions {self._checked + 1:,} and {cluster.position:,}"
            raise DamagedLogError(f"The state goes wrong {since}: {'; '.join(found[:3])}.")
        size = len(cluster.applications) + len(cluster.containers) + len(cluster.nodes) + len(cluster.queues)
        always = self._every_decision or (cluster.position < EVERY_DECISION_UNTIL and size < 200)
        self._checked, self._next_check = cluster.position, cluster.position + (1 if always else 5 * size)

    def _compare(self) -> None:
        cluster, caches = self.replica.cluster, self._caches
        if snapshot_id := self._snapshots.pop(cluster.position, None):
            found, path = caches.snapshots.read(snapshot_id), caches.snapshots.path(snapshot_id)
            if found is None and path.exists():
                caches.snapshots.discard(snapshot_id)
                self._bad_cache(f"{path} cannot be read.")
            elif (
                found
                and self._is_of_this_replay(found[0], SNAPSHOT_VERSION)
                and _plain(found[1]) != _plain(to_json(Snapshot.of(cluster)))
            ):
                caches.snapshots.discard(snapshot_id)
                self._bad_cache(f"{path} differs from the replay.")
        for path, stamp in self._stamps.items():
            version = INDEX_VERSION if path == caches.index_path else ARCHIVE_VERSION
            if stamp and stamp.position == cluster.position and self._is_of_this_replay(stamp, version):
                self.hash_finished_records()
                try:
                    self._compare_database(path, version)
                except CacheError as error:
                    self.problems.append(Problem(None, None, f"{error} {_REBUILD}"))

    def _compare_database(self, path: Path, version: int) -> None:
        position, is_index = self.replica.cluster.position, path == self._caches.index_path
        with closing(Database(path, index.TABLES if is_index else archive.TABLES, version)) as database:
            # The file may have been deleted since the replay began, and be only partly rebuilt.
            if database.stamp().position >= position:
                database.check()
                stored = (_index_sums if is_index else _archive_sums)(database, position)
                differs = any(self._sums[name] != total for name, total in stored.items())
                database.require_intact(not differs, f"{path.name} differs from the replay")

    def _is_of_this_replay(self, stamp: CacheStamp, version: int) -> bool:
        if stamp.chain != self.replica.chain:
            message = f"The events up to position {stamp.position:,} are not those from which a cache was built."
            self._disagreements.append((stamp, Problem(1, stamp.position, message)))
            return False
        self.compared += stamp.version == version
        return stamp.version == version

    def _bad_cache(self, message: str) -> None:
        self.problems.append(Problem(None, None, f"{message} The log is unharmed. {_DELETED} {_REBUILD}"))


def _plain(state: bytes) -> Any:
    """Parsed for comparison, since a state restored from a snapshot may have its keys in another order."""
    return msgspec.json.decode(state)


def _archive_sums(database: Database, position: int) -> dict[str, int]:
    """A sum of hashes does not depend on the order of the rows, and takes no memory."""
    return {
        table: sum(hash(row[:-1]) for row in database.scan(f"SELECT * FROM {table} WHERE changed <= ?", position))
        for table in archive.rows_of([], {})
    }


def _index_sums(database: Database, position: int) -> dict[str, int]:
    total = sum(map(hash, index.Index(database).find([], 0, position + 1)))
    terms = database.scan("SELECT term, first, offsets FROM terms JOIN blocks USING (last) WHERE last <= ?", position)
    return {"index": total + sum(hash((first + at, term)) for term, first, each in terms for at in array("H", each))}
