"""Stay in contact with the leader: register, poll for orders and send reports, retrying through any outage."""

import logging
import threading
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from clew.adapters.agent.backoff import backoff
from clew.adapters.agent.link import LeaderLink
from clew.adapters.agent.reconciler import next_after
from clew.adapters.agent.supervision.messages import monotonic_ms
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

_FATAL_ERRORS = (AuthenticationError, AccessDeniedError, ConflictError, InvalidRequestError)


class ReceivedOrders(Struct, frozen=True):
    orders: Orders
    server_env: dict[str, str]
    registration: int
    """How many times the agent has registered. A report from an earlier registration may be about another cluster."""


class Heartbeater:
    """`receive_orders` and `send_reports` each need a thread. They raise only errors that must not be retried."""

    def __init__(self, link: LeaderLink, node: NodeDescription, awaited: Callable[[], tuple[str, ...]]) -> None:
        """`awaited` gives the applications whose end the node needs to hear of."""
        self._link, self._awaited = link, awaited
        self._node = node
        self._closed = threading.Event()
        self._registering = threading.Lock()
        self._registration = 0
        self._expired_registration = 0
        """The latest registration that the leader no longer recognises."""
        self._outbox = threading.Condition()
        self._unsent: tuple[NodeStatus, int] | None = None

    def receive_orders(self, deliver: Callable[[ReceivedOrders], None]) -> None:
        after, previous = 0, None
        registration = 0
        delays, failing = backoff(), False
        while not self._closed.is_set():
            try:
                if (current := self._register()) != registration:
                    registration, after = current, 0
                orders = self._link.orders(after, self._awaited())
                server_env = self._link.container_env()
            except ClewError as error:
                self._handle_error(error, registration)
                if not failing and not self._closed.is_set():
                    log.warning("%s Trying again; containers go on meanwhile.", error)
                failing = True
                self._closed.wait(next(delays))
                continue
            if failing:
                log.info("In touch with the leader again.")
            delays, failing = backoff(), False
            after, previous = next_after(orders, after, previous), orders
            deliver(ReceivedOrders(orders, server_env, registration))

    def report(self, status: NodeStatus, registration: int) -> None:
        """Queue a report without blocking. It replaces any report that has not been sent yet."""
        with self._outbox:
            self._unsent = (status, registration)
            self._outbox.notify()

    def send_reports(self) -> None:
        delays = backoff()
        while unsent := self._next_report():
            status, registration = unsent
            try:
                if self._register() == registration:
                    self._link.report(replace(status, clock_ms=monotonic_ms()))
                delays = backoff()
            except ClewError as error:
                self._handle_error(error, registration)
                with self._outbox:
                    self._unsent = self._unsent or unsent
                self._closed.wait(next(delays))

    def close(self) -> None:
        self._closed.set()
        with self._outbox:
            self._outbox.notify()

    def _handle_error(self, error: ClewError, registration: int) -> None:
        """Raise the error if it is fatal. An internal server error is fatal only before the first registration."""
        if isinstance(error, NodeNotFoundError):
            self._expired_registration = max(self._expired_registration, registration)
        elif isinstance(error, _FATAL_ERRORS) or not (self._registration or isinstance(error, UnavailableError)):
            raise error

    def _next_report(self) -> tuple[NodeStatus, int] | None:
        with self._outbox:
            self._outbox.wait_for(lambda: self._unsent or self._closed.is_set())
            unsent, self._unsent = self._unsent, None
        return None if self._closed.is_set() else unsent

    def _register(self) -> int:
        with self._registering:
            if self._expired_registration == self._registration:
                self._link.register(self._node)
                self._registration += 1
                log.info("Registered %s with %s.", self._node.name, self._node.capacity)
            return self._registration
