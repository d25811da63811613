"""The SQLite log. Each append is one checksummed row, or several rows in one transaction if it is large."""

import sqlite3
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from msgspec import msgpack

from clew.adapters.log.checked_writer import CheckedWriter
from clew.adapters.log.interface import Record
from clew.adapters.log.positions import position_of
from clew.adapters.log.sqlite.blobs import FolderBlobs
from clew.adapters.log.sqlite.database import connect, is_immutable, prepare, translate_errors
from clew.core.errors import DamagedLogError, FencedError

ROW_BYTES = 2**18
"""The target size of a row, and of a batch that is read. Each ends with the first item that goes past it."""
POLL_SECONDS = 0.004

# The casts keep a value of the wrong type, which SQLite allows, from failing anything but the checksum.
_ROWS_AFTER = """
    SELECT CAST(first AS INTEGER), last, checksum, CAST(events AS BLOB) FROM groups WHERE last > ? ORDER BY last
"""
_unpack = msgpack.Decoder(list[bytes]).decode


class SqliteLog:
    def __init__(self, path: Path, *, create: bool) -> None:
        self.blobs = FolderBlobs.beside(path)
        if create:
            self.blobs.drop_ballast_if_full()
        with translate_errors(path):
            prepare(path, create=create)
        self._path = path
        self.url = f"sqlite:///{path}"

    def reader(self, after: int = 0) -> "SqliteReader":
        with translate_errors(self._path):
            return SqliteReader(self._path, after)

    def event_at(self, position: int) -> bytes | None:
        with closing(self.reader(position - 1)) as reader:
            return next(iter(reader.read()), None)

    def fence(self) -> "SqliteWriter":
        self.blobs.drop_ballast_if_full()
        with translate_errors(self._path):
            return SqliteWriter(self._path)

    def request_reader(self) -> None:
        """Producers need Kafka."""

    def close(self) -> None:
        """Readers and writers hold the only connections."""


class SqliteWriter(CheckedWriter):
    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self._path = path
        self._db = connect(path, immutable=is_immutable(path))
        try:
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                self._db.execute("UPDATE head SET epoch = epoch + 1")
                self._epoch, _ = _head(self._db, path)
        except BaseException:
            self._db.close()
            raise

    def _commit(self, records: Sequence[Record]) -> None:
        values = [record.value for record in records]
        with translate_errors(self._path), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            epoch, position = _head(self._db, self._path)
            if epoch != self._epoch:
                raise FencedError(f"A newer server has taken over {self._path}.")
            self._require_next(position_of(values[0]), after=position)
            self._db.executemany("INSERT INTO groups VALUES (?, ?, ?, ?)", _rows(values, position))
            self._db.execute("UPDATE head SET position = ?", (position + len(values),))

    def _disconnect(self) -> None:
        self._db.close()


def _head(db: sqlite3.Connection, path: Path) -> tuple[int, int]:
    match db.execute("SELECT epoch, position FROM head").fetchall():
        case [(int(epoch), int(position))]:
            return epoch, position
    raise DamagedLogError(f"{path} is damaged: its head row is missing or changed. Restore it from a backup.")


def _rows(values: list[bytes], after: int) -> Iterator[tuple[int, int, int, bytes]]:
    start = size = 0
    for end, value in enumerate(values, 1):
        size += len(value)
        if size >= ROW_BYTES or end == len(values):
            events = msgpack.encode(values[start:end])
            yield after + end, after + start + 1, _checksum(after + start + 1, after + end, events), events
            start, size = end, 0


def _checksum(first: int, last: int, events: bytes) -> int:
    return zlib.crc32(events, zlib.crc32(b"%d-%d" % (first, last)))


class SqliteReader:
    def __init__(self, path: Path, after: int) -> None:
        self._path = path
        self._position = after
        self._connect()

    def _connect(self) -> None:
        self._immutable = is_immutable(self._path)
        self._db = connect(self._path, immutable=self._immutable)

    def read(self, wait: float = 0) -> list[bytes]:
        deadline = time.monotonic() + wait
        with translate_errors(self._path):
            while (end := self._end()) <= self._position:
                left = deadline - time.monotonic()
                if left <= 0:
                    return []
                time.sleep(min(POLL_SECONDS, left))
            return self._batch(end)

    def _end(self) -> int:
        if self._immutable:  # An immutable connection never sees a later writer's changes.
            self._db.close()
            self._connect()
        return _head(self._db, self._path)[1]

    def _batch(self, end: int) -> list[bytes]:
        """The events of the next intact rows. Damage is raised only once everything before it has been returned."""
        values: list[bytes] = []
        position, size = self._position, 0
        problem = None
        # An open cursor would keep the writer from emptying the WAL.
        with closing(self._db.execute(_ROWS_AFTER, (position,))) as rows:
            for first, last, checksum, events in rows:
                if first is None or events is None or checksum != _checksum(first, last, events):
                    problem = f"the row that ends at position {last} fails its checksum"
                    break
                if first > position + 1:
                    problem = f"positions {position + 1} to {first - 1} are missing"
                    break
                values += _unpack(events)[position + 1 - first :]
                position = last
                size += len(events)
                if size >= ROW_BYTES:
                    break
        if not values:
            problem = problem or f"positions {position + 1} to {end} are missing"
            raise DamagedLogError(f"{self._path} is damaged: {problem}. Restore it from a backup.")
        self._position = position
        return values

    def close(self) -> None:
        self._db.close()
