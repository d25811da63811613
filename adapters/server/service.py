"""The one door into a server. Every interface builds a request, says who sent it, and calls this."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from clew.adapters.api_contract.history import EventPage, HistoryQuery, ListEvents
from clew.adapters.api_contract.requests import MAX_WAIT_MS
from clew.adapters.api_contract.timestamps import AsOf
from clew.adapters.history.archive import LongSearchError
from clew.adapters.history.reader import HistoryReader, Lane, Reply
from clew.adapters.server import credentials
from clew.adapters.server.leader import Leader
from clew.adapters.server.server import Server
from clew.adapters.server.time_slicing import KeyedSemaphore, TimeSlicer
from clew.adapters.server.watchers import EVERYTHING
from clew.core.access.caller import Caller, Role
from clew.core.commands.base import Command
from clew.core.commands.engine import require_role
from clew.core.errors import AuthenticationError, ClewError, InvalidRequestError, UnavailableError
from clew.core.masters.commands import RegisterMaster
from clew.core.masters.reports import Registration, registration_in_steps
from clew.core.queries.base import LongQuery, Query, QueryContext, Watch
from clew.core.state.volatile import VolatileState
from clew.core.values.request import Request
from clew.core.values.steps import Steps
from clew.core.values.units import SECOND

R = TypeVar("R")
Q = TypeVar("Q", bound=Request[Any])
Handler = Callable[[Q, Caller], Awaitable[Any]]

_SUBJECT_FIELDS = ("application_id", "container_id", "reservation_id", "node", "queue", "token_id")
_CATCH_UP_TIMEOUT = SECOND
_FOLLOW_PAUSE = 0.02


class Service:
    def __init__(self, server: Server, history: HistoryReader) -> None:
        self.server, self._history = server, history
        self._lanes = {lane: asyncio.Semaphore(lane.width) for lane in Lane}
        self._one_for_each_user = KeyedSemaphore(1)
        self.slicer = TimeSlicer(server.runtime.elapsed)
        self._handlers: dict[type, Handler[Any]] = {RegisterMaster: self._register_master}

    def handle(self, kind: type[Q], handler: Handler[Q]) -> None:
        """For requests that need more than the state. `call` waits for durability after the handler."""
        self._handlers[kind] = handler

    def authenticate(self, token: str) -> Caller:
        server = self.server
        try:
            return credentials.authenticate(server.keys, server.cluster, token, server.runtime.now())
        except AuthenticationError as error:
            server.metrics.refusals.labels(type(error).__name__).inc()
            # The token may be newer than a standby's state, or than that of a leader which has been replaced.
            leader = server.require_leader() if server.cluster.leader else None
            if leader and credentials.may_be_valid_on_newer_state(server.keys, leader.cluster, token, leader.committed):
                raise UnavailableError("This server cannot yet tell whether the token is valid. Try again.") from None
            raise

    async def call(self, request: Request[R], caller: Caller, at: AsOf | None = None) -> R:
        return (await self.reply(request, caller, at)).value

    async def reply(self, request: Request[R], caller: Caller, at: AsOf | None = None) -> Reply[R]:
        server = self.server
        if needs_history(request, at):
            return await self._from_the_past(request, caller, at)
        leader, cluster = server.leader, server.cluster
        if leader and caller.role is Role.MASTER:
            leader.engine.volatile.heard[caller.subject] = server.runtime.now()
        try:
            require_role(request, caller)
            value: R = await self._dispatch(request, caller)
        except LongSearchError:
            await self._settle(leader)
            return await self._from_the_past(request, caller, None)
        except UnavailableError as error:
            server.metrics.refusals.labels(type(error).__name__).inc()
            raise
        except ClewError as error:
            self.note_refusal(request, caller, error)
            await self._settle(leader)
            raise
        position = cluster.position
        await self._settle(leader)
        return Reply(value, position)

    def view(self, caller: Caller) -> QueryContext:
        server = self.server
        cluster, live = server.cluster, server.leader.engine.volatile if server.leader else VolatileState()
        # History that was imported or simulated stops where its log does.
        now = max(server.runtime.now(), cluster.time) if cluster.leader else cluster.time
        return QueryContext(cluster, caller, now, live)

    def execute(self, command: Command[R], caller: Caller, request_id: str | None = None) -> R:
        """Decide a command at once. Its outcome is not durable yet."""
        self.server.require_leader().execute(command, caller, request_id)
        return command.reply(self.view(caller))

    async def in_steps(self, steps: Steps[R], view: QueryContext) -> R:
        """Read the view's state in slices. It is refused if the server throws that state away meanwhile."""
        server = self.server

        def require_same_state() -> None:
            if server.cluster is not view.cluster:
                raise UnavailableError("The server has reloaded its state from the log. Try again.")

        return await self.slicer.run(steps, view.caller.user, require_same_state)

    async def watch(self, wait_ms: int, awaits: Callable[[], str | None]) -> None:
        """Wait while `awaits` names a subject that has yet to change, for a bounded time and within one term."""
        server, clock = self.server, asyncio.get_running_loop().time
        deadline, leader = clock() + min(wait_ms, MAX_WAIT_MS) / SECOND, server.leader
        while (subject := awaits()) is not None and (left := deadline - clock()) > 0:
            await server.watchers.wait(subject, left)
            if server.leader is not leader or server.stopping:
                raise UnavailableError("The cluster's leader has changed. Try again.")

    async def reach(self, position: int) -> None:
        """Return once this server's state is as new as one that the client has already seen."""
        server = self.server
        if server.cluster.position < position:
            await self.watch(_CATCH_UP_TIMEOUT, lambda: EVERYTHING if server.cluster.position < position else None)
            if server.cluster.position < position:
                server.require_leader()
                raise UnavailableError(
                    f"This server has not reached position {position:,}, which the client has seen. "
                    "If its log was put back from a backup, stop the servers and run `clew restore`."
                )

    def note_refusal(self, request: Request[Any], caller: Caller, error: ClewError) -> None:
        server = self.server
        server.metrics.refusals.labels(type(error).__name__).inc()
        if server.leader and request.changes_state:
            subject = next((name for field in _SUBJECT_FIELDS if (name := getattr(request, field, None))), "")
            server.leader.record_refusal(subject, type(request).__name__, error, caller)

    async def _dispatch(self, request: Request[Any], caller: Caller) -> Any:
        if handler := self._handlers.get(type(request)):
            return await handler(request, caller)
        if isinstance(request, Command):
            return self.execute(request, caller)
        if caller.role is Role.MASTER:
            # Only the leader can take a call as a sign of life.
            self.server.require_leader()
        if isinstance(request, Watch):
            await self.watch(request.wait_ms, lambda: request.awaits(self.view(caller)))
        if isinstance(request, LongQuery):
            view = self.view(caller)
            return await self.in_steps(request.steps(view), view)
        if isinstance(request, Query):
            return request.answer(self.view(caller))
        raise TypeError(f"Nothing handles {type(request).__name__}.")

    async def _register_master(self, request: RegisterMaster, caller: Caller) -> Registration:
        """The reply has every live container, so it is made in steps."""
        self.server.require_leader().execute(request, caller)
        view = self.view(caller)
        return await self.in_steps(registration_in_steps(view), view)

    async def _settle(self, leader: Leader | None) -> None:
        if leader := leader or self.server.leader:
            await leader.wait_until_durable()

    async def _from_the_past(self, request: Request[R], caller: Caller, at: AsOf | None) -> Reply[R]:
        require_role(request, caller)
        if not isinstance(request, Query | HistoryQuery):
            raise InvalidRequestError("Only a query can be about the past. Leave out `at`.")
        clock = asyncio.get_running_loop().time
        wait_ms = request.wait_ms if isinstance(request, ListEvents) and at is None else 0
        deadline = clock() + min(wait_ms, MAX_WAIT_MS) / SECOND
        while True:
            reply: Reply[R] = await self._ask_historian(request, caller, at)
            page = reply.value
            if not isinstance(page, EventPage) or page.events or page.more or clock() >= deadline:
                return reply
            await self._await_events(reply.position, deadline - clock())

    async def _ask_historian(self, request: Request[R], caller: Caller, at: AsOf | None) -> Reply[R]:
        """Cancelling the call, as when its client disconnects, stops the work."""
        runtime, lane, abandoned = self.server.runtime, Lane.of(request, at), threading.Event()
        # Those who wait their turn do so here, and not on the threads that commits need.
        async with self._one_for_each_user.of((lane, caller.user)), self._lanes[lane]:
            work = partial(self._history.ask, request, caller, at, runtime.now(), abandoned)
            asking = asyncio.ensure_future(runtime.run_blocking(work))
            try:
                return await asyncio.shield(asking)
            except asyncio.CancelledError:
                abandoned.set()
                # It keeps its turn until its thread is free.
                await asyncio.gather(asking, return_exceptions=True)
                raise

    async def _await_events(self, after: int, seconds: float) -> None:
        await asyncio.sleep(_FOLLOW_PAUSE)
        await self.watch(int(seconds * SECOND), lambda: EVERYTHING if self.server.cluster.position <= after else None)
        await self._settle(self.server.leader)


def needs_history(request: Request[Any], at: AsOf | None) -> bool:
    """Whether it is answered from the log, and not from the state in memory."""
    return at is not None or isinstance(request, HistoryQuery)
