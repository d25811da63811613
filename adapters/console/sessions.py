"""Browser sessions: creating one at sign-in, and finding the caller from its cookie.

The cookie holds a signed ticket (see `login_tickets.py`), and the server stores nothing. So a session survives a
restart, works on every server of the cluster, and ends when its token does. The API does not accept the cookie.
"""

import hmac
from urllib.parse import quote, unquote

from starlette.requests import Request
from starlette.responses import Response

from clew.adapters.console.login_tickets import Ticket, TicketKind, issue
from clew.adapters.http_server import authentication
from clew.adapters.server import credentials
from clew.adapters.server.service import Service
from clew.adapters.server.settings import Auth
from clew.core.access.caller import Caller, Role
from clew.core.errors import AccessDeniedError, AuthenticationError
from clew.core.values.units import HOUR, MINUTE, SECOND

LIFETIMES = {TicketKind.LINK: HOUR, TicketKind.SESSION: 12 * HOUR}
_CLOCK_SKEW = 5 * MINUTE
_USER_NAME_PREFIX = "as:"
_INVALID_MESSAGES = {
    TicketKind.LINK: "That link has been used, has expired, or is not this cluster's. `clew console` prints a new one.",
    TicketKind.SESSION: "Your session has ended. Sign in again.",
}


class Sessions:
    def __init__(self, service: Service) -> None:
        self._service, self._server = service, service.server
        self._started = self._server.runtime.uptime()
        self._revoked: dict[Ticket, int] = {}
        """Used links and signed-out sessions, each with the uptime at which it would have expired anyway."""

    @property
    def accepts_user_names(self) -> bool:
        return self._server.settings.auth is Auth.SIMPLE

    def identify(self, http: Request) -> Caller:
        """The caller, from the session cookie. An `Authorization` header, such as a script sends, takes precedence."""
        cookie = http.cookies.get(self._cookie_name)
        if "authorization" in http.headers:
            return _require_user(authentication.identify_caller(self._service, http))
        if not cookie:
            if not self.accepts_user_names:
                authentication.require_own_origin(self._service, http)
                raise SignedOutError("This server needs a token. Send one from `clew token create` as a bearer token.")
            return _require_user(authentication.identify_caller(self._service, http))
        authentication.require_own_origin(self._service, http)
        if http.method == "POST" and "origin" not in http.headers:
            raise AccessDeniedError("This form was sent without an Origin header. Send it from the console's own page.")
        if self.accepts_user_names and cookie.startswith(_USER_NAME_PREFIX):
            return credentials.claimed(unquote(cookie.removeprefix(_USER_NAME_PREFIX)))
        return _require_user(self._service.authenticate(self._verify(cookie, TicketKind.SESSION)[1]))

    def create_from_token(self, token: str) -> str:
        _require_user(self._service.authenticate(token))
        return issue(token, TicketKind.SESSION, self._server.runtime.now())

    def create_from_link(self, code: str) -> str:
        link, token = self._verify(code, TicketKind.LINK)
        # The record of used links is lost at a restart, so a link from before the restart is refused.
        if self._age(link, TicketKind.LINK) > self._server.runtime.uptime() - self._started:
            raise AuthenticationError(_INVALID_MESSAGES[TicketKind.LINK])
        session = self.create_from_token(token)
        self._revoke(link, TicketKind.LINK)
        return session

    def create_from_name(self, user: str) -> str:
        if not self.accepts_user_names:
            raise AuthenticationError("This server needs a token, and does not accept a user name.")
        return _USER_NAME_PREFIX + quote(credentials.claimed(user).user, safe="")

    def set_cookie(self, response: Response, http: Request, session: str) -> None:
        secure = http.url.scheme == "https" or http.headers.get("host") == self._server.url.removeprefix("https://")
        max_age = LIFETIMES[TicketKind.SESSION] // SECOND
        # Lax and not Strict, so that a link from a colleague opens signed in. No GET changes anything.
        response.set_cookie(self._cookie_name, session, max_age=max_age, httponly=True, samesite="lax", secure=secure)

    def end(self, response: Response, http: Request) -> None:
        response.delete_cookie(self._cookie_name)
        try:
            session, _ = self._verify(http.cookies.get(self._cookie_name, ""), TicketKind.SESSION)
        except AuthenticationError:
            return
        self._revoke(session, TicketKind.SESSION)

    @property
    def _cookie_name(self) -> str:
        """It includes the cluster's id, because cookies ignore ports and one machine may serve several clusters."""
        return f"clew-{self._server.cluster.id[:8]}"

    def _verify(self, text: str, kind: TicketKind) -> tuple[Ticket, str]:
        """Check a ticket's age and signature. Gives the ticket, and the token that it was signed with."""
        server, ticket = self._server, Ticket.parse(text) if text.isascii() else None
        if ticket and ticket not in self._revoked and -_CLOCK_SKEW <= self._age(ticket, kind) < LIFETIMES[kind]:
            key_id, _, subject = ticket.holder.partition(".")
            if key_id in server.keys.ids:
                token = credentials.token_for(server.keys, server.cluster.id, subject, key_id)
                if hmac.compare_digest(ticket.sign(token, kind), text):
                    return ticket, token
        raise AuthenticationError(_INVALID_MESSAGES[kind])

    def _age(self, ticket: Ticket, kind: TicketKind) -> int:
        """A session is dated by the cluster's time, and a link by the clock of the machine that printed it."""
        now = self._server.runtime.now()
        if kind is TicketKind.LINK:
            now = self._server.runtime.clock.nearest(now, ticket.issued)
        return now - ticket.issued

    def _revoke(self, ticket: Ticket, kind: TicketKind) -> None:
        now = self._server.runtime.uptime()
        self._revoked = {each: until for each, until in self._revoked.items() if until > now}
        self._revoked[ticket] = now + LIFETIMES[kind] + _CLOCK_SKEW


class SignedOutError(AuthenticationError):
    """The request has no credentials at all."""


def _require_user(caller: Caller) -> Caller:
    if caller.role is not Role.USER:
        raise AccessDeniedError(f"The console needs a user's token, and this is that of {caller.actor}. Use your own.")
    return caller
