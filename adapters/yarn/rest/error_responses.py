"""Maps Clew's errors to the HTTP statuses and bodies that YARN gives."""

from collections.abc import Iterator
from contextlib import contextmanager

from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response

from clew.adapters.api_contract.errors import Refusal
from clew.adapters.http_server.endpoints import leader_location
from clew.core import errors
from clew.core.errors import ClewError, NotLeaderError

_WEBAPP_PACKAGE = "org.apache.hadoop.yarn.webapp"
_NO_SNIFF = {"X-Content-Type-Options": "nosniff"}


class NotJsonError(errors.InvalidRequestError):
    """The request's Content-Type is not JSON."""


class UnsupportedError(ClewError):
    """YARN has this route, and Clew does not implement it."""


class NoSuchFileError(errors.NotFoundError):
    """WebHDFS has no such path."""


class PlainTextError(ClewError):
    """An error that YARN sends as plain text, and not as a `RemoteException` in JSON."""

    def __init__(self, status: int, error: ClewError) -> None:
        super().__init__(str(error))
        self.status = status


_EXCEPTIONS: list[tuple[type[ClewError], int, str]] = [
    (NotJsonError, 415, "javax.ws.rs.NotSupportedException"),
    (UnsupportedError, 501, "java.lang.UnsupportedOperationException"),
    (errors.InvalidRequestError, 400, f"{_WEBAPP_PACKAGE}.BadRequestException"),
    (errors.ConflictError, 400, f"{_WEBAPP_PACKAGE}.BadRequestException"),
    (NoSuchFileError, 404, "java.io.FileNotFoundException"),
    (errors.NotFoundError, 404, f"{_WEBAPP_PACKAGE}.NotFoundException"),
    (errors.AuthenticationError, 401, "org.apache.hadoop.security.authorize.AuthorizationException"),
    (errors.AccessDeniedError, 403, f"{_WEBAPP_PACKAGE}.ForbiddenException"),
    (errors.UnavailableError, 503, "org.apache.hadoop.ipc.RetriableException"),
    (ClewError, 503, "org.apache.hadoop.yarn.exceptions.YarnException"),
]
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


def error_response(http: Request, error: ClewError) -> Response:
    message = Refusal.of(error).message
    if isinstance(error, NotLeaderError):
        location = leader_location(http, error)
        text = f"This is standby RM. The redirect url is: {location}"
        return PlainTextResponse(text, 307, _NO_SNIFF | {"Location": location})
    if isinstance(error, PlainTextError):
        return PlainTextResponse(message, error.status, _NO_SNIFF)
    status, name = next((status, name) for kind, status, name in _EXCEPTIONS if isinstance(error, kind))
    body = {"exception": name.rpartition(".")[2], "message": message, "javaClassName": name}
    return JSONResponse({"RemoteException": body}, status, _HEADERS.get(status))


@contextmanager
def as_bad_request(*kinds: type[ClewError]) -> Iterator[None]:
    """Turn these errors into a 400, as YARN does for a queue's ACL and for an unknown name in a body or filter."""
    try:
        yield
    except kinds as error:
        raise errors.InvalidRequestError(str(error)) from None


@contextmanager
def as_plain_text() -> Iterator[None]:
    """Send denials and conflicts as plain text, as YARN does when it refuses a change to an application."""
    try:
        yield
    except errors.AccessDeniedError as error:
        raise PlainTextError(403, error) from None
    except errors.ConflictError as error:
        raise PlainTextError(400, error) from None
