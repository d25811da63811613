"""Read the events topic for a producer, to find the cluster's id, its requests' outcomes and its jobs' ends."""

import threading
from collections import OrderedDict, deque
from collections.abc import Callable
from typing import TypeVar, cast
from weakref import WeakValueDictionary

from msgspec import Struct
from msgspec.structs import replace

from clew.adapters.api_contract.errors import Refusal
from clew.adapters.avro.event_codec import decode, formats
from clew.adapters.avro.registry import PREFIX_BYTES
from clew.adapters.log.kafka.client_factory import Deadline, KafkaClientFactory
from clew.adapters.log.kafka.cursor import Cursor, Message
from clew.adapters.log.positions import ends_decision, position_of
from clew.adapters.producer.requests import UNKNOWN_SCHEMA
from clew.core.applications.events import ApplicationFinished
from clew.core.applications.lifecycle import LIVE_STATES, ApplicationState, FinalStatus
from clew.core.errors import (
    AuthenticationError,
    LogUnavailableError,
    UnavailableError,
    UpgradeRequiredError,
    WaitTimeoutError,
)
from clew.core.events.base import Entry
from clew.core.formats.versions import RELEASES
from clew.core.request_topic.events import (
    ApplicationUnchanged,
    RecordsRefused,
    RequestAccepted,
    RequestRefused,
    RequestTopicOpened,
)

T = TypeVar("T")
StateEvent = ApplicationFinished | ApplicationUnchanged
"""The events that say where an application stands."""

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
    state: ApplicationState | None = None
    """Where the application stood if the request ended it or changed nothing, as a retry does. Otherwise None."""
    final_status: FinalStatus | None = None
    exit_status: int | None = None
    diagnostics: str = ""


def with_state(outcome: Outcome, event: StateEvent) -> Outcome:
    ending = {"final_status": event.final_status, "exit_status": event.exit_status, "diagnostics": event.diagnostics}
    return replace(outcome, state=event.state, **ending)


class WatchedApplication(Struct, weakref=True):
    end: StateEvent | None = None
    may_have_ended: bool = False
    """Whether its end may lie before the events that were read, and no event says so, as at format level 1."""


class TrackedRequest(Struct):
    offset: int | None = None
    """The offset of its record, once Kafka has acknowledged it."""
    answers: list[Entry] = []
    states: dict[int, StateEvent] = {}
    """What an answer's decision said of the application, by the answer's position."""
    applications: dict[str, WatchedApplication] = {}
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
        self._watched: WeakValueDictionary[str, WatchedApplication] = WeakValueDictionary()
        self._state_prefixes = {prefix for prefix, form in formats().items() if issubclass(form.event, StateEvent)}
        self._last_state: Entry | None = None
        self._previous = b""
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

    def watch(self, application_id: str) -> WatchedApplication:
        """Look out for an application's end, for as long as the caller keeps the result."""
        return self._watched.setdefault(application_id, WatchedApplication())

    def wait(self, request_id: str, tracked: TrackedRequest, timeout: float | None) -> Outcome:
        if outcome := self._read_until(lambda: self._outcome(request_id, tracked), timeout):
            return outcome
        cause = self._last_error or "Check that a server leads the log, and that it logs no warning about requests."
        raise WaitTimeoutError(
            f'Request "{request_id}" has no outcome after {timeout:g} seconds. {cause} '
            "The request may still be executed: wait again, or send it again under the same id."
        )

    def wait_for_end(self, application: WatchedApplication, timeout: float | None) -> StateEvent | None:
        """None if it has not ended in time."""
        return self._read_until(lambda: application.end, timeout)

    def _read_until(self, find: Callable[[], T | None], timeout: float | None) -> T | None:
        deadline, read = Deadline(float("inf") if timeout is None else timeout), False
        while self._behind or (found := find()) is None:
            if read and not deadline.seconds:
                return None
            if read := self._reading.acquire(timeout=0.01):
                try:
                    self._read(0 if self._behind else min(deadline.seconds, 0.1))
                finally:
                    self._reading.release()
        return found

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
            value = message.value or b""
            if value[:PREFIX_BYTES] in self._state_prefixes:
                self._record_state(_entry(message))
            elif message.key in self._tracked or message.key == self._requests_key:
                self._record(message.key, _entry(message))
            self._previous = value
        self._behind = self._behind and bool(messages) and messages[-1].offset < self._end

    def _record(self, key: bytes | None, entry: Entry) -> None:
        match entry.event:
            case RequestAccepted() | RequestRefused() if self._is_own(entry) and (tracked := self._tracked.get(key)):
                if isinstance(entry.event, RequestAccepted) and entry.event.application_id:
                    self._watch_for(tracked, entry)
                tracked.answers.append(entry)
            case RecordsRefused():
                self._refused_ranges.append(entry.event)
            case RequestTopicOpened():
                self._refused_ranges.clear()

    def _record_state(self, entry: Entry) -> None:
        self._last_state, event = entry, cast(StateEvent, entry.event)
        if event.state not in LIVE_STATES and (application := self._watched.get(event.application_id)):
            application.end = event

    def _watch_for(self, tracked: TrackedRequest, accepted: Entry) -> None:
        """Note what an acceptance's decision says of its application, and look out for the application's end."""
        application = tracked.applications[accepted.application_id] = self.watch(accepted.application_id)
        last = self._last_state
        if not self._previous or ends_decision(self._previous):
            application.may_have_ended = True
        elif last and _cause(last) == _cause(accepted):
            tracked.states[accepted.position] = cast(StateEvent, last.event)
            self._record_state(last)
        self._last_state = None

    def _outcome(self, request_id: str, tracked: TrackedRequest) -> Outcome | None:
        """The outcome, if it is known. Without an offset to match, any acceptance of this request id counts."""
        answers = [each for each in tracked.answers if tracked.offset in (None, each.offset)]
        for entry in answers:
            if isinstance(entry.event, RequestAccepted):
                outcome = Outcome(request_id, entry.position, entry.application_id, entry.reservation_id)
                state = tracked.states.get(entry.position)
                return with_state(outcome, state) if state else outcome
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


def _cause(entry: Entry) -> tuple[str, str | None, str]:
    return entry.actor, entry.request_id, entry.application_id


def _entry(message: Message) -> Entry:
    value = message.value or b""
    return decode(value, position_of(value) or 0)
