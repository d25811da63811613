"""Keep in touch with the leader: register, wait for orders and deliver reports, through any outage."""

import logging
import threading
from collections.abc import Callable, Iterator

from msgspec import Struct

from clew.adapters.agent.link import Link
from clew.adapters.agent.reconciler import next_after
from clew.core.errors import (
    AccessDeniedError,
    AuthenticationError,
    ClewError,
    ConflictError,
    InvalidRequestError,
    NodeNotFoundError,
    UnavailableError,
)
from clew.core.nodes.protocol import NodeDescription, NodeStatus, Orders

log = logging.getLogger(__name__)

_FIRST_PAUSE = 0.02
_LONGEST_PAUSE = 1.0
_FINAL_ERRORS = (AuthenticationError, AccessDeniedError, ConflictError, InvalidRequestError)


def backoff() -> Iterator[float]:
    """Seconds to wait before each new try."""
    pause = _FIRST_PAUSE
    while True:
        yield pause
        pause = min(pause * 2, _LONGEST_PAUSE)


class Delivery(Struct, frozen=True):
    orders: Orders
    server_env: dict[str, str]
    registration: int
    """Counts the node's registrations. A report made for an earlier one may be about another cluster."""


class Uplink:
    """`receive_orders` and `send_reports` each take a thread, and raise only the link's final errors."""

    def __init__(self, link: Link, node: NodeDescription) -> None:
        self._link = link
        self._node = node
        self._closed = threading.Event()
        self._registering = threading.Lock()
        self._registration = 0
        self._lapsed = 0
        """The latest registration that the leader has disowned."""
        self._outbox = threading.Condition()
        self._unsent: tuple[NodeStatus, int] | None = None

    def receive_orders(self, deliver: Callable[[Delivery], None]) -> None:
        after, previous = 0, None
        registration = 0
        pauses, failing = backoff(), False
        while not self._closed.is_set():
            try:
                if (current := self._register()) != registration:
                    registration, after = current, 0
                orders = self._link.orders(after)
                server_env = self._link.container_env()
            except ClewError as error:
                self._note_failure(error, registration)
                if not failing and not self._closed.is_set():
                    log.warning("%s Trying again; containers go on meanwhile.", error)
                failing = True
                self._closed.wait(next(pauses))
                continue
            if failing:
                log.info("In touch with the leader again.")
            pauses, failing = backoff(), False
            after, previous = next_after(orders, after, previous), orders
            deliver(Delivery(orders, server_env, registration))

    def report(self, status: NodeStatus, registration: int) -> None:
        """Never blocks. A report replaces any that has not yet gone."""
        with self._outbox:
            self._unsent = (status, registration)
            self._outbox.notify()

    def send_reports(self) -> None:
        pauses = backoff()
        while unsent := self._next_report():
            status, registration = unsent
            try:
                if self._register() == registration:
                    self._link.report(status)
                pauses = backoff()
            except ClewError as error:
                self._note_failure(error, registration)
                with self._outbox:
                    self._unsent = self._unsent or unsent
                self._closed.wait(next(pauses))

    def close(self) -> None:
        self._closed.set()
        with self._outbox:
            self._outbox.notify()

    def _note_failure(self, error: ClewError, registration: int) -> None:
        """Raises the error if it is final. A server's internal error is not, once the server is known to be right."""
        if isinstance(error, NodeNotFoundError):
            self._lapsed = max(self._lapsed, registration)
        elif isinstance(error, _FINAL_ERRORS) or not (self._registration or isinstance(error, UnavailableError)):
            raise error

    def _next_report(self) -> tuple[NodeStatus, int] | None:
        with self._outbox:
            self._outbox.wait_for(lambda: self._unsent or self._closed.is_set())
            unsent, self._unsent = self._unsent, None
        return None if self._closed.is_set() else unsent

    def _register(self) -> int:
        with self._registering:
            if self._lapsed == self._registration:
                self._link.register(self._node)
                self._registration += 1
                log.info("Registered %s with %s.", self._node.name, self._node.capacity)
            return self._registration
