"""The interface of a log: one ordered list of encoded events, with one writer at a time.

Every call blocks. A `Log` and its `Blobs` are thread-safe. A `Reader` or a `Writer` is for one thread at a time.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from clew.adapters.log.blob_file import BlobFile
from clew.core.errors import LogError, LogUnavailableError

MAX_RECORD_BYTES = 900_000
"""Less than the 1 MiB that a Kafka broker accepts by default."""


class LogNotFoundError(LogError):
    """No log exists at this URL."""


class LogBlockedError(LogUnavailableError):
    """The end of the log cannot be read until an open transaction is committed or aborted."""


class HangingTransactionError(LogBlockedError):
    """The open transaction is an earlier writer's, and only fencing the log will end it."""


class Record(NamedTuple):
    key: str
    """The id of the event's subject."""
    value: bytes
    """The event in Avro's single-object encoding. Its first field is its position: 1, 2, 3 and so on, without gaps."""


class Reader(Protocol):
    def read(self, wait: float = 0) -> list[bytes]:
        """Return the next committed values, in order and in a batch of bounded size.

        An empty batch means that the reader has caught up: nothing more was committed when the call began, or within
        `wait` seconds. If an open transaction hides committed values, this returns those before it and then raises
        `LogBlockedError`.
        """

    def close(self) -> None: ...


class Writer(Protocol):
    def append(self, records: Sequence[Record]) -> None:
        """Make all the records durable, or none. Returns or raises within a bounded time.

        After any error the outcome is unknown and the writer is unusable: create a new one. `FencedError` means that a
        newer writer exists.
        """

    def close(self) -> None: ...


class Blobs(Protocol):
    """Shipped files and checkpoints, stored beside the log under names that the caller chooses."""

    def put(self, name: str, pieces: Iterable[bytes], size: int) -> None:
        """Store a blob atomically and durably. Raises `NoSpaceError` if it would use space reserved for the log."""

    def open(self, name: str, scratch: Path) -> BlobFile | None:
        """Open a blob and check that it is complete. A remote one is first copied to a temporary file in `scratch`."""

    def sizes(self) -> dict[str, int]:
        """The size of every blob, by name."""

    def has_space(self, size: int) -> bool:
        """False if `put` would certainly lack the space for `size` bytes."""

    def delete(self, name: str) -> None: ...


class TopicRange(NamedTuple):
    """The offsets that a topic holds: from `start` up to, but not including, `end`."""

    topic: str
    topic_id: str
    """Changes if the topic is deleted and created again."""
    start: int
    end: int


class RequestRecord(NamedTuple):
    """One record of the requests topic."""

    offset: int
    value: bytes | None
    """None if the record's batch cannot be decompressed or parsed."""


class RequestReader(Protocol):
    """Reads the requests that producers write. For one thread at a time. After an error, open a new one."""

    @property
    def topic_range(self) -> TopicRange:
        """The topic's offsets when this reader was opened."""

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
        """Become the only writer. After this returns, older writers can commit nothing more.

        A reader that then catches up has seen all that they ever committed. Raises `LogBlockedError` while another
        client has a transaction open on the log.
        """

    def request_reader(self) -> RequestReader | None:
        """None if this kind of log takes no requests from producers."""

    def close(self) -> None: ...
