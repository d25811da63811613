"""The Starlette application: the API's routes, the health checks, and the routes of the console and YARN's API."""

from collections.abc import Callable, Sequence
from functools import partial

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp

from clew.adapters.api_contract.errors import Refusal
from clew.adapters.api_contract.requests import GetFile
from clew.adapters.api_contract.results import DownloadFile
from clew.adapters.api_contract.routes import ROUTES, STANDBY_HEADER
from clew.adapters.avro.registry import KINDS, versions_in
from clew.adapters.http_server.api_router import ApiRouter
from clew.adapters.http_server.authentication import version_of
from clew.adapters.http_server.endpoints import JSON, endpoint_for, error_response
from clew.adapters.http_server.job_content import container_log
from clew.adapters.serialization import to_json
from clew.adapters.server.service import Service
from clew.core.errors import ClewError, NotFoundError, UnavailableError
from clew.core.formats.versions import VERSION


def application(
    service: Service, extra_routes: Sequence[BaseRoute] = (), is_ready: Callable[[], bool] = lambda: True
) -> ASGIApp:
    """`/readyz` succeeds once the server has caught up with its log and `is_ready` returns True."""
    server = service.server

    async def healthz(http: Request) -> Response:
        introduction = http.headers.get(STANDBY_HEADER, "")
        answer = {"leads": server.answer_probe(introduction, version_of(http))}
        if introduction:
            answer["time"] = server.signed_time()
        return Response(to_json(answer), media_type=JSON)

    async def readyz(http: Request) -> Response:
        position = server.cluster.position
        if server.leader:
            await server.leader.wait_until_durable()
        if not is_ready():
            raise UnavailableError("The server is starting. Try again shortly.")
        return Response(to_json({"position": position, "leader": server.leader is not None}), media_type=JSON)

    endpoints = {each: endpoint_for(service, each) for each in ROUTES}
    routes = [
        *(Route(each.path, endpoint, methods=[each.method]) for each, endpoint in endpoints.items()),
        Route("/v1/containers/{container_id}/log", partial(container_log, service)),
        Route("/v1/openapi.json", _openapi),
        Route("/v1/schemas/{fingerprint}", _schema),
        Route("/healthz", healthz),
        Route("/readyz", readyz),
        *extra_routes,
    ]
    starlette = Starlette(
        routes=routes,
        exception_handlers={ClewError: error_response, HTTPException: _no_route, Exception: error_response},
    )
    # A download is opened when its response is sent, and may fail then.
    return ApiRouter(
        {each: endpoints[each] for each in ROUTES if each.request not in (GetFile, DownloadFile)}, starlette
    )


async def _openapi(http: Request) -> Response:
    from clew.adapters.http_server.openapi import document

    return Response(document(), media_type=JSON)


async def _schema(http: Request) -> Response:
    """This needs no token. Schemas are not secret, and a consumer of the Kafka topic may have none."""
    wanted = http.path_params["fingerprint"].lower()
    for kind in KINDS:
        for version in versions_in(kind).values():
            if version.fingerprint == wanted:
                return Response(to_json(version.schema), media_type=JSON)
    raise NotFoundError(
        f"Clew {VERSION} has no schema with the fingerprint {wanted[:80]!r}. "
        "Give the 8 bytes that follow C3 01 in the record, as 16 hexadecimal digits."
    )


async def _no_route(http: Request, error: Exception) -> Response:
    status = error.status_code if isinstance(error, HTTPException) else 404
    # Clients of every release recognise an unknown route by the last sentence.
    message = f"There is no {http.method} {http.url.path[:200]}. /v1/openapi.json lists the routes."
    return Response(to_json(Refusal("NotFoundError", message)), status, media_type=JSON)
