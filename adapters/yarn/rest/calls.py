"""One REST call: who made it, and the parameters in its URL and body."""

import re
from base64 import urlsafe_b64decode
from collections.abc import Callable, Iterable
from typing import Any, TypeVar
from urllib.parse import quote, unquote

import msgspec
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from clew.adapters.api_contract.requests import MAX_REQUEST_BYTES
from clew.adapters.http_server.authentication import identify_caller, mark_authenticated, require_own_origin
from clew.adapters.http_server.bodies import read_body
from clew.adapters.http_server.endpoints import JSON
from clew.adapters.serialization import to_json
from clew.adapters.server import view_tickets
from clew.adapters.server.service import Service
from clew.adapters.server.settings import Auth
from clew.adapters.server.view_tickets import Scope
from clew.adapters.yarn.calls import YarnCall
from clew.adapters.yarn.credentials import HadoopToken
from clew.adapters.yarn.rest.error_responses import NotJsonError
from clew.adapters.yarn.writables import WritableReader
from clew.core.access.caller import Caller
from clew.core.errors import AuthenticationError, InvalidRequestError
from clew.core.ids import ContainerId
from clew.core.values.steps import map_in_steps

T = TypeVar("T")

_COOKIE = "hadoop.auth"
_TOKEN_HEADER = "X-Hadoop-Delegation-Token"


class RestCall(YarnCall):
    def __init__(self, service: Service, http: HttpRequest) -> None:
        self.http = http
        self.path: dict[str, str] = http.path_params
        super().__init__(service, self._identify(service))

    def _identify(self, service: Service) -> Caller:
        if ticket := self.path.get("ticket"):
            application_id = ContainerId(self.path["container_id"]).application_id
            return mark_authenticated(self.http, view_tickets.verify(service, ticket, application_id, Scope.LOGS))
        if token := self.http.headers.get(_TOKEN_HEADER) or self._webhdfs_token():
            require_own_origin(service, self.http)
            return mark_authenticated(self.http, service.authenticate(token))
        # The cookie needs no signature: it is trusted only under `--auth simple`, where anyone may claim any name.
        claimed = self.text("user.name") or unquote(self.http.cookies.get(_COOKIE, ""))
        return identify_caller(service, self.http, claimed)

    def _webhdfs_token(self) -> str | None:
        if not (encoded := "webhdfs_path" in self.path and self.text("delegation")):
            return None
        try:
            return HadoopToken.read(WritableReader(urlsafe_b64decode(encoded + "=="))).password.decode()
        except (EOFError, ValueError):
            raise AuthenticationError("The delegation parameter is not a token.") from None

    async def encode_each(self, describe: Callable[[T], object], items: list[T]) -> list[msgspec.Raw]:
        """Encode each item as soon as it is described. Even freeing a long list of dicts would pause the server."""
        return await self.in_steps(map_in_steps(lambda item: msgspec.Raw(to_json(describe(item))), items))

    def text(self, name: str) -> str | None:
        """A query parameter, or None if it is missing or empty."""
        return self.http.query_params.get(name) or None

    def number(self, name: str, default: int) -> int:
        text = self.text(name)
        if text is not None and not re.fullmatch(r"[+-]?\d{1,19}", text, re.ASCII):
            raise InvalidRequestError(f"{name} is {text[:80]!r}. Give a whole number.")
        return int(text or default)

    def words(self, *names: str) -> tuple[str, ...]:
        """The values of these query parameters. A list may use commas, or repeat the parameter."""
        texts = (text for name in names for text in self.http.query_params.getlist(name))
        return tuple(dict.fromkeys(word.strip() for text in texts for word in text.split(",") if word.strip()))

    async def body(self, kind: type[T], root: str) -> T:
        """Parse the body, with or without its `root` key: Hadoop 3.5 wants the key, and earlier releases do not."""
        # This check prevents cross-site requests: a form on another site can post any text, but not with this content
        # type.
        if self.http.headers.get("content-type", "").partition(";")[0].strip().lower() != JSON:
            raise NotJsonError(f"The body must be declared as JSON. Send the header Content-Type: {JSON}.")
        data = await read_body(self.http, MAX_REQUEST_BYTES)
        try:
            plain = _without_nulls(msgspec.json.decode(data.decode("utf-8-sig"), type=dict[str, Any]))
            return msgspec.convert(plain.get(root, plain), kind, strict=False)
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            raise InvalidRequestError(f"The body is malformed: {error}.") from None


def set_auth_cookie(service: Service, http: HttpRequest, response: Response) -> None:
    """Hadoop's clients send `user.name` once, and from then on only the cookie."""
    if (name := http.query_params.get("user.name")) and service.server.settings.auth is Auth.SIMPLE:
        response.set_cookie(_COOKIE, quote(name), httponly=True, samesite="strict")


def has_credentials(http: HttpRequest) -> bool:
    return "authorization" in http.headers or _TOKEN_HEADER in http.headers


def one_of(word: str, choices: Iterable[str], what: str) -> str:
    """Return the choice that matches `word`, ignoring case. `what` names the kind of value in the error."""
    by_case = {choice.lower(): choice for choice in choices}
    if word.lower() not in by_case:
        raise InvalidRequestError(f"{word[:80]!r} is not {what}. Give one of {', '.join(by_case.values())}.")
    return by_case[word.lower()]


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return [_without_nulls(each) for each in value] if isinstance(value, list) else value
