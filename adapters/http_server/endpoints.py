"""Builds the endpoint for each route: it authenticates, parses the request, calls `Service`, and encodes the reply."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import nullcontext
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from clew.adapters.api_contract.errors import Refusal, status_of
from clew.adapters.api_contract.requests import (
    MAX_FILE_BYTES,
    MAX_READ_BYTES,
    MAX_REQUEST_BYTES,
    AnswerRead,
    GetFile,
    PutFile,
    ReadOutput,
)
from clew.adapters.api_contract.routes import CLUSTER_HEADER, NEEDS_LEVEL, POSITION_HEADER, SERVERS_HEADER, Route
from clew.adapters.api_contract.timestamps import AsOf
from clew.adapters.http_server.authentication import identify_caller
from clew.adapters.http_server.bodies import DownloadResponse, body_pieces, declared_size, read_body
from clew.adapters.http_server.disconnects import while_connected
from clew.adapters.http_server.large_replies import json_response
from clew.adapters.serialization import from_plain, to_json
from clew.adapters.server.handlers.files import OpenFile, ReceiveFile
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
from clew.core.nodes.protocol import Chunk, Stream
from clew.core.queues.commands import ConfigureQueues
from clew.core.values.request import Request as ClewRequest

JSON = "application/json"
_BODY_LIMITS: dict[type, int] = {
    AnswerRead: 2 * MAX_READ_BYTES,
    ReportNode: 16 * 2**20,
    ConfigureQueues: 32 * 2**20,
}

Endpoint = Callable[[Request], Awaitable[Response]]


def endpoint_for(service: Service, route: Route) -> Endpoint:
    types = {field.name: msgspec.inspect.type_info(field.type) for field in msgspec.structs.fields(route.request)}
    lists = {name for name, kind in types.items() if isinstance(kind, msgspec.inspect.VarTupleType)}

    async def endpoint(http: Request) -> Response:
        cluster = service.server.cluster
        min_position = http.headers.get(POSITION_HEADER, "")
        if (
            http.headers.get(CLUSTER_HEADER, cluster.id) == cluster.id
            and min_position.isdecimal()
            and len(min_position) < 19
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
        return await json_response(service, caller, value, headers)

    return endpoint


async def _parse_request(http: Request, route: Route, caller: Caller, values: dict[str, Any]) -> ClewRequest[Any]:
    """Files are never held in memory, so `PutFile` and `GetFile` are replaced by their streaming forms."""
    if route.request is PutFile:
        return ReceiveFile(body_pieces(http, MAX_FILE_BYTES), declared_size(http) or 0)
    if route.has_body:
        if caller.role not in route.request.roles and route.request in _BODY_LIMITS:
            raise AccessDeniedError(f"{caller.actor} may not do this.")
        values |= await _read_fields(http, route, caller)
    try:
        request = from_plain(values | http.path_params, route.request, strict=route.has_body)
    except msgspec.ValidationError as error:
        raise InvalidRequestError(f"The request is malformed: {error}.") from None
    return OpenFile(request.digest) if isinstance(request, GetFile) else request


async def _read_fields(http: Request, route: Route, caller: Caller) -> dict[str, Any]:
    # A non-administrator's large body is refused unread. A small one is read, so that its refusal is logged as usual.
    size = declared_size(http)
    if route.request is ConfigureQueues and not caller.admin and (size is None or size > MAX_REQUEST_BYTES):
        raise AccessDeniedError(f"{caller.actor} is not an administrator, and may not change the queues.")
    body = await read_body(http, _BODY_LIMITS.get(route.request, MAX_REQUEST_BYTES))
    try:
        return msgspec.json.decode(body or b"{}", type=dict[str, Any])
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise InvalidRequestError(f"The body is not a JSON object: {error}.") from None


async def container_log(service: Service, http: Request) -> Response:
    caller = identify_caller(service, http)
    return await output_text(service, caller, http.path_params["container_id"], http.query_params.get("stream"))


async def output_text(service: Service, caller: Caller, container_id: str, name: str | None) -> Response:
    """A container's output so far, as plain text: the named stream, or else stdout followed by stderr."""
    streams = [stream for stream in (Stream.STDOUT, Stream.STDERR) if name in (None, stream)]
    if not streams:
        raise InvalidRequestError("The stream is stdout or stderr.")

    async def read(stream: Stream, offset: int) -> Chunk:
        request = ReadOutput(container_id=container_id, stream=stream, offset=offset)
        return await service.call(request, caller)

    async def text(first: Chunk) -> AsyncIterator[bytes]:
        for stream in streams:
            chunk, offset = first if stream is streams[0] else await read(stream, 0), 0
            yield chunk.data
            while chunk.data and not chunk.at_end:
                offset += len(chunk.data)
                chunk = await read(stream, offset)
                yield chunk.data

    headers = {"X-Content-Type-Options": "nosniff", "Content-Security-Policy": "sandbox"}
    return StreamingResponse(text(await read(streams[0], 0)), headers=headers, media_type="text/plain; charset=utf-8")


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
