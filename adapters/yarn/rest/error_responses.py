"""Clew's errors as YARN's statuses and bodies."""

from collections.abc import Iterator
from contextlib import contextmanager

from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response

from clew.adapters.api_contract.errors import Refusal
from clew.adapters.http_server.endpoints import leader_location
from clew.core import errors
from clew.core.errors import ClewError, NotLeaderError

_WEB = "org.apache.hadoop.yarn.webapp"
_PLAIN = {"X-Content-Type-Options": "nosniff"}


class NotJsonError(errors.InvalidRequestError):
    """A body does not say that it is JSON."""


class UnsupportedError(ClewError):
    """YARN has this route, and Clew has nothing behind it."""


class PlainRefusalError(ClewError):
    """A refusal that YARN gives as text."""

    def __init__(self, status: int, error: ClewError) -> None:
        super().__init__(str(error))
        self.status = status


_EXCEPTIONS: list[tuple[type[ClewError], int, str]] = [
    (NotJsonError, 415, "javax.ws.rs.NotSupportedException"),
    (UnsupportedError, 501, "java.lang.UnsupportedOperationException"),
    (errors.InvalidRequestError, 400, f"{_WEB}.BadRequestException"),
    (errors.ConflictError, 400, f"{_WEB}.BadRequestException"),
    (errors.NotFoundError, 404, f"{_WEB}.NotFoundException"),
    (errors.AuthenticationError, 401, "org.apache.hadoop.security.authorize.AuthorizationException"),
    (errors.AccessDeniedError, 403, f"{_WEB}.ForbiddenException"),
    (errors.UnavailableError, 503, "org.apache.hadoop.ipc.RetriableException"),
    (ClewError, 503, "org.apache.hadoop.yarn.exceptions.YarnException"),
]
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


def refusal(http: Request, error: ClewError) -> Response:
    message = Refusal.of(error).message
    if isinstance(error, NotLeaderError):
        location = leader_location(http, error)
        text = f"This is standby RM. The redirect url is: {location}"
        return PlainTextResponse(text, 307, _PLAIN | {"Location": location})
    if isinstance(error, PlainRefusalError):
        return PlainTextResponse(message, error.status, _PLAIN)
    status, name = next((status, name) for kind, status, name in _EXCEPTIONS if isinstance(error, kind))
    body = {"exception": name.rpartition(".")[2], "message": message, "javaClassName": name}
    return JSONResponse({"RemoteException": body}, status, _HEADERS.get(status))


@contextmanager
def as_bad_request(*kinds: type[ClewError]) -> Iterator[None]:
    """To YARN, what a body or a filter names is never "not found", and a queue's ACL refuses with a 400."""
    try:
        yield
    except kinds as error:
        raise errors.InvalidRequestError(str(error)) from None


@contextmanager
def as_text() -> Iterator[None]:
    """How YARN refuses a change to an application."""
    try:
        yield
    except errors.AccessDeniedError as error:
        raise PlainRefusalError(403, error) from None
    except errors.ConflictError as error:
        raise PlainRefusalError(400, error) from None
