"""`Follower` and `Decision`, which `clew.follow` returns, and the source that reads decisions through a server."""

import math
import threading
import time
from bisect import bisect_left
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, Self

from msgspec import ValidationError

from clew.adapters.api_contract.decisions import Bookmark, DecisionEvent, DecisionHeader, ListDecisions
from clew.adapters.api_contract.history import SEALED, SEALED_FIELD
from clew.adapters.client.client import POLL_MS, Client
from clew.adapters.client.queries import Queries
from clew.adapters.serialization import from_plain
from clew.core.events.base import Event
from clew.core.events.catalog import EVENTS
from clew.core.queries.transitions import Transition
from clew.core.values.units import SECOND


@dataclass(frozen=True, slots=True)
class Decision:
    """The events that one command or scheduling step logged together, and the transitions that they caused."""

    position: int
    """Of its last event."""
    bookmark: str
    """Save this with the decision's effects, and pass it to `follow` as `after` to resume."""
    time: int
    epoch: int
    actor: str | None
    """None, like `request_id`, if a server's ACLs hide all its events and leave only a transition."""
    request_id: str | None
    events: list[Event]
    """Instances of the classes in `clew.events`."""
    event_positions: list[int]
    """The position of each of `events`. There are gaps where ACLs hide an event."""
    transitions: list[Transition]
    _queries_at: Callable[[int], Queries] = field(repr=False, compare=False)

    @property
    def state(self) -> Queries:
        """The usual queries, answered as of the end of this decision however far the follower has moved on."""
        return self._queries_at(self.position)


class UnknownEvent(Event, frozen=True):
    """An event from a newer server, whose type or one of whose values this release of Clew does not know."""

    type: str
    fields: dict[str, Any]

    @property
    def subject(self) -> str:
        return str(next(iter(self.fields.values()), ""))


class Batch(NamedTuple):
    decisions: list[Decision]
    bookmark: Bookmark
    """How far the log has been read. ACLs may hide the decisions just before it."""
    more: bool
    """False if the read reached the end of the log."""


class DecisionSource(Protocol):
    def read(self, wait: float) -> Batch:
        """The next decisions. It may wait for some, for at most so many seconds. A failed read can be retried."""

    def close(self) -> None: ...


class Follower:
    """An iterator of decisions. Like a file, it can be read again after it has stopped or raised, and loses nothing.

    Only one thread may iterate, but any thread or a signal handler may call `close`.
    """

    def __init__(self, source: DecisionSource, after: Bookmark, timeout: float | None) -> None:
        self._source, self._timeout = source, math.inf if timeout is None else timeout
        self._unread: deque[Decision] = deque()
        self._bookmark = self._batch_end = str(after)
        self._reading = threading.Lock()
        self._closed = False
        try:
            self._read(0)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Decision:
        deadline, more = time.monotonic() + self._timeout, True
        while not self._unread and not self._closed and (more or time.monotonic() < deadline):
            more = self._read(max(deadline - time.monotonic(), 0))
        if self._closed or not self._unread:
            raise StopIteration
        decision = self._unread.popleft()
        self._bookmark = decision.bookmark
        return decision

    @property
    def bookmark(self) -> str:
        """Where to resume: after the last decision returned, and after any that ACLs are known to hide."""
        return self._bookmark if self._unread else self._batch_end

    def close(self) -> None:
        """End the iteration. A client that it follows through stays open."""
        self._closed = True
        # If a read is in progress, it closes the source when it ends.
        if self._reading.acquire(blocking=False):
            try:
                self._source.close()
            finally:
                self._reading.release()

    def _read(self, wait: float) -> bool:
        try:
            with self._reading:
                if self._closed:
                    return False
                batch = self._source.read(wait)
                self._unread += batch.decisions
                self._bookmark, self._batch_end = self._batch_end, str(batch.bookmark)
                return batch.more
        finally:
            if self._closed:
                self.close()


class ServerSource:
    def __init__(self, client: Client, after: Bookmark) -> None:
        self._client, self._after = client, after

    def read(self, wait: float) -> Batch:
        page = self._client._ask(ListDecisions(str(self._after), math.ceil(min(wait * SECOND, POLL_MS))))
        decisions = [new_decision(header, [], [], [], self._client.at) for header in page.decisions]
        ends = [decision.position for decision in decisions]
        for event in page.events:
            decision = decisions[bisect_left(ends, event.position)]
            decision.events.append(_typed(event))
            decision.event_positions.append(event.position)
        for transition in page.transitions:
            decisions[bisect_left(ends, transition.position)].transitions.append(transition)
        self._after = Bookmark.parse(page.bookmark)
        return Batch(decisions, self._after, page.more)

    def close(self) -> None:
        """The client is its caller's."""


def new_decision(
    header: DecisionHeader,
    events: list[Event],
    positions: list[int],
    transitions: list[Transition],
    queries_at: Callable[[int], Queries],
) -> Decision:
    return Decision(
        position=header.position,
        bookmark=str(header.bookmark),
        time=header.time,
        epoch=header.epoch,
        actor=header.actor,
        request_id=header.request_id,
        events=events,
        event_positions=positions,
        transitions=transitions,
        _queries_at=queries_at,
    )


def _typed(event: DecisionEvent) -> Event:
    if kind := EVENTS.get(event.type):
        sealed = {SEALED_FIELD: SEALED.encode()} if event.fields.get(SEALED_FIELD) else {}
        with suppress(ValidationError):
            return from_plain(event.fields | sealed, kind)
    return UnknownEvent(event.type, event.fields)
