"""The entry point of a server. Every interface builds a request, identifies its caller, and passes both here.

`reply` checks the caller's role, and then routes the request:
- A query about the past, or about the log itself, goes to the history reader.
- A request with a registered handler goes to that (see `handlers/`).
- Any other command is decided by the leader, and any other query is answered from the state in memory.

Before it returns an answer or a refusal that is based on the state in memory, it waits until that state is durable.
"""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from clew.adapters.api_contract.decisions import DecisionPage, ListDecisions
from clew.adapters.api_contract.history import EventPage, HistoryQuery, ListEvents
from clew.adapters.api_contract.requests import MAX_WAIT_MS
from clew.adapters.api_contract.timestamps import AsOf
from clew.adapters.history.archive import LongSearchError
from clew.adapters.history.reader import HistoryReader, QueryClass, Reply
from clew.adapters.server import credentials
from clew.adapters.server.leader import Leader
from clew.adapters.server.long_polls import EVERYTHING
from clew.adapters.server.server import Server
from clew.adapters.server.time_slicing import KeyedSemaphore, TimeSlicer
from clew.core.access.caller import Caller, Role
from clew.core.commands.base import Command
from clew.core.commands.engine import require_role
from clew.core.errors import AuthenticationError, ClewError, InvalidRequestError, UnavailableError
from clew.core.masters.commands import RegisterMaster
from clew.core.masters.reports import Registration, registration_in_steps
from clew.core.queries.base import LongQuery, Query, QueryContext, Watch
from clew.core.schedules.definition import schedule_id
from clew.core.state.volatile import VolatileState
from clew.core.values.request import Request
from clew.core.values.steps import Steps
from clew.core.values.units import SECOND

R = TypeVar("R")
Q = TypeVar("Q", bound=Request[Any])
Handler = Callable[[Q, Caller], Awaitable[Any]]

_SUBJECT_FIELDS = ("application_id", "container_id", "reservation_id", "node", "queue", "token_id")
_CATCH_UP_TIMEOUT = SECOND
_FOLLOW_DELAY = 0.02


class Service:
    def __init__(self, server: Server, history: HistoryReader) -> None:
        self.server, self._history = server, history
        self._per_class = {query_class: asyncio.Semaphore(query_class.concurrency) for query_class in QueryClass}
        self._per_user = KeyedSemaphore(1)
        self.slicer = TimeSlicer(server.runtime.elapsed)
        self._handlers: dict[type, Handler[Any]] = {RegisterMaster: self._register_master}

    def handle(self, kind: type[Q], handler: Handler[Q]) -> None:
        """Register the handler of a request that needs more than the state. `reply` waits for its commit."""
        self._handlers[kind] = handler

    def authenticate(self, token: str) -> Caller:
        server = self.server
        try:
            return credentials.authenticate(server.keys, server.cluster, token, server.runtime.now())
        except AuthenticationError as error:
            self.count_refusal(error)
            # The token may be newer than a standby's state, or than that of a leader which has been replaced.
            leader = server.require_leader() if server.cluster.leader else None
            if leader and credentials.may_be_valid_on_newer_state(server.keys, leader.cluster, token, leader.committed):
                raise UnavailableError("This server cannot yet tell whether the token is valid. Try again.") from None
            raise

    async def call(self, request: Request[R], caller: Caller, at: AsOf | None = None) -> R:
        """The value of `reply`."""
        return (await self.reply(request, caller, at)).value

    async def reply(self, request: Request[R], caller: Caller, at: AsOf | None = None) -> Reply[R]:
        """Answer a request, as of `at` if that is given. The reply has the log position that it reflects."""
        server = self.server
        if needs_history(request, at):
            return await self._answer_from_history(request, caller, at)
        leader, cluster = server.leader, server.cluster
        if leader and caller.role is Role.MASTER:
            leader.engine.volatile.last_heartbeat[caller.subject] = server.runtime.now()
        try:
            require_role(request, caller)
            value: R = await self._dispatch(request, caller)
        except LongSearchError:
            # The search is too slow for the deciding thread, so a history process repeats it.
            await self._wait_until_durable(leader)
            return await self._answer_from_history(request, caller, None)
        except UnavailableError as error:
            self.count_refusal(error)
            raise
        except ClewError as error:
            self.record_refusal(request, caller, error)
            await self._wait_until_durable(leader)
            raise
        position = cluster.position
        await self._wait_until_durable(leader)
        return Reply(value, position)

    def view(self, caller: Caller) -> QueryContext:
        """The context in which the caller's queries are answered from the current state."""
        server = self.server
        cluster, live = server.cluster, server.leader.engine.volatile if server.leader else VolatileState()
        # In imported or simulated history, time stops at the last event.
        now = max(server.runtime.now(), cluster.time) if cluster.leader else cluster.time
        return QueryContext(cluster, caller, now, live)

    def execute(self, command: Command[R], caller: Caller, request_id: str | None = None) -> R:
        """Decide a command now. The result is not yet durable."""
        self.server.require_leader().execute(command, caller, request_id)
        return command.reply(self.view(caller))

    async def answer_from_state(self, query: Query[R], caller: Caller) -> R:
        """Answer a query from the state in memory, which may not be durable yet."""
        if caller.role is Role.MASTER:
            # A master's call counts as its heartbeat, which only the leader can record.
            self.server.require_leader()
        if isinstance(query, Watch):
            await self.watch(query.wait_ms, lambda: query.awaits(self.view(caller)))
        view = self.view(caller)
        if isinstance(query, LongQuery):
            steps: Steps[R] = query.steps(view)
            return await self.run_in_slices(steps, view)
        return query.answer(view)

    async def run_in_slices(self, steps: Steps[R], view: QueryContext) -> R:
        """Run a long read in time slices. It fails if the server discards the state that it reads meanwhile."""
        server = self.server

        def require_same_state() -> None:
            if server.cluster is not view.cluster:
                raise UnavailableError("The server has reloaded its state from the log. Try again.")

        return await self.slicer.run(steps, view.caller.user, require_same_state)

    async def watch(self, wait_ms: int, awaits: Callable[[], str | None]) -> None:
        """Long poll: wait until `awaits` returns None, or `wait_ms` has passed. Raises if the leader changes.

        Until then, `awaits` returns the subject whose next change should make it be called again.
        """
        server, clock = self.server, asyncio.get_running_loop().time
        deadline, leader = clock() + min(wait_ms, MAX_WAIT_MS) / SECOND, server.leader
        while (subject := awaits()) is not None and (left := deadline - clock()) > 0:
            await server.watchers.wait(subject, left)
            if server.leader is not leader or server.stopping:
                raise UnavailableError("The cluster's leader has changed. Try again.")

    async def wait_for_position(self, position: int) -> None:
        """Return once the state has reached a position that the client has seen, so its reads never go backwards."""
        server = self.server
        if server.cluster.position < position:
            await self.watch(_CATCH_UP_TIMEOUT, lambda: EVERYTHING if server.cluster.position < position else None)
            if server.cluster.position < position:
                server.require_leader()
                raise UnavailableError(
                    f"This server has not reached position {position:,}, which the client has seen. "
                    "If its log was put back from a backup, stop the servers and run `clew restore`."
                )

    def count_refusal(self, error: ClewError) -> None:
        self.server.metrics.refusals.labels(type(error).__name__).inc()

    def record_refusal(self, request: Request[Any], caller: Caller, error: ClewError) -> None:
        """Count a refused request, and log it if it would have changed the state."""
        server = self.server
        self.count_refusal(error)
        if server.leader and request.changes_state:
            subject = next((name for field in _SUBJECT_FIELDS if (name := getattr(request, field, None))), "")
            if schedule := getattr(request, "schedule", None):
                subject = schedule_id(schedule, caller.user)
            server.leader.record_refusal(subject, type(request).__name__, error, caller)

    async def _dispatch(self, request: Request[Any], caller: Caller) -> Any:
        if handler := self._handlers.get(type(request)):
            return await handler(request, caller)
        if isinstance(request, Command):
            return self.execute(request, caller)
        if isinstance(request, Query):
            return await self.answer_from_state(request, caller)
        raise TypeError(f"Nothing handles {type(request).__name__}.")

    async def _register_master(self, request: RegisterMaster, caller: Caller) -> Registration:
        """The reply lists every live container, so it is built in slices."""
        self.server.require_leader().execute(request, caller)
        view = self.view(caller)
        return await self.run_in_slices(registration_in_steps(view), view)

    async def _wait_until_durable(self, leader: Leader | None) -> None:
        if leader := leader or self.server.leader:
            await leader.wait_until_durable()

    async def _answer_from_history(self, request: Request[R], caller: Caller, at: AsOf | None) -> Reply[R]:
        require_role(request, caller)
        if not isinstance(request, Query | HistoryQuery):
            raise InvalidRequestError("Only a query can be about the past. Leave out `at`.")
        clock = asyncio.get_running_loop().time
        wait_ms = request.wait_ms if isinstance(request, ListEvents | ListDecisions) and at is None else 0
        deadline = clock() + min(wait_ms, MAX_WAIT_MS) / SECOND
        while True:
            reply: Reply[R] = await self._ask_history(request, caller, at)
            if not _is_empty_last_page(reply.value) or clock() >= deadline:
                return reply
            await self._wait_for_events(reply.position, deadline - clock())

    async def _ask_history(self, request: Request[R], caller: Caller, at: AsOf | None) -> Reply[R]:
        """Run a query on the history reader. Cancelling this, as when the client disconnects, stops the query."""
        runtime, query_class, abandoned = self.server.runtime, QueryClass.of(request, at), threading.Event()
        # Queries queue here, so that they do not tie up the pool threads that commits need.
        async with self._per_user.acquire((query_class, caller.user)), self._per_class[query_class]:
            work = partial(self._history.ask, request, caller, at, runtime.now(), abandoned)
            asking = asyncio.ensure_future(runtime.run_blocking(work))
            try:
                return await asyncio.shield(asking)
            except asyncio.CancelledError:
                abandoned.set()
                # Hold the semaphores until the thread is free again.
                await asyncio.gather(asking, return_exceptions=True)
                raise

    async def _wait_for_events(self, after: int, seconds: float) -> None:
        await asyncio.sleep(_FOLLOW_DELAY)
        await self.watch(int(seconds * SECOND), lambda: EVERYTHING if self.server.cluster.position <= after else None)
        await self._wait_until_durable(self.server.leader)


def _is_empty_last_page(value: object) -> bool:
    if isinstance(value, DecisionPage):
        return not (value.decisions or value.more)
    return isinstance(value, EventPage) and not (value.events or value.more)


def needs_history(request: Request[Any], at: AsOf | None) -> bool:
    """Whether the request is answered from the log and its caches, as opposed to the state in memory."""
    return at is not None or isinstance(request, HistoryQuery)
