"""What a server's home has seen of each log, so that a log which was cut short or replaced is never served by mistake.

Serving such a log would forget acknowledged work, run finished work again, and issue ids a second time. The record is
kept outside the caches, which may be deleted. Each URL has its own, so naming another log is a deliberate choice.
"""

import hashlib
import shlex
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import NamedTuple

import msgspec
from msgspec import Struct

from clew.adapters.avro.event_codec import decode
from clew.adapters.home import HomeFiles
from clew.adapters.log.interface import Log
from clew.adapters.log.positions import position_of
from clew.core.errors import DamagedLogError
from clew.core.events.leadership import ClusterCreated
from clew.core.events.restores import ClusterRestored
from clew.core.state.cluster import Cluster
from clew.core.state.leadership import Origin
from clew.core.values.cluster_ids import same_history

NOTE = "seen"


class HighWaterMark(Struct, frozen=True, kw_only=True):
    cluster_ids: tuple[str, ...]
    """The newest is last. Each restore gives a cluster another."""
    position: int
    digest: str
    """The SHA-256 of the stored event at the position."""
    time: int
    id_timestamp: int = 0
    live: bool = True

    @staticmethod
    def of(cluster_ids: tuple[str, ...], last: bytes, id_timestamp: int = 0, live: bool = True) -> "HighWaterMark":
        position = position_of(last) or 0
        time, digest = decode(last, position).time, hashlib.sha256(last).hexdigest()
        return HighWaterMark(
            cluster_ids=cluster_ids, position=position, digest=digest, time=time, id_timestamp=id_timestamp, live=live
        )

    def fits(self, log: Log) -> bool:
        return hashlib.sha256(log.event_at(self.position) or b"").hexdigest() == self.digest


class Contents(NamedTuple):
    cluster_ids: list[str]
    """The id that the cluster was created with, then that of each restore."""
    last_id_time: int
    position: int


class HighWaterMarks:
    def __init__(self, notes: HomeFiles, name: str) -> None:
        """`name` is that under which this server's log is recorded."""
        self._notes, self._name = notes, name
        try:
            self._records = msgspec.json.decode(notes.read(NOTE) or "{}", type=dict[str, HighWaterMark])
        except msgspec.MsgspecError as error:
            raise DamagedLogError(
                f'The file "{NOTE}" in this server\'s home is damaged: {error}. Delete it, if the log is complete.'
            ) from None
        self._saved = self._records
        self._latest: tuple[Cluster, bytes] | None = None

    @property
    def seen(self) -> HighWaterMark | None:
        """Of this server's log."""
        if self._latest:
            (cluster, last), before, self._latest = self._latest, self._records.get(self._name), None
            earlier = [each for each in (before.cluster_ids if before else ()) if each != cluster.id]
            id_timestamp = max((each.id_timestamp for each in (cluster.leader, before) if each), default=0)
            live = cluster.identity is not None and cluster.identity.origin is Origin.LIVE
            seen = HighWaterMark.of((*earlier, cluster.id), last, id_timestamp, live)
            # A state that is being rebuilt passes through positions that were seen before.
            if not (before and before.cluster_ids[-1] == cluster.id and before.position > seen.position):
                self._records = self._records | {self._name: seen}
        return self._records.get(self._name)

    def assume(self, name: str, seen: HighWaterMark) -> None:
        """For a home with no record. This alone is never saved, so a server that is refused changes nothing."""
        self._records = self._saved = {name: seen}

    def advance(self, cluster: Cluster, last: bytes) -> None:
        """Note that the state's events are committed up to `last`. This is cheap enough for every commit."""
        self._latest = cluster, last

    def latest_id_timestamp(self, cluster_id: str) -> int:
        """The newest that this home has seen in any copy of a cluster's log, including events that were lost since."""
        timestamps = [(each, seen.id_timestamp) for seen in self._records.values() for each in seen.cluster_ids]
        return max((timestamp for each, timestamp in timestamps if same_history(each, cluster_id)), default=0)

    def unsaved(self) -> Callable[[], None] | None:
        """The blocking call that saves what is new, if anything is."""
        if self.seen is None or self._records is self._saved:
            return None
        records = self._records

        def save() -> None:
            self._notes.write(NOTE, msgspec.json.encode(records).decode())
            self._saved = records

        return save

    def check(self) -> Callable[[Log], None]:
        """The blocking call that raises unless a log holds all that has been seen of it."""
        own, others = self.seen, list(self._records.values())
        return lambda log: _require_own(own, log) if own else _require_no_older_copy(others, log)


def _require_own(seen: HighWaterMark, log: Log) -> None:
    if seen.fits(log):
        return
    contents = contents_of(log)
    ids = contents.cluster_ids
    if not ids:
        raise missing_log(log.url)
    related = not set(ids).isdisjoint(seen.cluster_ids)
    restored_since = len(ids) > 1 and ids[-1] not in seen.cluster_ids and (related or contents.last_id_time > seen.time)
    # Imported and simulated history can be made again at will.
    if restored_since or not seen.live:
        return
    raise _older_copy(log.url, seen, contents) if related else other_cluster(log.url, ids[-1])


def _require_no_older_copy(others: list[HighWaterMark], log: Log) -> None:
    """A log that this home has not served may be a backup of one that it has."""
    if others and (contents := contents_of(log)).cluster_ids:
        for seen in others:
            if seen.live and contents.cluster_ids[-1] in seen.cluster_ids and not seen.fits(log):
                raise _older_copy(log.url, seen, contents)


def contents_of(log: Log) -> Contents:
    """Reads the whole log, and decodes only the events that can give the cluster an id."""
    ids: list[str] = []
    time = position = 0
    for position, value in enumerate(_values(log), 1):
        # A restore names the id that the cluster had. Few other events do.
        if not ids or ids[-1].encode() in value:
            entry = decode(value, position)
            if isinstance(entry.event, ClusterCreated | ClusterRestored):
                ids.append(entry.event.cluster_id)
                time = entry.time
    return Contents(ids, time, position)


def _values(log: Log) -> Iterator[bytes]:
    with closing(log.reader()) as reader:
        while values := reader.read():
            yield from values


def missing_log(url: str) -> DamagedLogError:
    return DamagedLogError(
        f"The log at {url} is missing or empty, but this home has served a cluster from it. Nothing was changed. "
        "Put the log back, or restore it: see docs/operating/backup.md. "
        "To start a new cluster there, set CLEW_HOME to a new folder or delete this one."
    )


def other_cluster(url: str, cluster_id: str) -> DamagedLogError:
    return DamagedLogError(
        f"The log at {url} holds cluster {cluster_id}, which is not the one that this home has served from it. "
        "Nothing was changed. Put the right log back. To serve this one, set CLEW_HOME to a new folder, "
        "and give --log and the cluster's --key-file."
    )


def _older_copy(url: str, seen: HighWaterMark, contents: Contents) -> DamagedLogError:
    if contents.position < seen.position:
        problem = f"ends at position {contents.position:,}, but this home has seen it reach {seen.position:,}"
    else:
        problem = f"holds another event at position {seen.position:,} than this home has seen there"
    return DamagedLogError(
        f"The log at {url} {problem}. Nothing was changed. Put the complete log back if you have it. "
        f"To go on from this copy, and end the work that is live in it, run: clew restore --log {shlex.quote(url)}"
    )
