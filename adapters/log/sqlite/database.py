"""The log's SQLite file: its tables, how it is created and opened, and the translation of SQLite's errors."""

import errno
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from clew.adapters.log.interface import LogNotFoundError
from clew.core.errors import DamagedLogError, LogError, LogUnavailableError

APPLICATION_ID = int.from_bytes(b"Clew")
SCHEMA_VERSION = 1
LOCK_WAIT_SECONDS = 10

_SCHEMA = (
    # One row. Its epoch fences old writers, and its position shows when the newest rows have gone missing.
    "CREATE TABLE head (epoch INTEGER NOT NULL, position INTEGER NOT NULL)",
    "INSERT INTO head VALUES (0, 0)",
    "CREATE TABLE groups ("
    "last INTEGER PRIMARY KEY, first INTEGER NOT NULL, checksum INTEGER NOT NULL, events BLOB NOT NULL)",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {SCHEMA_VERSION}",
)


@contextmanager
def translate_errors(path: Path) -> Iterator[None]:
    """Translate the errors of SQLite and of the file system into Clew's."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise _disk_full(path) from error
        raise LogError(f"Cannot use {error.filename or path}: {error.strerror}.") from error
    except sqlite3.ProgrammingError:
        raise
    except sqlite3.Error as error:
        raise _translate(path, error) from error


def _translate(path: Path, error: sqlite3.Error) -> LogError:
    match getattr(error, "sqlite_errorcode", 0) & 0xFF:
        case sqlite3.SQLITE_FULL:
            return _disk_full(path)
        case sqlite3.SQLITE_IOERR:
            return LogUnavailableError(
                f"The disk that holds {path} is full or failing ({error.sqlite_errorname}). "
                "Free some space or repair the disk; all that was acknowledged is kept."
            )
        case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED | sqlite3.SQLITE_PROTOCOL:
            return LogUnavailableError(f"Another process keeps {path} locked. Resume it or end it.")
        case sqlite3.SQLITE_NOTADB:
            return LogError(f"{path} is not a Clew log: it is not a SQLite database. Check the path.")
        case sqlite3.SQLITE_READONLY | sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_PERM:
            return LogError(f"Cannot use {path}: {error}. Check the permissions of the file and of its folder.")
        case _:
            return DamagedLogError(f"{path} is damaged: {error}. Restore it from a backup.")


def _disk_full(path: Path) -> LogError:
    return LogUnavailableError(
        f"The disk that holds {path} is full. Free some space; all that was acknowledged is kept."
    )


def is_immutable(path: Path) -> bool:
    """Whether the file must be opened as immutable: this user cannot write to it, and no writer has it open.

    To read it normally, SQLite would create its -wal and -shm files as this user, which would lock the owner out.
    """
    writable = os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)
    return not writable and not Path(f"{path.resolve()}-wal").exists()


def connect(path: Path, *, immutable: bool) -> sqlite3.Connection:
    uri = f"{path.as_uri()}?{'mode=ro&immutable=1' if immutable else 'mode=rw'}"
    db = sqlite3.connect(uri, LOCK_WAIT_SECONDS, isolation_level=None, check_same_thread=False, uri=True)
    try:
        db.execute("PRAGMA synchronous = FULL")
        db.execute("PRAGMA fullfsync = ON")  # On macOS a plain fsync stops at the drive's cache.
        db.execute(f"PRAGMA journal_size_limit = {2**24}")
    except sqlite3.Error:
        db.close()
        raise
    return db


def prepare(path: Path, *, create: bool) -> None:
    """Check that `path` is a log. If `create` is true, make one where there is no file or an empty one."""
    missing = LogNotFoundError(f"There is no log at {path}. Check the path, or start a server on it to make one.")
    if path.is_dir():
        raise LogError(f"{path} is a folder. Name the log's file, such as {path / 'events.db'}.")
    if create:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Never open a file that exists: closing it would drop the locks of this process's other connections.
        with suppress(FileExistsError):
            path.touch(mode=0o600, exist_ok=False)
    # Opening an empty file would make SQLite delete the write-ahead log beside it.
    elif not path.exists() or not path.stat().st_size:
        raise missing
    with closing(connect(path, immutable=is_immutable(path))) as db:
        if _is_empty(db):
            if not create:
                raise missing
            _create_tables(db, path)
        if db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
            raise LogError(f"{path} is not a Clew log: it is some other SQLite database. Check the path.")
        if db.execute("PRAGMA user_version").fetchone()[0] != SCHEMA_VERSION:
            raise LogError(f"{path} was written by a newer Clew. Upgrade Clew to use it.")


def _is_empty(db: sqlite3.Connection) -> bool:
    return not db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]


def _create_tables(db: sqlite3.Connection, path: Path) -> None:
    path.chmod(0o600)  # SQLite gives its -wal and -shm files the same mode.
    _enable_wal(db)
    with db:
        db.execute("BEGIN IMMEDIATE")
        if _is_empty(db):
            for statement in _SCHEMA:
                db.execute(statement)
    sync_folder(path.parent)


def _enable_wal(db: sqlite3.Connection) -> None:
    """SQLite does not wait for the lock that this needs, which another server that is creating the log may hold."""
    deadline = time.monotonic() + LOCK_WAIT_SECONDS
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
        time.sleep(0.01)


def sync_folder(folder: Path) -> None:
    """Make the folder's directory entries durable."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
