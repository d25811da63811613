"""The client protocol's handlers for applications and their attempts."""

from msgspec.structs import replace

from clew.adapters.api_contract.requests import GetMasterToken, NewApplicationId
from clew.adapters.yarn.application_updates import update_lifetime, update_priority
from clew.adapters.yarn.listing import MAX_LISTED, YarnApplicationFilter, find_applications
from clew.adapters.yarn.resources import GetLargestContainer
from clew.adapters.yarn.rpc import convert
from clew.adapters.yarn.rpc.calls import RpcCall
from clew.adapters.yarn.rpc.messages import applications as wire
from clew.adapters.yarn.rpc.messages.applications import ApplicationsRequestScope, YarnApplicationState
from clew.adapters.yarn.rpc.messages.records import Priority
from clew.adapters.yarn.rpc.messages.schema import Empty
from clew.adapters.yarn.rpc.reports import add_reports, application_report, attempt_report
from clew.adapters.yarn.rpc.submission import submission_context
from clew.adapters.yarn.rpc.tokens import master_token
from clew.adapters.yarn.submission import build_submission
from clew.core.applications.commands import KillApplication, MoveApplication
from clew.core.applications.lifecycle import ApplicationState
from clew.core.applications.reports import GetApplication, GetAttempt, ListApplications, ListAttempts
from clew.core.applications.spec import Kind
from clew.core.errors import InvalidRequestError
from clew.core.values.units import FOREVER


async def new(call: RpcCall, request: Empty) -> wire.GetNewApplicationResponse:
    return wire.GetNewApplicationResponse(
        application_id=convert.application_id(await call.send(NewApplicationId())),
        maximum_capability=convert.resource(await call.send(GetLargestContainer())),
    )


async def submit(call: RpcCall, request: wire.SubmitApplicationRequest) -> Empty:
    await call.send(build_submission(call, submission_context(request.application_submission_context)))
    return Empty()


async def get(call: RpcCall, request: wire.GetApplicationReportRequest) -> wire.GetApplicationReportResponse:
    app = await call.send(GetApplication(convert.application_text(request.application_id)))
    awaits_master = (app.kind, app.state) == (Kind.UNMANAGED, ApplicationState.ACCEPTED)
    token = await call.send(GetMasterToken(app.application_id)) if awaits_master else None
    report = application_report(call, app, call.now, master_token(token) if token else None)
    return wire.GetApplicationReportResponse(application_report=report)


async def list_all(call: RpcCall, request: wire.GetApplicationsRequest) -> wire.GetApplicationsResponse:
    query = ListApplications(
        types=tuple(request.application_types),
        users=tuple(request.users),
        queues=tuple(request.queues),
        tags=tuple(request.application_tags),
    )
    scope = ApplicationsRequestScope(request.scope)
    if scope is ApplicationsRequestScope.OWN:
        query = replace(query, users=(call.caller.user,))
    filters = YarnApplicationFilter(
        states={YarnApplicationState(number).name for number in request.application_states},
        query=query,
        name=request.name or None,
        started=(request.start_begin, request.start_end if request.HasField("start_end") else FOREVER),
        finished=(request.finish_begin, request.finish_end if request.HasField("finish_end") else FOREVER),
        # Java's client sends Long.MAX_VALUE to mean no limit.
        limit=request.limit if 0 < request.limit <= MAX_LISTED else None,
    )
    found = await find_applications(call, filters)
    if scope is ApplicationsRequestScope.VIEWABLE:
        # A report has -1 containers if the caller may not view the application.
        found = [app for app in found if app.containers >= 0]
    response = wire.GetApplicationsResponse(applications=[])
    await add_reports(call, response.applications, found)
    return response


async def kill(call: RpcCall, request: wire.KillApplicationRequest) -> wire.KillApplicationResponse:
    await call.send(KillApplication(convert.application_text(request.application_id), request.diagnostics))
    return wire.KillApplicationResponse(is_kill_completed=True)


async def move(call: RpcCall, request: wire.MoveApplicationAcrossQueuesRequest) -> Empty:
    await call.send(MoveApplication(convert.application_text(request.application_id), request.target_queue))
    return Empty()


async def set_priority(
    call: RpcCall, request: wire.UpdateApplicationPriorityRequest
) -> wire.UpdateApplicationPriorityResponse:
    application_id = convert.application_text(request.application_id)
    priority = await update_priority(call, application_id, request.application_priority.priority)
    return wire.UpdateApplicationPriorityResponse(application_priority=Priority(priority=priority))


async def set_deadline(
    call: RpcCall, request: wire.UpdateApplicationTimeoutsRequest
) -> wire.UpdateApplicationTimeoutsResponse:
    if len(request.application_timeouts) != 1:
        raise InvalidRequestError("An application has only one timeout. Give exactly one, of type LIFETIME.")
    application_id, timeout = convert.application_text(request.application_id), request.application_timeouts[0]
    timeout.expire_time = (await update_lifetime(call, application_id, timeout.expire_time)).expiry_time
    return wire.UpdateApplicationTimeoutsResponse(application_timeouts=[timeout])


async def get_attempt(
    call: RpcCall, request: wire.GetApplicationAttemptReportRequest
) -> wire.GetApplicationAttemptReportResponse:
    attempt = await call.send(GetAttempt(convert.attempt_text(request.application_attempt_id)))
    return wire.GetApplicationAttemptReportResponse(application_attempt_report=attempt_report(call, attempt))


async def list_attempts(
    call: RpcCall, request: wire.GetApplicationReportRequest
) -> wire.GetApplicationAttemptsResponse:
    attempts = await call.send(ListAttempts(convert.application_text(request.application_id)))
    return wire.GetApplicationAttemptsResponse(application_attempts=[attempt_report(call, each) for each in attempts])
