"""One master's exchanges with this leader: what it has asked for, and which answer is due next."""

import asyncio

from msgspec.structs import replace

from clew.adapters.yarn.queues import JAVA_MAX_INT
from clew.adapters.yarn.rpc import asks, convert
from clew.adapters.yarn.rpc.allocate_response import News, add_grants
from clew.adapters.yarn.rpc.calls import RpcCall
from clew.adapters.yarn.rpc.java_exceptions import YARN, JavaError
from clew.adapters.yarn.rpc.messages import masters as wire
from clew.adapters.yarn.rpc.resizes import Resizes
from clew.core.applications.asks import Demand
from clew.core.applications.lifecycle import ApplicationState
from clew.core.applications.reports import GetApplication
from clew.core.containers.lifecycle import GRANTED
from clew.core.errors import (
    AccessDeniedError,
    ApplicationNotFoundError,
    AttemptNotFoundError,
    ContainerNotFoundError,
    InvalidRequestError,
)
from clew.core.masters.commands import AskUpdate, PlaceAsks, RegisterMaster, ReportProgress
from clew.core.masters.reports import GetChangesWithoutAsks, Registration
from clew.core.values.steps import map_in_steps

_BAD_REQUEST = f"{YARN}InvalidApplicationMasterRequestException"
TOLD_AT_ONCE = 10_000
"""Containers in one response. The master hears of the rest at its next heartbeats."""


class Allocation:
    def __init__(self, command: RegisterMaster, registration: Registration, news: News) -> None:
        self._command, self._registration, self._news = command, replace(registration, containers=[], asks={}), news
        # A client whose connection drops sends its call again, perhaps before the first has been answered.
        self._one_at_a_time = asyncio.Lock()
        self._last = wire.AllocateResponse(response_id=0)
        self._rows: dict[str, asks.Rows] = {}
        self._blacklist: frozenset[str] = frozenset()
        self._resizes = Resizes(registration.containers)

    @staticmethod
    async def begin(call: RpcCall, command: RegisterMaster) -> "Allocation":
        """The master is about to ask for all that it lacks, and may or may not know of grants that it has not launched.

        So what it had asked for and not launched is given up. It is told that those containers have ended.
        """
        counts = (await call.send(command)).asks
        waiting = tuple(AskUpdate(key, Demand(), 0) for key, ask in counts.items() if ask.count > ask.granted)
        await call.send(PlaceAsks(waiting, blacklist=()))
        registration = await call.send(command)
        if unlaunched := [each.container_id for each in registration.containers if each.phase is GRANTED]:
            await call.send(PlaceAsks(release=tuple(unlaunched)))
            registration = await call.send(command)
        news, after = News(registration, call.reported_position), call.reported_position
        await call.in_steps(news.learn(registration.containers))
        while after < registration.position:
            page = await call.send(GetChangesWithoutAsks(after, TOLD_AT_ONCE))
            news.recall(page.containers)
            after = page.position
        return Allocation(command, registration, news)

    async def welcome(self, call: RpcCall, command: RegisterMaster) -> wire.RegisterApplicationMasterResponse:
        """The same again for a master that lost the answer, which shows in its having done nothing since."""
        registration = self._registration
        if self._last.response_id or command != self._command:
            raise JavaError(_BAD_REQUEST, f"Application Master is already registered : {registration.application_id}")
        response = wire.RegisterApplicationMasterResponse(
            maximum_capability=convert.resource(registration.max_container),
            containers_from_previous_attempts=[],
            nm_tokens_from_previous_attempts=[],
            queue=registration.queue,
            scheduler_resource_types=list(wire.SchedulerResourceTypes),
            resource_types=convert.resource_types(registration.max_container.as_dict()),
        )
        kept, node_tokens = response.containers_from_previous_attempts, response.nm_tokens_from_previous_attempts
        await call.in_steps(add_grants(call, kept, node_tokens, self._news.inherited))
        return response

    async def allocate(self, call: RpcCall, request: wire.AllocateRequest) -> wire.AllocateResponse:
        async with self._one_at_a_time:
            following, due = (request.response_id + 1) & JAVA_MAX_INT, self._last.response_id
            if request.response_id == due:
                self._last = await self._exchange_unless_finished(call, request)
                self._last.response_id = following
            elif following != due:
                raise JavaError(_BAD_REQUEST, f"The response id is {request.response_id}. Send {due}.")
            return self._last

    async def _exchange_unless_finished(self, call: RpcCall, request: wire.AllocateRequest) -> wire.AllocateResponse:
        """A master's heartbeats can outlast its finish, and an error would make it think that it had been killed."""
        try:
            return await self._exchange(call, request)
        except AttemptNotFoundError:
            app = await call.send(GetApplication(self._registration.application_id))
            if (app.state, app.current_attempt_id) != (ApplicationState.FINISHED, call.caller.subject):
                raise
        return wire.AllocateResponse()

    async def _exchange(self, call: RpcCall, request: wire.AllocateRequest) -> wire.AllocateResponse:
        await self._ask(call, request)
        await call.send(ReportProgress(request.progress))
        if request.tracking_url:
            await call.send(replace(self._command, tracking_url=request.tracking_url))
        await self._resizes.request(call, request.update_requests)
        changes = await call.send(GetChangesWithoutAsks(self._news.position, TOLD_AT_ONCE))
        response = await call.in_steps(self._news.tell(call, changes))
        await call.in_steps(self._resizes.tell(call, changes.containers, response))
        return response

    async def _ask(self, call: RpcCall, request: wire.AllocateRequest) -> None:
        if request.scheduling_requests:
            raise InvalidRequestError("Clew does not support placement constraints. Ask with ContainerRequest.")
        change = request.blacklist_request
        blacklist = self._blacklist.union(change.blacklist_additions).difference(change.blacklist_removals)
        changed = asks.revised(self._rows, request.ask, self._news.granted)
        release = await call.in_steps(map_in_steps(convert.container_text, request.release))
        if not changed and not release and blacklist == self._blacklist:
            return
        try:
            await call.send(PlaceAsks(asks.wanted(changed), tuple(blacklist), tuple(release)))
        except (AccessDeniedError, ApplicationNotFoundError, ContainerNotFoundError) as error:
            raise JavaError(f"{YARN}InvalidContainerReleaseException", error) from None
        except InvalidRequestError as error:
            culprit = "ResourceBlacklist" if asks.ANYWHERE in blacklist else "Resource"
            raise JavaError(f"{YARN}Invalid{culprit}RequestException", error) from None
        self._rows |= changed
        self._blacklist = blacklist
