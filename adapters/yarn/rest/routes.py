"""The table of REST routes, and the checks that every call passes before its handler runs."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import BaseRoute, Route

from clew.adapters.http_server.authentication import require_own_origin
from clew.adapters.http_server.large_replies import json_response
from clew.adapters.server.service import Service
from clew.adapters.server.settings import Auth
from clew.adapters.yarn.container_logs import TICKET_PATH
from clew.adapters.yarn.rest import (
    application_updates,
    applications,
    attempts,
    cluster,
    delegation_tokens,
    node_logs,
    reservations,
    scheduler,
    submission,
)
from clew.adapters.yarn.rest.calls import RestCall, has_credentials, set_auth_cookie
from clew.adapters.yarn.rest.error_responses import UnsupportedError, error_response
from clew.adapters.yarn.rest.json_types import Json
from clew.adapters.yarn.rest.webhdfs import FIXED_REPLIES, AggregatedLogs
from clew.core.access.caller import Role
from clew.core.errors import AccessDeniedError, ClewError, ConflictError, NotFoundError

Handler = Callable[[RestCall], Awaitable[Json | Response]]

API = "/ws/v1/cluster"
_APP = f"{API}/apps/{{application_id}}"
_ATTEMPT = f"{_APP}/appattempts/{{attempt_id}}"
_LOG_PATHS: dict[str, Handler] = {
    "/node/containerlogs/{container_id}/{owner}": node_logs.all_as_text,
    "/node/containerlogs/{container_id}/{owner}/{stream}": node_logs.one_as_text,
    "/ws/v1/node/containers/{container_id}/logs": node_logs.list_logs,
    "/ws/v1/node/containers/{container_id}/logs/{stream}": node_logs.one_with_heading,
}


class Operation(NamedTuple):
    method: str
    path: str
    handler: Handler


def _unsupported(advice: str) -> Handler:
    async def refuse(call: RestCall) -> Json:
        raise UnsupportedError(f"Clew does not have this part of YARN's API. {advice}")

    return refuse


OPERATIONS = [
    Operation("GET", API, cluster.info),
    Operation("GET", f"{API}/info", cluster.info),
    Operation("GET", f"{API}/userinfo", cluster.user_info),
    Operation("GET", f"{API}/metrics", cluster.metrics),
    Operation("GET", f"{API}/scheduler", scheduler.scheduler),
    Operation("GET", f"{API}/scheduler/app-activities/{{application_id}}", scheduler.application_activities),
    # Applications
    Operation("POST", f"{API}/apps/new-application", submission.new_application),
    Operation("POST", f"{API}/apps", submission.submit),
    Operation("GET", f"{API}/apps", applications.list_applications),
    Operation("GET", f"{API}/appstatistics", applications.statistics),
    Operation("GET", _APP, applications.get_application),
    Operation("GET", f"{_APP}/state", application_updates.get_state),
    Operation("PUT", f"{_APP}/state", application_updates.set_state),
    Operation("GET", f"{_APP}/queue", application_updates.get_queue),
    Operation("PUT", f"{_APP}/queue", application_updates.set_queue),
    Operation("GET", f"{_APP}/priority", application_updates.get_priority),
    Operation("PUT", f"{_APP}/priority", application_updates.set_priority),
    Operation("GET", f"{_APP}/timeouts", application_updates.list_timeouts),
    Operation("GET", f"{_APP}/timeouts/{{type}}", application_updates.get_timeout),
    Operation("PUT", f"{_APP}/timeout", application_updates.set_timeout),
    # Attempts and containers
    Operation("GET", f"{_APP}/appattempts", attempts.list_attempts),
    Operation("GET", _ATTEMPT, attempts.get_attempt),
    Operation("GET", f"{_ATTEMPT}/containers", attempts.list_containers),
    Operation("GET", f"{_ATTEMPT}/containers/{{container_id}}", attempts.get_container),
    # Logs. `yarn logs` can send no token, so it is given an address with a ticket.
    *(
        Operation("GET", prefix + path, handler)
        for prefix in ("", f"{TICKET_PATH}/{{ticket}}")
        for path, handler in _LOG_PATHS.items()
    ),
    # Nodes
    Operation("GET", f"{API}/nodes", cluster.list_nodes),
    Operation("GET", f"{API}/nodes/{{node}}", cluster.get_node),
    Operation("GET", f"{API}/nodes/{{node}}/get-labels", cluster.node_labels),
    Operation("GET", f"{API}/get-node-labels", cluster.labels),
    # Reservations
    Operation("POST", f"{API}/reservation/new-reservation", reservations.new_reservation),
    Operation("POST", f"{API}/reservation/submit", reservations.submit),
    Operation("POST", f"{API}/reservation/update", reservations.update),
    Operation("POST", f"{API}/reservation/delete", reservations.delete),
    Operation("GET", f"{API}/reservation/list", reservations.list_reservations),
    # Tokens
    Operation("POST", f"{API}/delegation-token", delegation_tokens.create),
    Operation("POST", f"{API}/delegation-token/expiration", delegation_tokens.renew),
    Operation("DELETE", f"{API}/delegation-token", delegation_tokens.cancel),
    # Not supported. Each names the Clew command to use.
    Operation("GET", f"{API}/scheduler-conf", _unsupported("Use `clew queue list`.")),
    Operation("PUT", f"{API}/scheduler-conf", _unsupported("Use `clew queue apply FILE`.")),
    Operation("GET", f"{API}/scheduler/activities", _unsupported("Use `clew why APP`.")),
    Operation("POST", f"{API}/nodes/{{node}}/resource", _unsupported("Restart the agent with --memory and --vcores.")),
    Operation("POST", f"{API}/containers/{{container_id}}/signal/{{signal}}", _unsupported("Use `clew app kill`.")),
]


def routes(service: Service) -> list[BaseRoute]:
    return [
        *(Route(each.path, partial(_serve, service, each.handler), methods=[each.method]) for each in OPERATIONS),
        Route("/webhdfs/v1/{webhdfs_path:path}", partial(_webhdfs, service, AggregatedLogs())),
        *(
            Route(f"{path}/{{rest:path}}", partial(_options, service), methods=["OPTIONS"])
            for path in ("/ws", TICKET_PATH)
        ),
        Route(f"{API}/{{rest:path}}", _unknown, methods=["GET", "POST", "PUT", "DELETE"]),
        Route("/cluster", partial(_front_page, service)),
        Route("/cluster/app/{application_id}", _application_page),
        Route("/isActive", partial(_is_active, service)),
    ]


async def _serve(service: Service, handler: Handler, http: Request) -> Response:
    try:
        if handler is not cluster.info:
            _require_active(service)
        elif service.server.settings.auth is Auth.TOKEN and not has_credentials(http):
            require_own_origin(service, http)
            return JSONResponse(cluster.public_info(service.server))
        call = RestCall(service, http)
        if http.method not in ("GET", "HEAD") and call.caller.role is not Role.USER:
            raise AccessDeniedError(f"{call.caller.actor} may not change anything here. Use a user's token.")
        answer = await handler(call)
    except ClewError as error:
        return error_response(http, error)
    response = answer if isinstance(answer, Response) else await json_response(service, call.caller, answer)
    set_auth_cookie(service, http, response)
    return response


async def _webhdfs(service: Service, logs: AggregatedLogs, http: Request) -> Response:
    fixed = FIXED_REPLIES.get(http.query_params.get("op", "").upper())
    return JSONResponse(fixed) if fixed else await _serve(service, logs.serve, http)


async def _options(service: Service, http: Request) -> Response:
    """Hadoop's clients send OPTIONS before each call, to get the cookie. They give up unless it succeeds."""
    response = Response()
    set_auth_cookie(service, http, response)
    return response


def _require_active(service: Service) -> None:
    """Make a standby redirect every call to the leader, even reads, as a standby ResourceManager does.

    An imported or simulated log never has a leader. That raises ConflictError, and this server answers for it.
    """
    with suppress(ConflictError):
        service.server.require_leader()


async def _unknown(http: Request) -> Response:
    """Answer 404, unless the path ends with a slash: YARN accepts those, so redirect to the path without it."""
    if (path := http.url.path.rstrip("/")) != http.url.path:
        return RedirectResponse(http.url.replace(path=path), 307)
    return error_response(http, NotFoundError(f"There is no {http.method} {path[:200]} in Clew's part of YARN's API."))


async def _front_page(service: Service, http: Request) -> Response:
    """Clients fetch this page to find the active server, and to call `user.name` for a cookie."""
    if "authorization" in http.headers:
        # Such a client would drop the header on a redirect, so a standby refuses, and the client tries its next server.
        return await _is_active(service, http)
    page = HTMLResponse('<!doctype html><meta http-equiv="refresh" content="0; url=/"><title>Clew</title>')
    try:
        _require_active(service)
        if "user.name" in http.query_params:
            RestCall(service, http)  # Refuses a caller who cannot be authenticated.
            set_auth_cookie(service, http, page)
    except ClewError as error:
        return error_response(http, error)
    return page


async def _application_page(http: Request) -> Response:
    return RedirectResponse(f"/apps/{quote(http.path_params['application_id'])}")


async def _is_active(service: Service, http: Request) -> Response:
    """The health check for load balancers: 200 on the leader, and 405 on a standby."""
    try:
        _require_active(service)
    except ClewError:
        return PlainTextResponse("I am not Active!", 405)
    return PlainTextResponse("I am Active!")
