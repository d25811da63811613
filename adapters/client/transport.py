"""Sends a request to whichever server can answer it, through restarts and failovers."""

import getpass
import http.client
import os
import ssl
import time
from contextlib import closing, suppress
from functools import cache
from typing import Any, TypeVar
from urllib.parse import SplitResult, quote, urlencode, urlsplit

import msgspec

from clew.adapters.api.errors import Refusal
from clew.adapters.api.moments import Moment
from clew.adapters.api.requests import MAX_REQUEST_BYTES, GetOrders, PutFile, Submit
from clew.adapters.api.routes import AGENT_HEADER, CLUSTER_HEADER, POSITION_HEADER, ROUTE_OF, USER_HEADER, reply_type
from clew.adapters.conversion import from_json, to_json, to_plain
from clew.adapters.home import Home
from clew.core.errors import ClewError, InvalidRequestError, UnavailableError
from clew.core.request import Request

R = TypeVar("R")

PATIENCE = 15.0
"""Seconds for which a call is tried again while the cluster has no leader, or cannot be reached."""
_FIRST_CONTACT_PATIENCE = 1.0
_CONNECT_TIMEOUT = 2.0
_REPLY_TIMEOUT = 6.0
_LONG_WORK_TIMEOUT = 600.0
_NETWORK_ERRORS = (OSError, http.client.HTTPException)


class Transport:
    """Safe to share between threads. Every request is idempotent, so any of them may be sent again."""

    def __init__(
        self,
        server: str | None = None,
        *,
        token: str | None = None,
        user: str | None = None,
        agent: str | None = None,
        ca_file: str | None = None,
        patience: float | None = None,
    ) -> None:
        home = Home()
        own = home.read("url")
        listed = server or os.environ.get("CLEW_SERVER") or own
        if not listed:
            raise UnavailableError(
                f"No server has run in {home.path}. Start one with `clew up`, or name one with --server or CLEW_SERVER."
            )
        self.servers = [_normal(url) for url in listed.split(",") if url.strip()] or [_normal(listed)]
        self.position = 0
        """The newest that any reply has reflected."""
        user = user or os.environ.get("CLEW_USER")
        # The home's token is for the home's server, and is never sent anywhere else.
        at_home = own is not None and any(_same_server(own, url) for url in self.servers)
        token = token or os.environ.get("CLEW_TOKEN") or (home.read("token") if at_home and not user else None)
        self.ca_file = ca_file or os.environ.get("CLEW_CA_FILE") or (home.read("ca") if at_home else None)
        self._identity = _identity(token, user, agent)
        self._patience, self._cluster_id = patience, ""
        self._idle: dict[str, list[http.client.HTTPConnection]] = {}
        self._current = self.servers[0]
        self._closed = False

    def send(self, request: Request[R], at: Moment | None = None) -> R:
        method, target, body = _encode(request, at)
        slow = at is not None or request.may_be_slow
        wait_ms = 5000 if isinstance(request, GetOrders) else getattr(request, "wait_ms", 0)
        timeout = _LONG_WORK_TIMEOUT if slow else _REPLY_TIMEOUT + wait_ms / 1000
        failing_since, pause, tries, answered = None, 0.01, 0, bool(self._cluster_id)
        while True:
            server = self._current
            try:
                reply, data = self._exchange(server, method, target, body, timeout)
            except ssl.SSLCertVerificationError as error:
                message = f"The certificate of {server} is not trusted: {error.verify_message}. Set CLEW_CA_FILE."
                raise ClewError(message) from None
            except _NETWORK_ERRORS as error:
                cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
                problem: ClewError = UnavailableError(
                    f"Cannot reach {', '.join(self.servers)}: {cause}. Is it running?"
                )
                self._turn_from(server)
            else:
                answered = True
                if reply.status == 200:
                    return self._accept(request, reply, data, server)
                problem = _error(server, reply, data)
                if not isinstance(problem, UnavailableError):
                    raise problem
                self._turn_from(server, reply.getheader("Location"))
            failing_since, tries = failing_since or time.monotonic(), tries + 1
            patience = (PATIENCE if answered else _FIRST_CONTACT_PATIENCE) if self._patience is None else self._patience
            if tries > len(self.servers):
                if self._closed or time.monotonic() - failing_since >= patience:
                    raise problem
                time.sleep(pause)
                pause = min(pause * 2, 0.2)

    def close(self) -> None:
        self._closed = True
        for idle in list(self._idle.values()):
            with suppress(IndexError):
                while True:
                    idle.pop().close()

    def _exchange(
        self, server: str, method: str, target: str, body: bytes | None, timeout: float
    ) -> tuple[http.client.HTTPResponse, bytes]:
        headers = self._identity | {POSITION_HEADER: str(self.position), CLUSTER_HEADER: self._cluster_id}
        idle = self._idle.setdefault(server, [])
        try:
            connection = idle.pop()
        except IndexError:
            connection = _connect(server, self.ca_file, _CONNECT_TIMEOUT)
        try:
            connection.sock.settimeout(timeout)
            connection.request(method, target, body, headers)
            reply = connection.getresponse()
            data = reply.read()
        except BaseException:
            # Whatever ended this connection has most likely ended the idle ones too.
            for each in (connection, *self._idle.pop(server, ())):
                each.close()
            raise
        if reply.will_close or self._closed:
            connection.close()
        else:
            idle.append(connection)
        return reply, data

    def _turn_from(self, server: str, location: str | None = None) -> None:
        leader = _normal(location) if location else None
        if leader and not (server.startswith("https:") and leader.startswith("http:")):
            if leader not in self.servers:
                self.servers.append(leader)
            self._current = leader
        elif self._current == server:
            self._current = self.servers[(self.servers.index(server) + 1) % len(self.servers)]

    def _accept(self, request: Request[R], reply: http.client.HTTPResponse, data: bytes, server: str) -> R:
        cluster_id, position = reply.getheader(CLUSTER_HEADER), reply.getheader(POSITION_HEADER, "")
        if cluster_id is None or not position.isdecimal():
            raise _not_clew(server, reply)
        self.position = max(self.position if cluster_id == self._cluster_id else 0, int(position))
        self._cluster_id = cluster_id
        kind = reply_type(type(request))
        value: Any = data if kind is bytes else from_json(data, kind)
        return value  # type: ignore[no-any-return]


def leads(url: str, cluster_id: str) -> bool:
    """Whether the server says that it leads the cluster. This is only a hint, so no certificate is checked."""
    with suppress(*_NETWORK_ERRORS, msgspec.MsgspecError, ClewError), closing(_connect(url, None, 0.5, False)) as link:
        link.request("GET", "/healthz")
        return msgspec.json.decode(link.getresponse().read(), type=dict[str, Any]).get("leads") == cluster_id
    return False


def _encode(request: Request[Any], at: Moment | None) -> tuple[str, str, bytes | None]:
    route, body = ROUTE_OF[type(request)], None
    try:
        fields = to_plain(request)
        in_path = {name: str(fields.pop(name)) for name in route.in_path}
        for name, value in in_path.items():
            if not value or "/" in value:
                raise InvalidRequestError(f"{value[:80]!r} is not a {name.replace('_', ' ')}.")
        target = route.path.format_map({name: quote(value, safe="") for name, value in in_path.items()})
        if route.has_body:
            body, fields = request.data if isinstance(request, PutFile) else to_json(fields), {}
        fields["at"] = None if at is None else str(at)
        query = urlencode({name: value for name, value in fields.items() if value is not None}, doseq=True)
    except UnicodeEncodeError as error:
        raise InvalidRequestError(f"{error.object[:80]!r} is not valid Unicode text.") from None
    except TypeError as error:
        raise InvalidRequestError(f"The request is malformed: {error}.") from None
    if isinstance(request, Submit) and len(body or b"") > MAX_REQUEST_BYTES:
        raise InvalidRequestError(f"The submission is over {MAX_REQUEST_BYTES:,} bytes. Ship the data as a file.")
    return route.method, f"{target}?{query}" if query else target, body


def _identity(token: str | None, user: str | None, agent: str | None) -> dict[str, str]:
    if token:
        name, value = "Authorization", f"Bearer {token.strip()}"
    else:
        name, value = (AGENT_HEADER, agent) if agent else (USER_HEADER, user or getpass.getuser())
    if not value.isascii() or not value.isprintable():
        raise InvalidRequestError("A token or a user's name can hold only printable ASCII characters. Check yours.")
    return {name: value}


def _error(server: str, reply: http.client.HTTPResponse, data: bytes) -> ClewError:
    try:
        return from_json(data, Refusal).as_error()
    except (msgspec.MsgspecError, ValueError):
        return _not_clew(server, reply)


def _not_clew(server: str, reply: http.client.HTTPResponse) -> ClewError:
    kind = UnavailableError if reply.status in (502, 503, 504) else ClewError
    return kind(f"{server} answered {reply.status} {reply.reason}, and not as Clew does. Check the address.")


def _split(url: str) -> SplitResult:
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and " " not in url:
            return parts
    except ValueError:
        pass
    raise InvalidRequestError(f'"{url[:200]}" is not a server\'s address. Write it as http://HOST:8088.')


def _normal(url: str) -> str:
    parts = _split(url.strip())
    return f"{parts.scheme}://{parts.netloc}"


def _same_server(one: str, other: str) -> bool:
    return one.replace("//localhost:", "//127.0.0.1:") == other.replace("//localhost:", "//127.0.0.1:")


def _connect(url: str, ca_file: str | None, timeout: float, verify: bool = True) -> http.client.HTTPConnection:
    parts = _split(url)
    if parts.scheme == "https":
        connection: http.client.HTTPConnection = http.client.HTTPSConnection(
            parts.netloc, timeout=timeout, context=_tls(ca_file, verify)
        )
    else:
        connection = http.client.HTTPConnection(parts.netloc, timeout=timeout)
    connection.connect()
    return connection


@cache
def _tls(ca_file: str | None, verify: bool) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise ClewError(f"The certificates in {ca_file} cannot be used: {error.strerror}.") from None
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
