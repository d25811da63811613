"""The index of a log: its events in compressed blocks, where each term occurs, waits, and use over time.

It holds the events themselves because a story is scattered over the log, and seeking in Kafka is slow.
"""

import zlib
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import msgpack

from clew.adapters.history.database import Database, Row, placeholders
from clew.adapters.history.stamps import INDEX_VERSION, CacheStamp
from clew.adapters.log.interface import Log
from clew.core.audit.subjects import placement_of, subjects_of
from clew.core.audit.waits import Wait
from clew.core.events.base import Entry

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
ABOUT, PLACE, TYPE, ACTOR = "about:", "place:", "type:", "actor:"
"""How terms begin."""

_unpack = msgpack.Decoder(list[bytes]).decode


class IndexedEvent(NamedTuple):
    position: int
    time: int
    value: bytes
    terms: list[str]

    @staticmethod
    def of(entry: Entry, value: bytes) -> "IndexedEvent":
        event = entry.event
        terms = [TYPE + type(event).__name__, ACTOR + entry.actor]
        terms += {ABOUT + subject: None for subject in subjects_of(event)}
        if place := placement_of(event):
            terms.append(PLACE + place)
        return IndexedEvent(entry.position, entry.time, value, terms)


class UsageLevel(NamedTuple):
    """An amount from a time on, and all that it had added up to by then."""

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
        """Each level comes with its position, since another process may have added some of all this."""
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
        """The events between two positions that have a term of each group. The rarest group should come first."""
        for last, offsets in self._matches(wanted, after, before, newest):
            first, values = self.block(last)
            ordered = sorted(range(len(values)) if offsets is None else offsets, reverse=newest)
            yield from ((first + offset, values[offset]) for offset in ordered if after < first + offset < before)

    def count(self, terms: Sequence[str], after: int, before: int) -> int:
        """How many events between two positions have one of the terms."""
        count = 0
        for last, offsets in self._matches([terms], after, before, False):
            first, _ = self._stored_block(last)
            count += sum(after < first + offset < before for offset in offsets or ())
        return count

    def block(self, last: int) -> tuple[int, list[bytes]]:
        """Its first position, and its events."""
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

    def _stored_block(self, last: int) -> tuple[int, bytes]:
        rows = self.database.select("blocks", "last = ?", last)
        self.database.require_intact(rows, "it lacks a block of events")
        return rows[0][1], rows[0][3]

    def _matches(
        self, wanted: Sequence[Sequence[str]], after: int, before: int, newest: bool
    ) -> Iterator[tuple[int, set[int] | None]]:
        """Blocks, by their last positions, each with the offsets in it that match. None stands for all."""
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
