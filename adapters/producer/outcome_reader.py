"""Read the events topic for a producer, to find the cluster's id and the outcomes of its requests."""

import threading
from collections import OrderedDict, deque
from collections.abc import Callable

from msgspec import Struct

from clew.adapters.api_contract.errors import Refusal
from clew.adapters.avro.event_codec import decode
from clew.adapters.log.kafka.client_factory import Deadline, KafkaClientFactory
from clew.adapters.log.kafka.cursor import Cursor, Message
from clew.adapters.log.positions import position_of
from clew.adapters.producer.requests import UNKNOWN_SCHEMA
from clew.core.errors import (
    AuthenticationError,
    LogUnavailableError,
    UnavailableError,
    UpgradeRequiredError,
    WaitTimeoutError,
)
from clew.core.events.base import Entry
from clew.core.formats.versions import RELEASES
from clew.core.request_topic.events import RecordsRefused, RequestAccepted, RequestRefused, RequestTopicOpened

MAX_TRACKED_REQUESTS = 100_000
_SEARCH_WINDOW = 2_000
_UUID_LENGTH = 36


class Outcome(Struct, frozen=True):
    """The outcome of a request that was accepted."""

    request_id: str
    position: int
    """The position of its `RequestAccepted` event."""
    application_id: str | None
    reservation_id: str | None


class TrackedRequest(Struct):
    offset: int | None = None
    """The offset of its record, once Kafka has acknowledged it."""
    answers: list[Entry] = []
    level: int = 1
    """The format level of the schema that it was sent in."""


class OutcomeReader:
    """Follows the events, from the end of the topic or from its start. Thread-safe."""

    def __init__(
        self, clients: KafkaClientFactory, cluster: str, is_own: Callable[[Entry], bool], *, at_end: bool
    ) -> None:
        self._clients, self._is_own, self._requests_key = clients, is_own, f"{cluster}.requests".encode()
        self._tracked: OrderedDict[bytes | None, TrackedRequest] = OrderedDict()
        self._refused_ranges: deque[RecordsRefused] = deque(maxlen=1_000)
        self._reading = threading.Lock()
        self._last_error = ""
        """Why the last read failed, if it did."""
        with clients.translate_errors():
            self._cursor = Cursor(clients, f"{cluster}.events")
            try:
                self._end = self._cursor.end()
            except BaseException:
                self._cursor.close()
                raise
        self._behind = not at_end
        self._cursor.seek(self._end if at_end else 0)

    def cluster_id(self) -> str:
        """The latest cluster id in the log, since a restore changes it. A leader repeats it every 10,000 events."""
        with self._clients.translate_errors():
            for start in range(self._end - _SEARCH_WINDOW, -_SEARCH_WINDOW, -_SEARCH_WINDOW):
                self._cursor.seek(max(start, 0))
                found, offset = None, start
                while offset < start + _SEARCH_WINDOW and (messages := self._cursor.read(limit=_SEARCH_WINDOW)):
                    offset = messages[-1].offset
                    for entry in (_entry(each) for each in messages if len(each.key or b"") == _UUID_LENGTH):
                        found = getattr(entry, "cluster_id", found)
                if found:
                    self._cursor.seek(self._end)
                    return str(found)
        raise UnavailableError("The log is empty. Start a server on it first.")

    def track(self, request_id: str) -> TrackedRequest:
        """Start tracking a request. Call this before sending it, or another thread could read past its outcome."""
        tracked = self._tracked[request_id.encode()] = TrackedRequest()
        if len(self._tracked) > MAX_TRACKED_REQUESTS:
            self._tracked.popitem(last=False)
        return tracked

    def tracked(self, request_id: str) -> TrackedRequest | None:
        return self._tracked.get(request_id.encode())

    def wait(self, request_id: str, tracked: TrackedRequest, timeout: float | None) -> Outcome:
        deadline, read = Deadline(float("inf") if timeout is None else timeout), False
        while self._behind or (outcome := self._outcome(request_id, tracked)) is None:
            if read and not deadline.seconds:
                cause = self._last_error or "Check that a server leads the log."
                raise WaitTimeoutError(
                    f'Request "{request_id}" has no outcome after {timeout:g} seconds. {cause} '
                    "The request may still be executed: wait again, or send it again under the same id."
                )
            if read := self._reading.acquire(timeout=0.01):
                try:
                    self._read(0 if self._behind else min(deadline.seconds, 0.1))
                finally:
                    self._reading.release()
        return outcome

    def close(self) -> None:
        with self._reading:
            self._cursor.close()

    def _read(self, wait: float) -> None:
        try:
            with self._clients.translate_errors():
                messages = self._cursor.read(wait)
        except LogUnavailableError as error:
            self._last_error = str(error)
            return
        self._last_error = ""
        for message in messages:
            if message.key in self._tracked or message.key == self._requests_key:
                self._record(message.key, _entry(message))
        self._behind = self._behind and bool(messages) and messages[-1].offset < self._end

    def _record(self, key: bytes | None, entry: Entry) -> None:
        match entry.event:
            case RequestAccepted() | RequestRefused() if self._is_own(entry) and (tracked := self._tracked.get(key)):
                tracked.answers.append(entry)
            case RecordsRefused():
                self._refused_ranges.append(entry.event)
            case RequestTopicOpened():
                self._refused_ranges.clear()

    def _outcome(self, request_id: str, tracked: TrackedRequest) -> Outcome | None:
        """The outcome, if it is known. Without an offset to match, any acceptance of this request id counts."""
        answers = [each for each in tracked.answers if tracked.offset in (None, each.offset)]
        for entry in answers:
            if isinstance(entry.event, RequestAccepted):
                return Outcome(request_id, entry.position, entry.application_id, entry.reservation_id)
        if answers:
            raise Refusal(answers[-1].error, answers[-1].message).as_error()
        for refused in list(self._refused_ranges):
            if tracked.offset is not None and refused.first_offset <= tracked.offset <= refused.last_offset:
                if tracked.level > 1 and UNKNOWN_SCHEMA in refused.reasons:
                    raise UpgradeRequiredError(
                        f'Request "{request_id}" needs Clew {RELEASES[tracked.level]}, and the leader is older. '
                        "Upgrade the servers."
                    )
                qualifier = " for one of these reasons" if len(refused.reasons) > 1 else ""
                raise AuthenticationError(f'Request "{request_id}" was refused{qualifier}. {" ".join(refused.reasons)}')
        return None


def _entry(message: Message) -> Entry:
    value = message.value or b""
    return decode(value, position_of(value) or 0)
