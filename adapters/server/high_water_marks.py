"""High-water marks: the furthest point that a server has seen in each log, kept in a file in its home.

A server checks its log against the mark, and refuses one that was truncated or replaced. Serving such a log would
forget acknowledged work, run finished work again, and issue ids a second time.

The marks are kept apart from the caches, which may be deleted. Each log URL has its own mark, since naming another log
is a deliberate choice.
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

FILE_NAME = "seen"


class HighWaterMark(Struct, frozen=True, kw_only=True):
    cluster_ids: tuple[str, ...]
    """Every id that the cluster has had, oldest first. Each restore gives it a new one."""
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

    def matches(self, log: Log) -> bool:
        """Whether the log still holds the same event at the mark's position."""
        return hashlib.sha256(log.event_at(self.position) or b"").hexdigest() == self.digest


class LogSummary(NamedTuple):
    cluster_ids: list[str]
    """The id that the cluster was created with, then that of each restore."""
    last_id_time: int
    position: int


class HighWaterMarks:
    def __init__(self, home_files: HomeFiles, name: str) -> None:
        """`name` is the key of this server's log among the home's marks."""
        self._home_files, self._name = home_files, name
        try:
            self._marks = msgspec.json.decode(home_files.read(FILE_NAME) or "{}", type=dict[str, HighWaterMark])
        except msgspec.MsgspecError as error:
            raise DamagedLogError(
                f'The file "{FILE_NAME}" in this server\'s home is damaged: {error}. Delete it, if the log is complete.'
            ) from None
        self._saved = self._marks
        self._latest: tuple[Cluster, bytes] | None = None

    @property
    def current(self) -> HighWaterMark | None:
        """The mark of this server's log."""
        if self._latest:
            (cluster, last), before, self._latest = self._latest, self._marks.get(self._name), None
            earlier = [each for each in (before.cluster_ids if before else ()) if each != cluster.id]
            id_timestamp = max((each.id_timestamp for each in (cluster.leader, before) if each), default=0)
            live = cluster.identity is not None and cluster.identity.origin is Origin.LIVE
            mark = HighWaterMark.of((*earlier, cluster.id), last, id_timestamp, live)
            # A state that is being rebuilt passes through old positions, which must not lower the mark.
            if not (before and before.cluster_ids[-1] == cluster.id and before.position > mark.position):
                self._marks = self._marks | {self._name: mark}
        return self._marks.get(self._name)

    def assume(self, name: str, mark: HighWaterMark) -> None:
        """Use an inferred mark, in a home that has none. It is not saved, so a refused start changes nothing."""
        self._marks = self._saved = {name: mark}

    def advance(self, cluster: Cluster, last: bytes) -> None:
        """Record that the log is committed up to the event `last`. This is cheap enough for every commit."""
        self._latest = cluster, last

    def latest_id_timestamp(self, cluster_id: str) -> int:
        """The newest id timestamp seen in any copy of the cluster's log, even in events that have since been lost."""
        timestamps = [(each, mark.id_timestamp) for mark in self._marks.values() for each in mark.cluster_ids]
        return max((timestamp for each, timestamp in timestamps if same_history(each, cluster_id)), default=0)

    def prepare_save(self) -> Callable[[], None] | None:
        """A blocking function that saves the marks, or None if they have not changed."""
        if self.current is None or self._marks is self._saved:
            return None
        marks = self._marks

        def save() -> None:
            self._home_files.write(FILE_NAME, msgspec.json.encode(marks).decode())
            self._saved = marks

        return save

    def prepare_check(self) -> Callable[[Log], None]:
        """A blocking function that raises unless a log holds everything that this home has seen of it."""
        own, others = self.current, list(self._marks.values())
        return lambda log: _require_same_log(own, log) if own else _require_no_older_copy(others, log)


def _require_same_log(mark: HighWaterMark, log: Log) -> None:
    if mark.matches(log):
        return
    summary = summarize_log(log)
    ids = summary.cluster_ids
    if not ids:
        raise missing_log_error(log.url)
    related = not set(ids).isdisjoint(mark.cluster_ids)
    restored_since = len(ids) > 1 and ids[-1] not in mark.cluster_ids and (related or summary.last_id_time > mark.time)
    # Imported or simulated history can be recreated at any time, so it needs no protection.
    if restored_since or not mark.live:
        return
    raise _older_copy_error(log.url, mark, summary) if related else other_cluster_error(log.url, ids[-1])


def _require_no_older_copy(others: list[HighWaterMark], log: Log) -> None:
    """A log at a new URL may be an old backup of one that this home has served under another."""
    if others and (summary := summarize_log(log)).cluster_ids:
        for mark in others:
            if mark.live and summary.cluster_ids[-1] in mark.cluster_ids and not mark.matches(log):
                raise _older_copy_error(log.url, mark, summary)


def summarize_log(log: Log) -> LogSummary:
    """Read the whole log, decoding only the events that can give the cluster an id."""
    ids: list[str] = []
    time = position = 0
    for position, value in enumerate(_values(log), 1):
        # A restore event contains the cluster's previous id, and few other events do.
        if not ids or ids[-1].encode() in value:
            entry = decode(value, position)
            if isinstance(entry.event, ClusterCreated | ClusterRestored):
                ids.append(entry.event.cluster_id)
                time = entry.time
    return LogSummary(ids, time, position)


def _values(log: Log) -> Iterator[bytes]:
    with closing(log.reader()) as reader:
        while values := reader.read():
            yield from values


def missing_log_error(url: str) -> DamagedLogError:
    return DamagedLogError(
        f"The log at {url} is missing or empty, but this home has served a cluster from it. Nothing was changed. "
        "Put the log back, or restore it: see docs/operating/backup.md. "
        "To start a new cluster there, set CLEW_HOME to a new folder or delete this one."
    )


def other_cluster_error(url: str, cluster_id: str) -> DamagedLogError:
    return DamagedLogError(
        f"The log at {url} holds cluster {cluster_id}, which is not the one that this home has served from it. "
        "Nothing was changed. Put the right log back. To serve this one, set CLEW_HOME to a new folder, "
        "and give --log and the cluster's --key-file."
    )


def _older_copy_error(url: str, mark: HighWaterMark, summary: LogSummary) -> DamagedLogError:
    if summary.position < mark.position:
        problem = f"ends at position {summary.position:,}, but this home has seen it reach {mark.position:,}"
    else:
        problem = f"holds another event at position {mark.position:,} than the one that this home has seen there"
    return DamagedLogError(
        f"The log at {url} {problem}. Nothing was changed. Put the complete log back if you have it. "
        f"To continue from this copy, and end the work that is live in it, run: clew restore --log {shlex.quote(url)}"
    )
