"""The search index of a log: its events in compressed blocks, an inverted index of them, waits, and usage over time.

It stores a copy of the events because one subject's events are scattered over the log, and seeking in Kafka is slow.
"""

import zlib
from array import array
from collections.abc import Iterator, Sequence
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from msgspec import msgpack

from clew.adapters.history.database import Database, Row, placeholders
from clew.adapters.history.replica import StoredDecision
from clew.adapters.history.stamps import INDEX_VERSION, CacheStamp
from clew.adapters.log.interface import Log
from clew.core.audit.node_losses import is_node_loss
from clew.core.audit.subjects import placement_of, subjects_of
from clew.core.audit.waits import Wait
from clew.core.containers.events import ContainerFinished
from clew.core.ids import application_of
from clew.core.resources import MEMORY, VCORES
from clew.core.state.cluster import Cluster
from clew.core.values.units import FOREVER

BLOCK_EVENTS = 1_000
TABLES = """
CREATE TABLE IF NOT EXISTS blocks (
    last INTEGER PRIMARY KEY, first INTEGER, last_time INTEGER, events BLOB, checksum INTEGER
);
CREATE INDEX IF NOT EXISTS blocks_by_time ON blocks (last_time);
CREATE TABLE IF NOT EXISTS terms (
    term TEXT, last INTEGER, offsets BLOB, checksum INTEGER, PRIMARY KEY (term, last)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS waits (
    application_id TEXT, key TEXT, since INTEGER, code TEXT, position INTEGER, time INTEGER, sentence TEXT,
    checksum INTEGER, PRIMARY KEY (application_id, key, since, code)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS series (name TEXT PRIMARY KEY, checksum INTEGER) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS levels (
    series TEXT, time INTEGER, vcores INTEGER, memory_mb INTEGER, vcore_ms REAL, memory_mb_ms REAL, checksum INTEGER,
    PRIMARY KEY (series, time)
) WITHOUT ROWID;
"""

# A term is one of these prefixes and a name. The index maps each term to the events that have it.
ABOUT = "about:"
"""The event is about this application, node, queue, reservation or token."""
PLACE = "place:"
"""The event put work in this queue or on this node, or ended a container on this node."""
LOST = "lost:"
"""The event ended a container because of this node."""
TYPE = "type:"
ACTOR = "actor:"

_unpack = msgpack.Decoder(list[bytes]).decode


class IndexedEvent(NamedTuple):
    position: int
    time: int
    value: bytes
    terms: list[str]


def indexed_events(cluster: Cluster, decision: StoredDecision) -> list[IndexedEvent]:
    """A decision's events with their terms. Call it just after applying the decision."""
    events, indexed = [entry.event for entry, _ in decision], []
    for entry, value in decision:
        event = entry.event
        terms = [TYPE + type(event).__name__, ACTOR + entry.actor]
        terms += {ABOUT + subject: None for subject in subjects_of(event)}
        if place := placement_of(event):
            terms.append(PLACE + place)
        elif type(event) is ContainerFinished:
            container = cluster.finished_store.container(application_of(event.container_id) or "", event.container_id)
            if container and container.node:
                terms.append(PLACE + container.node)
                if is_node_loss(cluster, container, events):
                    terms.append(LOST + container.node)
        indexed.append(IndexedEvent(entry.position, entry.time, value, terms))
    return indexed


class UsageLevel(NamedTuple):
    """One step of a series: the amount from `time` on, and its integral over all earlier time."""

    series: str
    time: int
    vcores: int = 0
    memory_mb: int = 0
    vcore_ms: float = 0.0
    memory_mb_ms: float = 0.0

    def totals(self, time: int) -> tuple[float, float]:
        passed = time - self.time
        return self.vcore_ms + self.vcores * passed, self.memory_mb_ms + self.memory_mb * passed


class Index:
    def __init__(self, database: Database) -> None:
        self.database = database

    @staticmethod
    def open_matching(path: Path, log: Log) -> "Index":
        return Index(Database.open_matching(path, TABLES, INDEX_VERSION, log))

    def add(
        self, events: list[IndexedEvent], waits: list[Wait], levels: list[tuple[int, UsageLevel]], stamp: CacheStamp
    ) -> None:
        """Store what another process has not stored already. Each level comes with its position, for that check."""
        database = self.database
        with database.transaction_to(stamp) as reached:
            events = [event for event in events if event.position > reached]
            terms: list[Row] = []
            for start in range(0, len(events), BLOCK_EVENTS):
                block = events[start : start + BLOCK_EVENTS]
                data = zlib.compress(msgpack.encode([event.value for event in block]), 1)
                database.insert("blocks", [(block[-1].position, block[0].position, block[-1].time, data)])
                terms += ((term, block[-1].position, offsets) for term, offsets in _offsets(block))
            new = [level for position, level in levels if position > reached]
            database.insert("terms", terms)
            database.insert("waits", waits)
            database.insert("series", list({(level.series,) for level in new}))
            database.insert("levels", new, on_conflict="REPLACE")

    def find(
        self, wanted: Sequence[Sequence[str]], after: int, before: int, *, newest: bool = False
    ) -> Iterator[tuple[int, bytes]]:
        """The events between two positions that have a term from every group. Put the rarest group first."""
        for last, offsets in self._matches(wanted, after, before, newest):
            first, values = self.block(last)
            ordered = sorted(range(len(values)) if offsets is None else offsets, reverse=newest)
            yield from ((first + offset, values[offset]) for offset in ordered if after < first + offset < before)

    def count(self, wanted: Sequence[Sequence[str]], after: int, before: int, limit: int = FOREVER) -> int:
        """How many events `find` would return, up to the limit. It decodes none of them."""
        count = 0
        for last, offsets in self._matches(wanted, after, before, True):
            if offsets is None or last >= before or last - BLOCK_EVENTS < after:
                first, _ = self._stored_block(last)
                count += sum(after < first + offset < before for offset in offsets or range(last - first + 1))
            else:
                count += len(offsets)
            if count >= limit:
                return limit
        return count

    def block(self, last: int) -> tuple[int, list[bytes]]:
        """The first position and the events of the block that ends at `last`."""
        first, data = self._stored_block(last)
        with self.database.translating_errors():
            return first, _unpack(zlib.decompress(data))

    def block_at(self, time: int) -> tuple[int, int] | None:
        """The first and last positions of the block that holds the first event at or after the time."""
        rows = self.database.select("blocks", "last_time >= ? ORDER BY last_time LIMIT 1", time)
        return (rows[0][1], rows[0][0]) if rows else None

    def waits(self, application_id: str, limit: int) -> list[Wait]:
        where = "application_id = ? ORDER BY time, position, key, code LIMIT ?"
        return [Wait(*row) for row in self.database.select("waits", where, application_id, limit)]

    def series(self) -> list[str]:
        return [name for (name,) in self.database.select("series", "1")]

    def level(self, series: str, time: int) -> UsageLevel:
        rows = self.database.select("levels", "series = ? AND time <= ? ORDER BY time DESC LIMIT 1", series, time)
        return UsageLevel(*rows[0]) if rows else UsageLevel(series, time)

    def peak_level(self, series: str, resource: str, start: int, end: int) -> UsageLevel:
        """The first level with the most of a resource type, from `start` up to but not including `end`."""
        column = {VCORES: "vcores", MEMORY: "memory_mb"}[resource]
        where = f"series = ? AND time > ? AND time < ? ORDER BY {column} DESC, time LIMIT 1"
        later = (UsageLevel(*row) for row in self.database.select("levels", where, series, start, end))
        return max((self.level(series, start), *later), key=attrgetter(column))

    def _stored_block(self, last: int) -> tuple[int, bytes]:
        rows = self.database.select("blocks", "last = ?", last)
        self.database.require_intact(rows, "it lacks a block of events")
        return rows[0][1], rows[0][3]

    def _matches(
        self, wanted: Sequence[Sequence[str]], after: int, before: int, newest: bool
    ) -> Iterator[tuple[int, set[int] | None]]:
        """The last position of each matching block, with the offsets in it that match. None means all of them."""
        end = "coalesce((SELECT min(last) FROM blocks WHERE last >= ?2 - 1), ?2)"
        span = f"last > ?1 AND last <= {end} ORDER BY last {'DESC' if newest else 'ASC'}"
        if not wanted:
            blocks = self.database.scan(f"SELECT last FROM blocks WHERE {span}", after, before)
            yield from ((last, None) for (last,) in blocks)
            return
        terms = ", ".join(f"?{number}" for number in range(3, len(wanted[0]) + 3))
        query = f"SELECT DISTINCT last FROM terms WHERE term IN ({terms}) AND {span}"
        for (last,) in self.database.scan(query, after, before, *wanted[0]):
            if offsets := set.intersection(*(self._offsets(group, last) for group in wanted)):
                yield last, offsets

    def _offsets(self, terms: Sequence[str], last: int) -> set[int]:
        rows = self.database.select("terms", f"term IN ({placeholders(terms)}) AND last = ?", *terms, last)
        return {offset for _, _, packed in rows for offset in array("H", packed)}


def _offsets(block: list[IndexedEvent]) -> Iterator[tuple[str, bytes]]:
    found: dict[str, list[int]] = {}
    for offset, event in enumerate(block):
        for term in event.terms:
            found.setdefault(term, []).append(offset)
    return ((term, array("H", offsets).tobytes()) for term, offsets in found.items())
