"""Builds the endpoint for each route: it authenticates, parses the request, calls `Service`, and encodes the reply."""

from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from typing import Any, TypeVar

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from clew.adapters.api_contract.errors import Refusal, status_of
from clew.adapters.api_contract.requests import (
    MAX_FILE_BYTES,
    MAX_READ_BYTES,
    MAX_REQUEST_BYTES,
    AnswerRead,
    GetFile,
    PutFile,
)
from clew.adapters.api_contract.results import DownloadFile
from clew.adapters.api_contract.routes import CLUSTER_HEADER, NEEDS_LEVEL, POSITION_HEADER, SERVERS_HEADER, Route
from clew.adapters.api_contract.timestamps import AsOf
from clew.adapters.api_contract.uploads import PART_BYTES, PutPart
from clew.adapters.http_server.authentication import identify_caller
from clew.adapters.http_server.bodies import DownloadResponse, body_pieces, declared_size, read_body
from clew.adapters.http_server.disconnects import while_connected
from clew.adapters.http_server.job_content import BYTES, attachment, content_response
from clew.adapters.http_server.large_replies import json_response
from clew.adapters.serialization import from_plain, to_json
from clew.adapters.server.handlers.files import OpenFile, ReceiveFile
from clew.adapters.server.handlers.large_files import ReceivePart
from clew.adapters.server.handlers.result_reads import OpenContent
from clew.adapters.server.service import Service, needs_history
from clew.core.access.caller import Caller
from clew.core.errors import (
    AccessDeniedError,
    ClewError,
    InvalidRequestError,
    NotLeaderError,
    UnavailableError,
    UpgradeRequiredError,
)
from clew.core.formats.versions import RELEASES, VERSION
from clew.core.nodes.commands import ReportNode
from clew.core.queues.commands import ConfigureQueues
from clew.core.values.request import Request as ClewRequest

R = TypeVar("R")
JSON = "application/json"
_BODY_LIMITS: dict[type, int] = {
    AnswerRead: 2 * MAX_READ_BYTES,
    ReportNode: 16 * 2**20,
    ConfigureQueues: 32 * 2**20,
}
_json_objects = msgspec.json.Decoder(dict[str, Any])

Endpoint = Callable[[Request], Awaitable[Response]]


def endpoint_for(service: Service, route: Route) -> Endpoint:
    types = {field.name: msgspec.inspect.type_info(field.type) for field in msgspec.structs.fields(route.request)}
    lists = {name for name, kind in types.items() if isinstance(kind, msgspec.inspect.VarTupleType)}

    async def endpoint(http: Request) -> Response:
        cluster = service.server.cluster
        min_position = http.headers.get(POSITION_HEADER, "")
        if (
            min_position.isdecimal()
            and len(min_position) < 19
            and http.headers.get(CLUSTER_HEADER, cluster.id) == cluster.id
        ):
            await service.wait_for_position(int(min_position))
        caller = identify_caller(service, http)
        values: dict[str, Any] = {}
        if http.scope["query_string"]:
            query = http.query_params
            values = {name: query.getlist(name) if name in lists else query[name] for name in query}
        at = AsOf.parse(values.pop("at")) if "at" in values else None
        if NEEDS_LEVEL in values and values.pop(NEEDS_LEVEL) not in map(str, RELEASES):
            raise UpgradeRequiredError(f"This server runs Clew {VERSION}, which is too old for the request.")
        request = await _parse_request(http, route, caller, values)
        async with while_connected(http) if needs_history(request, at) else nullcontext():
            value, position = await service.reply(request, caller, at)
        headers = {POSITION_HEADER: str(position), CLUSTER_HEADER: cluster.id}
        if others := service.server.other_servers():
            headers[SERVERS_HEADER] = ",".join(others)
        if route.request is GetFile:
            return DownloadResponse(value, headers)
        if route.request is DownloadFile:
            return content_response(value, BYTES, headers | attachment(values.get("path") or values["stream"]))
        return await json_response(service, caller, value, headers)

    return endpoint


async def _parse_request(http: Request, route: Route, caller: Caller, values: dict[str, Any]) -> ClewRequest[Any]:
    """Files are never held in memory, so the requests that carry one are replaced by their streaming forms."""
    if route.request is PutFile:
        return ReceiveFile(body_pieces(http, MAX_FILE_BYTES), declared_size(http) or 0)
    if route.request is PutPart:
        part = _convert(http.path_params | {"data": b""}, PutPart, strict=False)
        return ReceivePart(part.digest, part.number, body_pieces(http, PART_BYTES))
    if route.has_body:
        if caller.role not in route.request.roles and route.request in _BODY_LIMITS:
            raise AccessDeniedError(f"{caller.actor} may not do this.")
        values |= await _read_fields(http, route, caller)
    request = _convert(values | http.path_params, route.request, strict=route.has_body)
    if isinstance(request, DownloadFile):
        return OpenContent(request)
    return OpenFile(request.digest) if isinstance(request, GetFile) else request


def _convert(fields: dict[str, Any], kind: type[R], *, strict: bool) -> R:
    try:
        return from_plain(fields, kind, strict=strict)
    except msgspec.ValidationError as error:
        raise InvalidRequestError(f"The request is malformed: {error}.") from None


async def _read_fields(http: Request, route: Route, caller: Caller) -> dict[str, Any]:
    # A non-administrator's large body is refused unread. A small one is read, so that its refusal is logged as usual.
    if route.request is ConfigureQueues and not caller.admin:
        size = declared_size(http)
        if size is None or size > MAX_REQUEST_BYTES:
            raise AccessDeniedError(f"{caller.actor} is not an administrator, and may not change the queues.")
    body = await read_body(http, _BODY_LIMITS.get(route.request, MAX_REQUEST_BYTES))
    try:
        return _json_objects.decode(body or b"{}")
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise InvalidRequestError(f"The body is not a JSON object: {error}.") from None


async def error_response(http: Request, error: Exception) -> Response:
    if not isinstance(error, ClewError):
        error = ClewError("Internal server error. The server's log has the details.")
    headers = {}
    if isinstance(error, NotLeaderError):
        headers["Location"] = leader_location(http, error)
    elif isinstance(error, UnavailableError):
        headers["Retry-After"] = "1"
    return Response(to_json(Refusal.of(error)), status_of(error), headers, JSON)


def leader_location(http: Request, error: NotLeaderError) -> str:
    path, query = (http.scope[part].decode("latin-1") for part in ("raw_path", "query_string"))
    return f"{error.leader}{path}?{query}".removesuffix("?")
