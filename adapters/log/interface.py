"""The log, as the rest of Clew sees it: one ordered list of encoded events, with one writer at a time.

Every call blocks. A `Log` and its `Blobs` may be used from any thread; a `Reader` or `Writer` from one at a time.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from clew.adapters.log.blob_file import BlobFile
from clew.core.errors import LogError, LogUnavailableError

MAX_RECORD_BYTES = 900_000
"""Below the 1 MiB that a Kafka broker takes by default."""


class LogNotFoundError(LogError):
    """No log has been made at this URL."""


class LogBlockedError(LogUnavailableError):
    """The end of the log cannot be read until an open transaction is committed or aborted."""


class Record(NamedTuple):
    key: str
    """The id of the event's subject."""
    value: bytes
    """Avro single-object encoding of a record whose first field is the position. Positions are dense, from 1."""


class Reader(Protocol):
    def read(self, wait: float = 0) -> list[bytes]:
        """The next committed values, in order and in a batch of bounded size.

        Empty means caught up: nothing more was committed when the call began, nor within `wait` seconds.
        If an open transaction hides committed values, this gives all before them and then raises `LogBlockedError`.
        """

    def close(self) -> None: ...


class Writer(Protocol):
    def append(self, records: Sequence[Record]) -> None:
        """Make all the records durable, or none. Returns or raises within a bounded time.

        After any error the outcome is unknown and this writer is spent. `FencedError` means a newer one exists.
        """

    def close(self) -> None: ...


class Blobs(Protocol):
    """Shipped files and checkpoints, stored beside the log under names that the caller chooses."""

    def put(self, name: str, pieces: Iterable[bytes], size: int) -> None:
        """Durable, whole or not at all, on return. `NoSpaceError` if it would take space that the log needs."""

    def open(self, name: str, scratch: Path) -> BlobFile | None:
        """Checked to be whole. A blob on another machine is first copied to a temporary file in `scratch`."""

    def sizes(self) -> dict[str, int]:
        """Of every blob, by name."""

    def has_space(self, size: int) -> bool:
        """False if `put` is known to have no room for so many bytes."""

    def delete(self, name: str) -> None: ...


class TopicRange(NamedTuple):
    topic: str
    topic_id: str
    """Changes if the topic is made again."""
    start: int
    end: int


class RequestRecord(NamedTuple):
    offset: int
    value: bytes | None
    """None if it cannot be unpacked."""


class RequestReader(Protocol):
    """What producers write beside the log. For one thread at a time. After an error, open another."""

    @property
    def topic_range(self) -> TopicRange:
        """As it was on opening."""

    def seek(self, offset: int) -> None: ...

    def read(self, wait: float) -> list[RequestRecord]:
        """The next committed records. Empty if none came within `wait` seconds."""

    def close(self) -> None: ...


class Log(Protocol):
    @property
    def url(self) -> str: ...

    @property
    def blobs(self) -> Blobs: ...

    def reader(self, after: int = 0) -> Reader:
        """Read from the position that follows `after`."""

    def event_at(self, position: int) -> bytes | None:
        """None if the log certainly ends before `position`. `LogBlockedError` if an open transaction may hold it."""

    def fence(self) -> Writer:
        """Become the only writer. On return, a reader that catches up has seen all that older writers ever commit.

        Raises `LogBlockedError` while anyone else has a transaction open on the log.
        """

    def request_reader(self) -> RequestReader | None:
        """None if this kind of log takes no requests from producers."""

    def close(self) -> None: ...
