"""Locks a home, and checks it before a server or `clew restore` opens a log."""

import fcntl
import shlex
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from clew.adapters.bootstrap.legacy_homes import newest_stamp, require_cluster_of_token
from clew.adapters.home import Home
from clew.adapters.log.interface import Log, LogNotFoundError
from clew.adapters.log.sqlite.blobs import FolderBlobs
from clew.adapters.log.urls import open_log, parse_kafka_url
from clew.adapters.server import high_water_marks
from clew.adapters.server.high_water_marks import HighWaterMark, HighWaterMarks
from clew.core.errors import ClewError, ConflictError

_SQLITE = "sqlite:///"


@contextmanager
def locked(home: Home) -> Iterator[None]:
    try:
        home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        home.caches.mkdir(mode=0o700, exist_ok=True)
        (home.path / "lock").touch(mode=0o600)
        lock = (home.path / "lock").open("a")
    except OSError as error:
        raise ClewError(f"{home.path} cannot be used: {error.strerror}. Set CLEW_HOME to another folder.") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConflictError(
                f"Another server is using {home.path}, at {home.read('url') or 'an address not yet known'}. "
                "Stop it, or set CLEW_HOME to another folder."
            ) from None
        yield


def require_explicit_log(url: str | None, home: Home) -> None:
    """If the last server used another log, require `--log`.

    After a restore, silently going back to the embedded log would run its live jobs again.
    """
    if url is None and home.last_log != home.log_url:
        raise ConflictError(
            f"The last server in {home.path} used another log than the embedded one. "
            f"Give --log {shlex.quote(home.last_log)} to keep using it, or --log {shlex.quote(home.log_url)}."
        )


def open_served_log(home: Home, url: str, key_file: Path | None) -> tuple[Log, HighWaterMarks]:
    """Open the log, and load its high-water marks. A log is created only where this home has never served one."""
    url = _full_url(url)
    if url.startswith(_SQLITE):
        # SQLite needs free space even to read the log.
        FolderBlobs.beside(Path(url.removeprefix(_SQLITE))).drop_ballast_if_full()
    marks = load_marks(home, url)
    # A home of 0.1.0 whose caches are gone has no mark, but still names its last server's address and log.
    served = marks.current is not None or (home.read("url") is not None and home.last_log == url)
    if served:
        try:
            existing = open_log(url)
        except LogNotFoundError:
            raise high_water_marks.missing_log_error(url) from None
        with closing(existing):
            if marks.current is None:
                require_cluster_of_token(home, existing, key_file or home.key_file)
    return open_log(url, create=True), marks


def load_marks(home: Home, url: str) -> HighWaterMarks:
    """`url` must be in the form that the open log reports."""
    marks = HighWaterMarks(home, _mark_name(home, url))
    if home.read(high_water_marks.FILE_NAME) is None and home.read("url") and (stamp := newest_stamp(home)):
        marks.assume(_mark_name(home, home.last_log), HighWaterMark.of((stamp.cluster_id,), stamp.last))
    return marks


def _mark_name(home: Home, url: str) -> str:
    """The embedded log's mark is not keyed by its path, so that the home can be moved."""
    return "embedded" if url == home.log_url else url


def _full_url(url: str) -> str:
    """The URL in the form that the log will report once it is open."""
    if url.startswith("kafka://"):
        brokers, cluster = parse_kafka_url(url)
        return f"kafka://{','.join(brokers)}/{cluster}"
    if url.startswith(_SQLITE) and (path := url.removeprefix(_SQLITE)):
        return f"{_SQLITE}{Path(path).expanduser().absolute()}"
    return url
