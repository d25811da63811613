"""A cache file in SQLite, complete up to its stamp. Any number of processes may read it and append to it.

SQLite detects a malformed page, but not a wrong byte in a well-formed one. So the last column of every table is a
checksum of the others, and is verified whenever the row is read. `check` reads the whole file, and so also finds damage
that hides a row.

A process that finds damage deletes the file, and leaves a notice beside it for the processes that still have it open.
The next process that needs the cache rebuilds it from the log.
"""

import logging
import os
import sqlite3
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from clew.adapters.history.stamps import CacheStamp
from clew.adapters.log.interface import Log
from clew.adapters.serialization import from_json, to_json
from clew.core.errors import ClewError, UnavailableError

log = logging.getLogger(__name__)

CHECKED_ON_OPENING = 16 * 2**20
"""Files up to this many bytes are checked in full when they are opened. Larger ones would take too long."""
_LOCK_TIMEOUT = 30.0
_ROWS_PER_INSERT = 50
_STAMP_TABLE = """
CREATE TABLE IF NOT EXISTS stamp (only INTEGER PRIMARY KEY, value BLOB, position INTEGER, checksum INTEGER);
"""
_SCHEMA = "SELECT type, name, tbl_name, sql FROM sqlite_master ORDER BY name"
_DAMAGE_CODES = (
    sqlite3.SQLITE_CORRUPT,
    sqlite3.SQLITE_NOTADB,
    sqlite3.SQLITE_ERROR,
    sqlite3.SQLITE_CONSTRAINT,
    sqlite3.SQLITE_TOOBIG,
)
_BAD_BYTES = (msgspec.MsgspecError, zlib.error, UnicodeDecodeError)
_pack = msgspec.msgpack.Encoder(enc_hook=str).encode

Row = tuple[Any, ...]


class CacheError(ClewError, OSError):
    """A cache cannot be read or written. The log is unharmed."""


class DamagedCacheError(CacheError, UnavailableError):
    """A cache held something that Clew did not write. It has been deleted, so trying again is safe."""


class Database:
    """One thread may write while another reads. If the file is deleted, both keep using the deleted file."""

    def __init__(self, path: Path, tables: str, version: int) -> None:
        self.path, self._version = path, version
        self.damage: DamagedCacheError | None = None
        """Set when the file is found to be damaged. Every later use raises it."""
        self._notice_at_opening = _read_notice(path)
        self._inode = 0
        self._connections: list[sqlite3.Connection] = []
        try:
            with self.translating_errors():
                self._open(tables + _STAMP_TABLE)
        except BaseException:
            self.close()
            raise

    @staticmethod
    def open_matching(path: Path, tables: str, version: int, log: Log) -> "Database":
        """Open the file if it has this version and was built from this log. Otherwise replace it with an empty one."""
        stamp = stamp_in(path, version) if path.exists() else None
        if stamp and not (stamp.version == version and stamp.matches(log)):
            _remove(path)
        with suppress(DamagedCacheError):
            return Database(path, tables, version)
        return Database(path, tables, version)

    def _open(self, tables: str) -> None:
        path = self.path
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not path.exists():
            # Closing any descriptor of a file drops the process's POSIX locks on it, so never touch an existing one.
            path.touch(mode=0o600)
        self._inode = path.stat().st_ino
        self._connections += (_connect(path) for _ in range(2))
        self._writer, self.reader = self._connections
        self.reader.create_function("checksum_of", -1, lambda *values: _checksum(values), deterministic=True)
        self._writer.execute("PRAGMA synchronous = NORMAL")
        if not self.rows(_SCHEMA):
            self._writer.executescript(f"PRAGMA journal_mode = WAL; BEGIN IMMEDIATE; {tables}")
            self._write_stamp(CacheStamp(), on_conflict="IGNORE")
            self._writer.execute("COMMIT")
        self.require_intact(self.rows(_SCHEMA) == _schema_of(tables), "its tables are not those that Clew made")

    def is_in_place(self) -> bool:
        """False once the file has been deleted, or replaced."""
        with suppress(OSError):
            return self.path.stat().st_ino == self._inode
        return False

    def poll_damage(self) -> None:
        """Set `damage` if another process has found this file damaged."""
        if (
            not self.damage
            and not self.is_in_place()
            and (notice := _read_notice(self.path)) != self._notice_at_opening
        ):
            heading, _, message = notice.partition("\n")
            if heading.startswith(f"{self._inode} "):
                self.damage = DamagedCacheError(message)

    def stamp(self) -> CacheStamp:
        with self.translating_errors():
            return _stamp(self.reader)

    def rows(self, query: str, *values: object) -> list[Row]:
        with self.translating_errors():
            return self.reader.execute(query, values).fetchall()

    def scan(self, query: str, *values: object) -> Iterator[Row]:
        with self.translating_errors():
            yield from self.reader.execute(query, values)

    def select(self, table: str, where: str, *values: object) -> list[Row]:
        """The matching rows, with their checksums verified and removed."""
        with self.translating_errors():
            return list(map(_checked, self.reader.execute(f"SELECT * FROM {table} WHERE {where}", values).fetchall()))

    def check(self) -> None:
        """Read every page and every row, and compare each index with its table."""
        with self.translating_errors():
            [(verdict,), *_] = self.rows("PRAGMA integrity_check(1)")
            self.require_intact(verdict == "ok", " ".join(str(verdict).splitlines()[-1:]))
            for (table,) in self.rows("SELECT name FROM sqlite_master WHERE type = 'table'"):
                for row in self.reader.execute(f"SELECT * FROM {table}"):
                    _checked(row)

    def require_intact(self, condition: object, problem: str) -> None:
        """Treat the file as damaged unless the condition holds."""
        if not condition:
            with self.translating_errors():
                raise _WrongContentError(problem)

    @contextmanager
    def transaction_to(self, stamp: CacheStamp) -> Iterator[int]:
        """A transaction that completes the cache up to the stamp. Yields the position that it had reached before."""
        with self.translating_errors(), self._writer:
            self._writer.execute("BEGIN IMMEDIATE")
            reached = _stamp(self._writer).position
            yield reached
            if stamp.position > reached:
                self._write_stamp(stamp, on_conflict="REPLACE")

    def insert(self, table: str, rows: Sequence[Row], *, on_conflict: str = "IGNORE") -> None:
        """Insert many rows per statement, since after each this thread must regain the GIL from the deciding one."""
        for start in range(0, len(rows), _ROWS_PER_INSERT):
            batch = [(*row, _checksum(row)) for row in rows[start : start + _ROWS_PER_INSERT]]
            values = ", ".join([f"({placeholders(batch[0])})"] * len(batch))
            self._writer.execute(f"INSERT OR {on_conflict} INTO {table} VALUES {values}", list(chain(*batch)))

    def _write_stamp(self, stamp: CacheStamp, *, on_conflict: str) -> None:
        self.insert("stamp", [(1, to_json(stamp.with_version(self._version)), stamp.position)], on_conflict=on_conflict)

    def close(self) -> None:
        for connection in self._connections:
            connection.close()

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        """Turn any failure to use the file into a `CacheError`."""
        if self.damage:
            raise DamagedCacheError(*self.damage.args)
        try:
            yield
        except CacheError:
            raise
        except _FAILURES as error:
            translated = _to_cache_error(self.path, self._inode, error)
            if isinstance(translated, DamagedCacheError):
                self.damage = DamagedCacheError(*translated.args)
            raise translated from error


class _WrongContentError(Exception):
    """SQLite can read the file, but its content is not what Clew wrote."""


_FAILURES = (sqlite3.Error, OSError, _WrongContentError, *_BAD_BYTES)


def stamp_in(path: Path, version: int) -> CacheStamp | None:
    """The file's stamp, or None if it is damaged. A file that is still being created counts as empty."""
    inode = 0
    try:
        # SQLite would treat a truncated file as a new one, although other processes are still using its journal.
        journalled = Path(f"{path}-wal").exists()
        found = path.stat()
        inode = found.st_ino
        if journalled and not found.st_size:
            raise _WrongContentError("it has been emptied")
        with closing(_connect(path)) as db:
            return _stamp(db) if db.execute(_SCHEMA).fetchall() else CacheStamp(version=version)
    except _FAILURES as error:
        if not path.exists():
            return CacheStamp(version=version)
        if isinstance(translated := _to_cache_error(path, inode, error), DamagedCacheError):
            return None
        raise translated from error


def is_small(path: Path) -> bool:
    with suppress(OSError):
        return path.stat().st_size <= CHECKED_ON_OPENING
    return True


def placeholders(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))


def _to_cache_error(path: Path, inode: int, error: Exception) -> CacheError:
    """If the error means damage, this also deletes the file and leaves a notice for other processes."""
    if not _is_damage(path, error):
        advice = "Free some space there, or set CLEW_HOME to another folder."
        return CacheError(f"The cache {path} cannot be used: {error}. The log is unharmed. {advice}")
    message = f"The cache {path} is damaged: {str(error)[:200]}. The log is unharmed, and the cache is rebuilt from it."
    with suppress(OSError):
        if path.stat().st_ino == inode:
            log.warning("%s", message)
            with suppress(OSError):
                _notice_path(path).write_text(f"{inode} {time.time_ns()}\n{message}", errors="replace")
            _remove(path)
    return DamagedCacheError(message)


def _is_damage(path: Path, error: Exception) -> bool:
    if not isinstance(error, sqlite3.Error):
        return not isinstance(error, OSError)
    code = getattr(error, "sqlite_errorcode", None)
    if code is None:
        # This is Python's error for stored text that is not UTF-8.
        return isinstance(error, sqlite3.OperationalError)
    if code == sqlite3.SQLITE_READONLY:
        # A damaged byte in the header can make a writable file read-only.
        return os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)
    return code & 0xFF in _DAMAGE_CODES or code in (sqlite3.SQLITE_IOERR_READ, sqlite3.SQLITE_IOERR_SHORT_READ)


def _checksum(values: Row) -> int:
    return zlib.crc32(_pack(values))


def _checked(row: Row) -> Row:
    values = row[:-1]
    if row[-1] != _checksum(values):
        raise _WrongContentError("a row fails its checksum")
    return values


@cache
def _schema_of(tables: str) -> list[Row]:
    with closing(sqlite3.connect(":memory:")) as db:
        return db.executescript(tables).execute(_SCHEMA).fetchall()


def _connect(path: Path) -> sqlite3.Connection:
    uri = f"{path.absolute().as_uri()}?mode=rw"
    return sqlite3.connect(uri, _LOCK_TIMEOUT, uri=True, check_same_thread=False, isolation_level=None)


def _stamp(db: sqlite3.Connection) -> CacheStamp:
    match db.execute("SELECT * FROM stamp").fetchall():
        case [(_, bytes(value))]:
            # Clew 0.1.0 wrote no checksum.
            return from_json(value, CacheStamp)
        case [(_, bytes(), _, _) as row]:
            return from_json(_checked(row)[1], CacheStamp)
    raise _WrongContentError("it has no stamp")


def _notice_path(path: Path) -> Path:
    return Path(f"{path}.damaged")


def _read_notice(path: Path) -> str:
    with suppress(OSError):
        return _notice_path(path).read_text(errors="replace")
    return ""


def _remove(path: Path) -> None:
    with suppress(OSError):
        for suffix in ("-wal", "-shm", ""):
            Path(f"{path}{suffix}").unlink(missing_ok=True)
