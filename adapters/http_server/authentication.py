"""Identifies the caller of an HTTP request, and refuses cross-origin requests from browsers."""

import ipaddress
from urllib.parse import urlsplit

from msgspec.structs import replace
from starlette.requests import HTTPConnection

from clew.adapters.api_contract.routes import AGENT_HEADER, USER_HEADER, VERSION_HEADER
from clew.adapters.server import credentials
from clew.adapters.server.service import Service
from clew.adapters.server.settings import Auth
from clew.core.access.caller import Caller
from clew.core.errors import AccessDeniedError, AuthenticationError
from clew.core.formats.versions import FIRST_VERSION, VERSION, version_numbers

ANONYMOUS = "anonymous"


def identify_caller(service: Service, request: HTTPConnection, claimed_user: str | None = None) -> Caller:
    """The caller, from its bearer token or, under `--auth simple`, from the name that it claims."""
    return mark_authenticated(
        request, replace(_authenticate(service, request, claimed_user), version=version_of(request))
    )


def mark_authenticated(request: HTTPConnection, caller: Caller) -> Caller:
    """Lift the limits on unauthenticated connections from the request's connection."""
    state = request.scope["state"]
    state["actor"] = caller.actor
    state["authenticated"]()
    return caller


def version_of(request: HTTPConnection) -> str:
    version = request.headers.get(VERSION_HEADER, FIRST_VERSION)
    if version != VERSION:
        version_numbers(version)
    return version


def _authenticate(service: Service, request: HTTPConnection, claimed_user: str | None) -> Caller:
    require_own_origin(service, request)
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return service.authenticate(token.strip())
    if service.server.settings.auth is not Auth.SIMPLE:
        raise AuthenticationError("This server needs a token. Set CLEW_TOKEN to one from `clew token create`.")
    if node := request.headers.get(AGENT_HEADER):
        return credentials.claimed_agent(node)
    return credentials.claimed(claimed_user or request.headers.get(USER_HEADER) or ANONYMOUS)


def require_own_origin(service: Service, request: HTTPConnection) -> None:
    """Stop another site's page from calling the server through a browser, directly or by DNS rebinding."""
    host, origin = request.headers.get("host", ""), request.headers.get("origin")
    if origin is not None and origin.partition("://")[2] != host:
        raise AccessDeniedError("Pages from other origins may not call this server.")
    server = service.server
    if server.settings.auth is Auth.SIMPLE and is_loopback(server.settings.host):
        name = host.rpartition("]")[0].lstrip("[") or host.partition(":")[0]
        if not is_loopback(name) and name != urlsplit(server.url).hostname:
            raise AccessDeniedError(f"This server answers only as {server.url}. Name another with --advertise.")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
