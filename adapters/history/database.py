"""A cache in SQLite. It is complete up to its stamp, and any number of processes may read it and add to it."""

import os
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from clew.adapters.conversion import from_json, to_json
from clew.adapters.history.stamps import Stamp
from clew.adapters.log.port import Log
from clew.core.errors import ClewError

_LOCK_PATIENCE = 30.0
_ROWS_AT_ONCE = 50
_BAD_FILE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
_BAD_BYTES = (msgspec.MsgspecError, zlib.error)

Row = tuple[Any, ...]


class CacheError(ClewError, OSError):
    """A cache cannot be read or written. The log is unharmed."""


class DamagedCacheError(CacheError):
    """It holds something that Clew did not write."""


class Database:
    """One thread may write while another reads. If the file is deleted, both go on with what it held."""

    def __init__(self, path: Path, tables: str, version: int) -> None:
        self.path, self._version = path, version
        with self.explained():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not path.exists():
                # Closing a file drops this process's locks on it, so one that is there must be left to SQLite.
                path.touch(mode=0o600)
            self._writer, self.reader = _connect(path), _connect(path)
            self._writer.execute("PRAGMA synchronous = NORMAL")
            if not self.rows("SELECT 1 FROM sqlite_master"):
                self._create(tables)
            self._file = path.stat()

    @staticmethod
    def fitting(path: Path, tables: str, version: int, log: Log) -> "Database":
        """The file if it has this version and was built from this log, and otherwise an empty one in its place."""
        if path.exists() and not ((stamp := stamp_in(path, version)) and stamp.version == version and stamp.fits(log)):
            with suppress(OSError):
                _remove(path)
        return Database(path, tables, version)

    def _create(self, tables: str) -> None:
        self._writer.executescript(
            f"""PRAGMA journal_mode = WAL; BEGIN IMMEDIATE; {tables}
            CREATE TABLE IF NOT EXISTS stamp (only INTEGER PRIMARY KEY, value BLOB);
            INSERT OR IGNORE INTO stamp VALUES (1, x'{to_json(Stamp(version=self._version)).hex()}'); COMMIT;"""
        )
        self.rows("SELECT 1 FROM stamp")

    def is_in_place(self) -> bool:
        """False once the file has been deleted, or replaced."""
        with suppress(OSError):
            return os.path.samestat(self._file, self.path.stat())
        return False

    def stamp(self) -> Stamp:
        with self.explained():
            return _stamp(self.reader)

    def rows(self, query: str, *values: object) -> list[Row]:
        with self.explained():
            return self.reader.execute(query, values).fetchall()

    def scan(self, query: str, *values: object) -> Iterator[Row]:
        with self.explained():
            yield from self.reader.execute(query, values)

    @contextmanager
    def extending(self, stamp: Stamp) -> Iterator[int]:
        """A transaction that makes it complete up to the stamp. Gives the position that it had reached before."""
        with self.explained(), self._writer:
            self._writer.execute("BEGIN IMMEDIATE")
            reached = _stamp(self._writer).position
            yield reached
            if stamp.position > reached:
                self._writer.execute("UPDATE stamp SET value = ?", [to_json(stamp.with_version(self._version))])

    def insert(self, table: str, rows: Sequence[Row], *, on_conflict: str = "IGNORE") -> None:
        """Many rows to a statement, since after each this thread must win the GIL back from the one that decides."""
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            some = rows[start : start + _ROWS_AT_ONCE]
            values = ", ".join([f"({marks(some[0])})"] * len(some))
            self._writer.execute(f"INSERT OR {on_conflict} INTO {table} VALUES {values}", list(chain(*some)))

    def close(self) -> None:
        self.reader.close()
        self._writer.close()

    def explained(self) -> AbstractContextManager[None]:
        return _explained(self.path)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except CacheError:
        raise
    except (sqlite3.Error, OSError, *_BAD_BYTES) as error:
        cause = f"The cache {path} cannot be used: {error}. The log is unharmed."
        if isinstance(error, _BAD_BYTES) or getattr(error, "sqlite_errorcode", 0) in _BAD_FILE:
            raise DamagedCacheError(f"{cause} Run `clew verify --rebuild`.") from error
        raise CacheError(f"{cause} Make room there, or set CLEW_HOME to another folder.") from error


def stamp_in(path: Path, version: int = 0) -> Stamp | None:
    """None if the file is damaged. One that is still being made counts as an empty one of the given version."""
    try:
        with _explained(path), closing(_connect(path)) as db:
            return _stamp(db) if db.execute("SELECT 1 FROM sqlite_master").fetchall() else Stamp(version=version)
    except DamagedCacheError:
        return None


def marks(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))


def _connect(path: Path) -> sqlite3.Connection:
    uri = f"{path.absolute().as_uri()}?mode=rw"
    return sqlite3.connect(uri, _LOCK_PATIENCE, uri=True, check_same_thread=False, isolation_level=None)


def _stamp(db: sqlite3.Connection) -> Stamp:
    return from_json(b"".join(value for (value,) in db.execute("SELECT value FROM stamp")), Stamp)


def _remove(path: Path) -> None:
    for suffix in ("-wal", "-shm", ""):
        Path(f"{path}{suffix}").unlink(missing_ok=True)
