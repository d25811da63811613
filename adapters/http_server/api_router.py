"""Takes a request for one of the API's routes straight to its endpoint. Starlette answers all others.

Starlette's middleware and its search of the routes would take a tenth of the leader's time for a short request.
"""

from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from re import Pattern

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.routing import compile_path
from starlette.types import ASGIApp, Receive, Scope, Send

from clew.adapters.api_contract.routes import Route
from clew.adapters.http_server.endpoints import Endpoint, error_response
from clew.core.errors import ClewError


class ApiRouter:
    def __init__(self, endpoints: Mapping[Route, Endpoint], fallback: ASGIApp) -> None:
        """No endpoint's response may raise a `ClewError` when it is sent."""
        self.fallback = fallback
        self._routes: dict[tuple[str, int], list[tuple[Pattern[str], Endpoint]]] = defaultdict(list)
        """By method, and number of slashes."""
        for route, endpoint in endpoints.items():
            self._routes[route.method, route.path.count("/")].append((compile_path(route.path)[0], endpoint))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"]
        for pattern, endpoint in self._routes.get((scope["method"], path.count("/")), ()):
            if match := pattern.match(path):
                scope["path_params"] = match.groupdict()
                request = _Request(scope, receive, send)
                try:
                    response = await endpoint(request)
                except Exception as error:
                    await (await error_response(request, error))(scope, receive, send)
                    if isinstance(error, ClewError):
                        return None
                    raise  # For uvicorn to log.
                return await response(scope, receive, send)
        return await self.fallback(scope, receive, send)


class _Request(Request):
    @cached_property
    def headers(self) -> Headers:
        return _IndexedHeaders(self.scope)


class _IndexedHeaders(Headers):
    """Starlette's `get` searches the list, and raises and catches an error for each header that is absent."""

    def __init__(self, scope: Scope) -> None:
        self._list = scope["headers"]
        self._first: dict[bytes, bytes] = dict(reversed(self._list))

    def get(self, key: str, default: str | None = None) -> str | None:  # type: ignore[override]
        value = self._first.get(key.lower().encode("latin-1"))
        return default if value is None else value.decode("latin-1")
