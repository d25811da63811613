"""Creates a log atomically: events go to a temporary SQLite log, which is published only once it is complete.

For a SQLite target, publishing is a rename. For Kafka it is a copy, which can be resumed if it is interrupted.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from clew.adapters.avro.event_codec import decode, key_of
from clew.adapters.log.interface import Log, Record, Writer
from clew.adapters.log.sqlite.database import sync_folder, translate_errors
from clew.adapters.log.urls import open_log
from clew.adapters.progress import ProgressCallback, no_progress
from clew.core.errors import ConflictError, DamagedLogError, LogError

UNFINISHED_MARKER = "unfinished-import"
"""A blob that marks a Kafka log as incomplete while events are copied into it. Topics cannot be renamed, as files can.
"""
_SQLITE = "sqlite:///"


@contextmanager
def new_log(url: str, progress: ProgressCallback = no_progress) -> Iterator[Writer]:
    """Yield a writer whose events become the log at `url`, unless the block raises. Append only whole decisions."""
    require_no_log(url)
    path = _sqlite_path(url)
    # A rename is atomic only within one file system.
    nearest_folder = next(folder for folder in path.parents if folder.exists()) if path else None
    with translate_errors(path or Path(tempfile.gettempdir())):
        scratch = tempfile.TemporaryDirectory(prefix=".clew-draft-", dir=nearest_folder)
    with scratch:
        file = Path(scratch.name, "events.db")
        temporary_log = open_log(f"{_SQLITE}{file}", create=True)
        with closing(temporary_log.fence()) as writer:
            yield writer
        if path:
            require_no_log(url)
            _rename(file, path)
        else:
            with closing(open_log(url, create=True)) as target:
                _copy(temporary_log, target, progress)


def require_finished(log: Log) -> None:
    if UNFINISHED_MARKER in log.blobs.sizes():
        raise DamagedLogError(f"An import into {log.url} was cut off. Run the same command again to finish it.")


def _sqlite_path(url: str) -> Path | None:
    return Path(url.removeprefix(_SQLITE)).expanduser().resolve() if url.startswith(_SQLITE) else None


def require_no_log(url: str) -> None:
    """Refuse a URL that already holds a log. An interrupted import does not count, since it can be resumed."""
    try:
        with closing(open_log(url)) as log, closing(log.reader()) as reader:
            if reader.read() and UNFINISHED_MARKER not in log.blobs.sizes():
                raise ConflictError(f"{log.url} already holds events, and a log is never overwritten. Name a new one.")
    except LogError as error:
        if not str(error).startswith("There is no log"):
            raise
    path = _sqlite_path(url)
    if path and (leftover := Path(f"{path}-wal")).exists():
        raise ConflictError(f"{leftover} is in use, or is part of a log that was moved. Name another path for the log.")


def _rename(file: Path, path: Path) -> None:
    with translate_errors(path):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.replace(file, path)
        sync_folder(path.parent)


def _copy(temporary_log: Log, target: Log, progress: ProgressCallback) -> None:
    """Copy the events to `target`, resuming an interrupted copy of the same events."""
    require_no_log(target.url)
    total = sum(1 for _ in _stored_events(temporary_log))
    target.blobs.put(UNFINISHED_MARKER, [], 0)
    with closing(target.fence()) as writer:
        values, position = _stored_events(temporary_log), 0
        for position, copied in enumerate(_stored_events(target), 1):  # noqa: B007
            if copied != next(values, None):
                raise ConflictError(
                    f"{target.url} holds part of a different import. Delete its topics, or name another."
                )
        while group := _next_group(values, position):
            writer.append(group)
            position += len(group)
            progress(f"Writing {target.url}", position, total)
    target.blobs.delete(UNFINISHED_MARKER)


def _next_group(values: Iterator[bytes], position: int, events: int = 5_000, size: int = 2**22) -> list[Record]:
    """Take the events for one append: up to the first end of a decision after `events` events or `size` bytes."""
    group: list[Record] = []
    for value in values:
        entry = decode(value, position + len(group) + 1)
        group.append(Record(key_of(entry.event, value), value))
        size -= len(value)
        if entry.ends_decision and (len(group) >= events or size <= 0):
            break
    return group


def _stored_events(log: Log) -> Iterator[bytes]:
    with closing(log.reader()) as reader:
        while values := reader.read():
            yield from values
