"""What a producer reads from the topic of events: the cluster's id, and what came of its requests."""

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

TRACKED = 100_000
_WINDOW = 2_000
_UUID_LENGTH = 36


class Outcome(Struct, frozen=True):
    """A request was obeyed."""

    request_id: str
    position: int
    """Of its `RequestAccepted` event."""
    application_id: str | None
    reservation_id: str | None


class Tracked(Struct):
    offset: int | None = None
    """Of its record, once Kafka has said."""
    answers: list[Entry] = []
    level: int = 1
    """The format level of the schema that it was sent in."""


class Outcomes:
    """Follows the events, from the end or from the start. Any thread may use it."""

    def __init__(
        self, connection: KafkaClientFactory, cluster: str, is_own: Callable[[Entry], bool], *, at_end: bool
    ) -> None:
        self._connection, self._is_own, self._requests_key = connection, is_own, f"{cluster}.requests".encode()
        self._tracked: OrderedDict[bytes | None, Tracked] = OrderedDict()
        self._runs: deque[RecordsRefused] = deque(maxlen=1_000)
        self._reading = threading.Lock()
        self._trouble = ""
        """Why the last read failed, if it did."""
        with connection.translate_errors():
            self._cursor = Cursor(connection, f"{cluster}.events")
            try:
                self._end = self._cursor.end()
            except BaseException:
                self._cursor.close()
                raise
        self._behind = not at_end
        self._cursor.seek(self._end if at_end else 0)

    def cluster_id(self) -> str:
        """The newest that the log gives, since a restore changes it. A leader repeats it every 10,000 events."""
        with self._connection.translate_errors():
            for start in range(self._end - _WINDOW, -_WINDOW, -_WINDOW):
                self._cursor.seek(max(start, 0))
                found, offset = None, start
                while offset < start + _WINDOW and (messages := self._cursor.read(limit=_WINDOW)):
                    offset = messages[-1].offset
                    for entry in (_entry(each) for each in messages if len(each.key or b"") == _UUID_LENGTH):
                        found = getattr(entry, "cluster_id", found)
                if found:
                    self._cursor.seek(self._end)
                    return str(found)
        raise UnavailableError("The log is empty. Start a server on it first.")

    def track(self, request_id: str) -> Tracked:
        """Call it before the request is sent, or another thread could read past its outcome."""
        tracked = self._tracked[request_id.encode()] = Tracked()
        if len(self._tracked) > TRACKED:
            self._tracked.popitem(last=False)
        return tracked

    def tracked(self, request_id: str) -> Tracked | None:
        return self._tracked.get(request_id.encode())

    def wait(self, request_id: str, tracked: Tracked, timeout: float | None) -> Outcome:
        deadline, read = Deadline(float("inf") if timeout is None else timeout), False
        while self._behind or (outcome := self._outcome(request_id, tracked)) is None:
            if read and not deadline.seconds:
                cause = self._trouble or "Check that a server leads the log."
                raise WaitTimeoutError(
                    f'Request "{request_id}" has no outcome after {timeout:g} seconds. {cause} '
                    "The request may yet be obeyed: wait again, or send it again under the same id."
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
            with self._connection.translate_errors():
                messages = self._cursor.read(wait)
        except LogUnavailableError as error:
            self._trouble = str(error)
            return
        self._trouble = ""
        for message in messages:
            if message.key in self._tracked or message.key == self._requests_key:
                self._note(message.key, _entry(message))
        self._behind = self._behind and bool(messages) and messages[-1].offset < self._end

    def _note(self, key: bytes | None, entry: Entry) -> None:
        match entry.event:
            case RequestAccepted() | RequestRefused() if self._is_own(entry) and (tracked := self._tracked.get(key)):
                tracked.answers.append(entry)
            case RecordsRefused():
                self._runs.append(entry.event)
            case RequestTopicOpened():
                self._runs.clear()

    def _outcome(self, request_id: str, tracked: Tracked) -> Outcome | None:
        """With no offset to go by, a request that was ever accepted is so."""
        answers = [each for each in tracked.answers if tracked.offset in (None, each.offset)]
        for entry in answers:
            if isinstance(entry.event, RequestAccepted):
                return Outcome(request_id, entry.position, entry.application_id, entry.reservation_id)
        if answers:
            raise Refusal(answers[-1].error, answers[-1].message).as_error()
        for run in list(self._runs):
            if tracked.offset is not None and run.first_offset <= tracked.offset <= run.last_offset:
                if tracked.level > 1 and UNKNOWN_SCHEMA in run.reasons:
                    raise UpgradeRequiredError(
                        f'Request "{request_id}" needs Clew {RELEASES[tracked.level]}, and the leader is older. '
                        "Upgrade the servers."
                    )
                doubt = " for one of these reasons" if len(run.reasons) > 1 else ""
                raise AuthenticationError(f'Request "{request_id}" was refused{doubt}. {" ".join(run.reasons)}')
        return None


def _entry(message: Message) -> Entry:
    value = message.value or b""
    return decode(value, position_of(value) or 0)
