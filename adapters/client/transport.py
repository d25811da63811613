"""Sends a request to whichever server can answer it, and retries through restarts and failovers.

Each attempt tries the known servers in turn, starting with the last that answered, and follows a standby's redirect to
the leader. Every request carries the newest log position that the client has seen, so no server answers it from an
older state.
"""

import getpass
import http.client
import os
import selectors
import ssl
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import cache
from typing import IO, Any, NamedTuple, TypeVar
from urllib.parse import SplitResult, quote, urlencode, urlsplit

import msgspec

from clew.adapters.api_contract.errors import Refusal
from clew.adapters.api_contract.requests import MAX_REQUEST_BYTES, GetFile, PutFile, Submit
from clew.adapters.api_contract.routes import (
    AGENT_HEADER,
    CLUSTER_HEADER,
    NEEDS_LEVEL,
    POSITION_HEADER,
    ROUTE_OF,
    SERVERS_HEADER,
    STANDBY_HEADER,
    USER_HEADER,
    VERSION_HEADER,
    reply_type,
)
from clew.adapters.api_contract.timestamps import AsOf
from clew.adapters.api_contract.uploads import PutPart
from clew.adapters.client.file_body import CHUNK_BYTES, FileBody
from clew.adapters.format_levels import compatible_plain
from clew.adapters.home import Home
from clew.adapters.serialization import from_json, to_json
from clew.core.errors import (
    ClewError,
    InvalidRequestError,
    NotLeaderError,
    ResultsUnavailableError,
    UnavailableError,
    UpgradeRequiredError,
)
from clew.core.formats.compatibility import level_needed, without_ignorable
from clew.core.formats.versions import FIRST_VERSION, VERSION
from clew.core.values.request import Request

R = TypeVar("R")

RETRY_TIMEOUT = 15.0
"""The default `patience`: seconds for which a call is retried while the cluster is unreachable or has no leader."""
_FIRST_CONTACT_TIMEOUT = 1.0
_CONNECT_TIMEOUT = 2.0
_REPLY_TIMEOUT = 6.0
_LONG_WORK_TIMEOUT = 600.0
_SUSPECT_AFTER = 2.0
_PROBE_TIMEOUT = 1.0
_MAX_BACKOFF = 0.1
_NOT_UNDERSTOOD = ("Object contains unknown field", "/v1/openapi.json lists the routes")
"""The words with which every release refuses an unknown field, and an unknown route."""
_NETWORK_ERRORS = (OSError, http.client.HTTPException)


class _Call(NamedTuple):
    method: str
    target: str
    body: bytes | FileBody | None
    wait: float
    """Seconds for which the server may hold a long poll open."""
    timeout: float
    streams: bool = False
    """Whether the body of a successful reply is left for the caller to read."""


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
        home_url = home.read("url")
        listed = server or os.environ.get("CLEW_SERVER") or home_url
        if not listed:
            raise UnavailableError(
                f"No server has run in {home.path}. Start one with `clew up`, or name one with --server or CLEW_SERVER."
            )
        self._listed = [_normalize(url) for url in listed.split(",") if url.strip()] or [_normalize(listed)]
        self.server = self._listed[0]
        """The server that answered last."""
        self._discovered: list[str] = []
        self.position = 0
        """The newest log position that any reply has reflected."""
        user = user or os.environ.get("CLEW_USER")
        # The home's token is for the home's server, and is never sent anywhere else.
        is_home_server = home_url is not None and any(_same_server(home_url, url) for url in self.servers)
        self.token = (
            token or os.environ.get("CLEW_TOKEN") or (_owners_token(home) if is_home_server and not user else None)
        )
        self.ca_file = ca_file or os.environ.get("CLEW_CA_FILE") or (home.read("ca") if is_home_server else None)
        self._identity = _identity(self.token, user, agent) | {VERSION_HEADER: VERSION}
        self._patience, self._cluster_id = patience, ""
        self._idle: dict[str, list[http.client.HTTPConnection]] = {}
        self._answered = self._closed = False

    @property
    def servers(self) -> list[str]:
        """The configured servers, and those that replies have named since."""
        return list(dict.fromkeys([*self._listed, self.server, *self._discovered]))

    def send(self, request: Request[R], at: AsOf | None = None) -> R:
        try:
            return self._send(request, at)
        except UpgradeRequiredError:
            if (simplified := without_ignorable(request)) == request:
                raise
        return self._send(simplified, at)

    def _send(self, request: Request[R], at: AsOf | None) -> R:
        slow = at is not None or request.may_be_slow
        wait = getattr(request, "wait_ms", 0) / 1000
        call = _Call(*_encode(request, at), wait, _LONG_WORK_TIMEOUT if slow else _REPLY_TIMEOUT + wait)
        return self._retry(request, call)[0]

    def upload(self, file: IO[bytes], on_sent: Callable[[int], None] | None = None) -> str:
        """Send `PutFile` with the whole of a seekable file, without holding it in memory. Returns its digest."""
        request = PutFile(b"")
        method, target, _ = _encode(request, None)
        return self._retry(request, _Call(method, target, FileBody(file, on_sent), 0, _LONG_WORK_TIMEOUT))[0]

    def download(self, digest: str) -> Iterator[bytes]:
        """Send `GetFile`, and yield the file in chunks. After an `UnavailableError`, the caller must start again."""
        return self.stream(GetFile(digest), digest)

    def stream(self, request: Request[bytes], name: str) -> Iterator[bytes]:
        """Yield a reply's bytes as they arrive. `name` is for the `UnavailableError` that says it was cut off."""
        _, reply = self._retry(request, _Call(*_encode(request, None), 0, _LONG_WORK_TIMEOUT, streams=True))
        with reply:
            try:
                while chunk := reply.read(CHUNK_BYTES):
                    yield chunk
                if reply.length:
                    raise ConnectionError("the server closed the connection")
            except _NETWORK_ERRORS as error:
                raise UnavailableError(f"The download of {name} was cut off: {error}. Try again.") from None

    def _retry(self, request: Request[R], call: _Call) -> tuple[R, http.client.HTTPResponse]:
        failing_since, pause = None, 0.01
        while True:
            try:
                reply, data, server = self._try_each_server(call)
                return self._accept(request, reply, data, server), reply
            except UnavailableError as error:
                failing_since = failing_since or time.monotonic()
                default = RETRY_TIMEOUT if self._answered else _FIRST_CONTACT_TIMEOUT
                default = 0 if isinstance(error, ResultsUnavailableError) else default
                patience = default if self._patience is None else self._patience
                if self._closed or time.monotonic() - failing_since >= patience:
                    raise
            time.sleep(pause)
            pause = min(pause * 2, _MAX_BACKOFF)

    def close(self) -> None:
        self._closed = True
        for idle in list(self._idle.values()):
            with suppress(IndexError):
                while True:
                    idle.pop().close()

    def _try_each_server(self, call: _Call) -> tuple[http.client.HTTPResponse, bytes, str]:
        """Try each server once, until one succeeds or gives a final refusal."""
        unavailable, failures, redirects, too_old = [], [], [], []
        untried, tried = list(dict.fromkeys([self.server, *self.servers])), set()
        while untried:
            tried.add(server := untried.pop(0))
            try:
                reply, data = self._exchange(server, call)
            except ssl.SSLCertVerificationError as error:
                message = f"The certificate of {server} is not trusted: {error.verify_message}. Set CLEW_CA_FILE."
                raise ClewError(message) from None
            except _NETWORK_ERRORS as error:
                failures.append(f"{server}: {getattr(error, 'strerror', None) or str(error) or type(error).__name__}")
                continue
            self._answered, self.server = True, server
            if reply.status == 200:
                return reply, data, server
            refusal = _error(server, reply, data)
            if isinstance(refusal, NotLeaderError):
                redirects.append(refusal)
                # The leader may call itself by an address that cannot be reached from here, and be listed by another.
                leader = _followable(server, reply.getheader("Location", ""))
                untried = [each for each in dict.fromkeys([*leader, *untried]) if each not in tried]
            elif isinstance(refusal, UnavailableError):
                unavailable.append(refusal)
            elif isinstance(refusal, UpgradeRequiredError) and reply.getheader(VERSION_HEADER) != VERSION:
                # During an upgrade, this may be an old standby whose leader is new.
                too_old.append(refusal)
            else:
                raise refusal
        # Prefer a leader's own error to a standby's redirect, since it says what is wrong.
        if too_old and not unavailable:
            raise too_old[0]
        if failures and not unavailable:
            raise UnavailableError(f"Cannot reach {'; '.join(failures)}. Is it running?")
        raise (unavailable or redirects)[0]

    def _exchange(self, server: str, call: _Call) -> tuple[http.client.HTTPResponse, bytes]:
        # A healthy server may have closed an idle connection, so a failure on one is retried on a new one.
        with suppress(IndexError, ConnectionError, ssl.SSLEOFError):
            return self._exchange_on(self._idle.get(server, []).pop(), server, call)
        return self._exchange_on(_connect(server, self.ca_file, _CONNECT_TIMEOUT), server, call)

    def _exchange_on(
        self, connection: http.client.HTTPConnection, server: str, call: _Call
    ) -> tuple[http.client.HTTPResponse, bytes]:
        headers = self._identity | {POSITION_HEADER: str(self.position), CLUSTER_HEADER: self._cluster_id}
        if isinstance(call.body, FileBody):
            headers["Content-Length"] = str(call.body.size)
        try:
            connection.sock.settimeout(call.timeout)
            connection.request(call.method, call.target, call.body, headers)
            self._await_reply(connection, server, call)
            reply = connection.getresponse()
            if call.streams and reply.status == 200:
                if connection.sock:
                    connection.sock.close()  # It stays open until the reply is closed too.
                return reply, b""
            data = reply.read()
        except BaseException:
            # Whatever ended this connection has most likely ended the idle ones too.
            for each in (connection, *self._idle.pop(server, ())):
                each.close()
            raise
        if reply.will_close or self._closed:
            connection.close()
        else:
            self._idle.setdefault(server, []).append(connection)
        return reply, data

    def _await_reply(self, connection: http.client.HTTPConnection, server: str, call: _Call) -> None:
        """Give up on a silent server once another has taken over. A hung or powered-off one closes no connection."""
        others = [each for each in self.servers if each != server]
        if not others or not self._cluster_id or (call.timeout == _LONG_WORK_TIMEOUT and not call.wait):
            return
        deadline = time.monotonic() + call.timeout
        with selectors.DefaultSelector() as selector:
            selector.register(connection.sock, selectors.EVENT_READ)
            pause = call.wait + _SUSPECT_AFTER
            while not selector.select(pause):
                # One server can have two addresses, so the silent one is probed too.
                replaced = any(leads(each, self._cluster_id) for each in others) and not leads(server, self._cluster_id)
                if replaced or time.monotonic() > deadline:
                    raise TimeoutError("timed out")
                pause = _MAX_BACKOFF

    def _accept(self, request: Request[R], reply: http.client.HTTPResponse, data: bytes, server: str) -> R:
        cluster_id, position = reply.getheader(CLUSTER_HEADER), reply.getheader(POSITION_HEADER, "")
        if cluster_id is None or not position.isdecimal():
            raise _unexpected_reply_error(server, reply)
        self.position = max(self.position if cluster_id == self._cluster_id else 0, int(position))
        self._cluster_id = cluster_id
        self._discovered = _followable(server, *reply.getheader(SERVERS_HEADER, "").split(","))
        kind = reply_type(type(request))
        value: Any = data if kind is bytes else from_json(data, kind)
        return value  # type: ignore[no-any-return]


def leads(url: str, cluster_id: str, introduction: str = "") -> bool:
    """Whether the server says that it leads the cluster."""
    return probe(url, introduction).get("leads") == cluster_id


def probe(url: str, introduction: str = "") -> dict[str, Any]:
    """The server's reply at /healthz, or an empty dict on failure. It is only a hint, so no certificate is checked."""
    with (
        suppress(*_NETWORK_ERRORS, msgspec.MsgspecError, ValueError),
        closing(_connect(url, None, _PROBE_TIMEOUT, verify=False)) as connection,
    ):
        connection.request("GET", "/healthz", headers={STANDBY_HEADER: introduction, VERSION_HEADER: VERSION})
        return msgspec.json.decode(connection.getresponse().read(), type=dict[str, Any])
    return {}


def _encode(request: Request[Any], at: AsOf | None) -> tuple[str, str, bytes | None]:
    route, body = ROUTE_OF[type(request)], None
    try:
        fields = compatible_plain(request)
        in_path = {name: str(fields.pop(name)) for name in route.in_path}
        for name, value in in_path.items():
            if not value or "/" in value:
                raise InvalidRequestError(f"{value[:80]!r} is not a {name.replace('_', ' ')}.")
        target = route.path.format_map({name: quote(value, safe="") for name, value in in_path.items()})
        if route.has_body:
            body, fields = request.data if isinstance(request, PutFile | PutPart) else to_json(fields), {}
        if (level := level_needed(request)) > 1:
            fields[NEEDS_LEVEL] = level
        fields["at"] = None if at is None else str(at)
        query = urlencode({name: value for name, value in fields.items() if value is not None}, doseq=True)
    except UnicodeEncodeError as error:
        raise InvalidRequestError(f"{error.object[:80]!r} is not valid Unicode text.") from None
    except TypeError as error:
        raise InvalidRequestError(f"The request is malformed: {error}.") from None
    if isinstance(request, Submit) and len(body or b"") > MAX_REQUEST_BYTES:
        raise InvalidRequestError(f"The submission is over {MAX_REQUEST_BYTES:,} bytes. Ship the data as a file.")
    return route.method, f"{target}?{query}" if query else target, body


def _owners_token(home: Home) -> str | None:
    token = home.read("token")
    if token and os.environ.get("CLEW_TOKEN") == "":
        _warn_of_empty_token()
    return token


@cache
def _warn_of_empty_token() -> None:
    """Warn once per process. This is what `CLEW_TOKEN=$(cat FILE)` gives if the file is missing or empty."""
    print("Warning: CLEW_TOKEN is empty, so this acts as the administrator of this machine's server.", file=sys.stderr)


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
        refusal = from_json(data, Refusal)
    except (msgspec.MsgspecError, ValueError):
        return _unexpected_reply_error(server, reply)
    version = reply.getheader(VERSION_HEADER, FIRST_VERSION)
    if version != VERSION and any(words in refusal.message for words in _NOT_UNDERSTOOD):
        return UpgradeRequiredError(
            f"{server} runs Clew {version}, which is too old for this request from Clew {VERSION}. Upgrade the server."
        )
    return refusal.as_error()


def _unexpected_reply_error(server: str, reply: http.client.HTTPResponse) -> ClewError:
    kind = UnavailableError if reply.status in (502, 503, 504) else ClewError
    return kind(
        f"{server} answered {reply.status} {reply.reason}, which is not a Clew server's reply. Check the address."
    )


def _split(url: str) -> SplitResult:
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and " " not in url:
            return parts
    except ValueError:
        pass
    raise InvalidRequestError(f'"{url[:200]}" is not a server\'s address. Write it as http://HOST:8088.')


def _normalize(url: str) -> str:
    parts = _split(url.strip())
    return f"{parts.scheme}://{parts.netloc}"


def _followable(server: str, *urls: str) -> list[str]:
    """The URLs from a server that are safe to follow: none that would downgrade from TLS to plain text."""
    followable = []
    for url in urls:
        with suppress(InvalidRequestError):
            followable += [_normalize(url)] if url.startswith(("https://", server.partition("//")[0])) else []
    return followable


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
