"""The leader's memory of one registered master: its asks, its blacklist and the last response that it was sent."""

import asyncio

from msgspec.structs import replace

from clew.adapters.yarn.queues import JAVA_MAX_INT
from clew.adapters.yarn.rpc import asks, convert
from clew.adapters.yarn.rpc.allocate_response import ResponseBuilder, add_grants
from clew.adapters.yarn.rpc.calls import RpcCall
from clew.adapters.yarn.rpc.java_exceptions import YARN_PACKAGE, JavaError
from clew.adapters.yarn.rpc.messages import masters as wire
from clew.adapters.yarn.rpc.messages.containers import ApplicationAccessType, ApplicationACLMap
from clew.adapters.yarn.rpc.node_updates import NodeUpdates
from clew.adapters.yarn.rpc.resizes import ResizeTracker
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

_BAD_REQUEST = f"{YARN_PACKAGE}InvalidApplicationMasterRequestException"
MAX_CONTAINERS_PER_RESPONSE = 10_000
"""Further changes wait for the master's next heartbeats."""


class MasterSession:
    def __init__(self, command: RegisterMaster, registration: Registration, responses: ResponseBuilder) -> None:
        self._command, self._responses = command, responses
        self._registration = replace(registration, containers=[], asks={})
        # A client whose connection drops sends its call again, perhaps before the first has been answered.
        self._lock = asyncio.Lock()
        self._last_response = wire.AllocateResponse(response_id=0)
        self._ask_table: dict[str, asks.AskRows] = {}
        self._blacklist: frozenset[str] = frozenset()
        self._resizes = ResizeTracker(registration.containers)
        self._nodes = NodeUpdates()

    @staticmethod
    async def open(call: RpcCall, command: RegisterMaster) -> "MasterSession":
        """Register the master, and cancel the asks and unlaunched grants that it had with an earlier leader.

        After registering, a master asks again for all that it lacks, and it may or may not have received those grants.
        Releasing them avoids granting twice. The master is then told that those containers have ended.
        """
        counts = (await call.send(command)).asks
        waiting = tuple(AskUpdate(key, Demand(), 0) for key, ask in counts.items() if ask.count > ask.granted)
        await call.send(PlaceAsks(waiting, blacklist=()))
        registration = await call.send(command)
        if unlaunched := [each.container_id for each in registration.containers if each.phase is GRANTED]:
            await call.send(PlaceAsks(release=tuple(unlaunched)))
            registration = await call.send(command)
        responses, after = ResponseBuilder(registration, call.reported_position), call.reported_position
        await call.in_steps(responses.add_existing(registration.containers))
        while after < registration.position:
            page = await call.send(GetChangesWithoutAsks(after, MAX_CONTAINERS_PER_RESPONSE))
            responses.add_missed(page.containers)
            after = page.position
        return MasterSession(command, registration, responses)

    async def registration_response(
        self, call: RpcCall, command: RegisterMaster
    ) -> wire.RegisterApplicationMasterResponse:
        """A master may register again only to retry: with the same arguments, and before any `allocate`."""
        registration = self._registration
        if self._last_response.response_id or command != self._command:
            raise JavaError(_BAD_REQUEST, f"Application Master is already registered : {registration.application_id}")
        spec = call.service.server.cluster.application(registration.application_id).spec
        acls = {ApplicationAccessType.VIEW_APP: spec.view_acl, ApplicationAccessType.MODIFY_APP: spec.modify_acl}
        response = wire.RegisterApplicationMasterResponse(
            application_acls=[ApplicationACLMap(access_type=kind, acl=str(acl)) for kind, acl in acls.items()],
            maximum_capability=convert.resource(registration.max_container),
            containers_from_previous_attempts=[],
            nm_tokens_from_previous_attempts=[],
            queue=registration.queue,
            scheduler_resource_types=list(wire.SchedulerResourceTypes),
            resource_types=convert.resource_types(registration.max_container.as_dict()),
        )
        kept, node_tokens = response.containers_from_previous_attempts, response.nm_tokens_from_previous_attempts
        await call.in_steps(add_grants(call, kept, node_tokens, self._responses.inherited))
        return response

    async def allocate(self, call: RpcCall, request: wire.AllocateRequest) -> wire.AllocateResponse:
        """Handle a heartbeat. One with the previous response id is a retry, and gets the previous response again."""
        async with self._lock:
            next_id, expected_id = (request.response_id + 1) & JAVA_MAX_INT, self._last_response.response_id
            if request.response_id == expected_id:
                self._last_response = await self._heartbeat_unless_finished(call, request)
                self._last_response.response_id = next_id
            elif next_id != expected_id:
                raise JavaError(_BAD_REQUEST, f"The response id is {request.response_id}. Send {expected_id}.")
            return self._last_response

    async def _heartbeat_unless_finished(self, call: RpcCall, request: wire.AllocateRequest) -> wire.AllocateResponse:
        """A master may send heartbeats after it has finished. An error would make it think that it had been killed."""
        try:
            return await self._heartbeat(call, request)
        except AttemptNotFoundError:
            app = await call.send(GetApplication(self._registration.application_id))
            if (app.state, app.current_attempt_id) != (ApplicationState.FINISHED, call.caller.subject):
                raise
        return wire.AllocateResponse()

    async def _heartbeat(self, call: RpcCall, request: wire.AllocateRequest) -> wire.AllocateResponse:
        await self._update_asks(call, request)
        await call.send(ReportProgress(request.progress))
        if request.tracking_url:
            await call.send(replace(self._command, tracking_url=request.tracking_url))
        await self._resizes.request(call, request.update_requests)
        changes = await call.send(GetChangesWithoutAsks(self._responses.position, MAX_CONTAINERS_PER_RESPONSE))
        app = await call.send(GetApplication(self._registration.application_id))
        changed_nodes = await call.send(self._nodes.query)
        # Nothing below may fail, since it counts what it adds as reported.
        response = await call.in_steps(self._responses.build(call, changes))
        response.application_priority.priority = app.priority
        response.updated_nodes.extend(await call.in_steps(self._nodes.updates(call, changed_nodes)))
        await call.in_steps(self._resizes.add_outcomes(call, changes.containers, response))
        return response

    async def _update_asks(self, call: RpcCall, request: wire.AllocateRequest) -> None:
        if request.scheduling_requests:
            raise InvalidRequestError("Clew does not support placement constraints. Ask with ContainerRequest.")
        change = request.blacklist_request
        blacklist = self._blacklist.union(change.blacklist_additions).difference(change.blacklist_removals)
        changed = asks.changed_rows(self._ask_table, request.ask, self._responses.granted)
        release = await call.in_steps(map_in_steps(convert.container_text, request.release))
        if not changed and not release and blacklist == self._blacklist:
            return
        try:
            await call.send(PlaceAsks(asks.as_clew_asks(changed), tuple(blacklist), tuple(release)))
        except (AccessDeniedError, ApplicationNotFoundError, ContainerNotFoundError) as error:
            raise JavaError(f"{YARN_PACKAGE}InvalidContainerReleaseException", error) from None
        except InvalidRequestError as error:
            request_kind = "ResourceBlacklist" if asks.ANYWHERE in blacklist else "Resource"
            raise JavaError(f"{YARN_PACKAGE}Invalid{request_kind}RequestException", error) from None
        self._ask_table |= changed
        self._blacklist = blacklist
