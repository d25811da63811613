"""Who is at the browser.

A session is a pass in a cookie, so it outlives a restart, works on every server of the cluster, and ends with its
token. The API does not take it.
"""

import hmac
from urllib.parse import quote, unquote

from starlette.requests import Request
from starlette.responses import Response

from clew.adapters.console.login_tickets import Pass, Use, issue
from clew.adapters.http_server import authentication
from clew.adapters.server import credentials
from clew.adapters.server.service import Service
from clew.adapters.server.settings import Auth
from clew.core.access.caller import Caller, Role
from clew.core.errors import AccessDeniedError, AuthenticationError
from clew.core.values.units import HOUR, MINUTE, SECOND

LIFE = {Use.LINK: HOUR, Use.SESSION: 12 * HOUR}
_CLOCK_SKEW = 5 * MINUTE
_CLAIMED = "as:"
_REFUSALS = {
    Use.LINK: "That link has been used, has expired, or is not this cluster's. `clew console` prints a new one.",
    Use.SESSION: "Your session has ended. Sign in again.",
}


class Sessions:
    def __init__(self, service: Service) -> None:
        self._service, self._server = service, service.server
        self._started = self._server.runtime.uptime()
        self._spent: dict[Pass, int] = {}
        """Links that were used and sessions that were left, until they would have expired."""

    @property
    def takes_names(self) -> bool:
        return self._server.settings.auth is Auth.SIMPLE

    def identify(self, http: Request) -> Caller:
        """By the session, unless the request has credentials of its own, as a script's would."""
        cookie = http.cookies.get(self._cookie_name)
        if "authorization" in http.headers:
            return _person(authentication.identify_caller(self._service, http))
        if not cookie:
            if not self.takes_names:
                authentication.require_own_origin(self._service, http)
                raise SignedOutError("This server needs a token. Send one from `clew token create` as a bearer token.")
            return _person(authentication.identify_caller(self._service, http))
        authentication.require_own_origin(self._service, http)
        if http.method == "POST" and "origin" not in http.headers:
            raise AccessDeniedError("The browser did not say which page sent this form. Use the console's own.")
        if self.takes_names and cookie.startswith(_CLAIMED):
            return credentials.claimed(unquote(cookie.removeprefix(_CLAIMED)))
        return _person(self._service.authenticate(self._check(cookie, Use.SESSION)[1]))

    def open_with_token(self, token: str) -> str:
        _person(self._service.authenticate(token))
        return issue(token, Use.SESSION, self._server.runtime.now())

    def open_with_link(self, code: str) -> str:
        link, token = self._check(code, Use.LINK)
        # Which links were used before this server started is not known.
        if self._age(link, Use.LINK) > self._server.runtime.uptime() - self._started:
            raise AuthenticationError(_REFUSALS[Use.LINK])
        session = self.open_with_token(token)
        self._spend(link, Use.LINK)
        return session

    def open_with_name(self, user: str) -> str:
        if not self.takes_names:
            raise AuthenticationError("This server needs a token, and does not take a name.")
        return _CLAIMED + quote(credentials.claimed(user).user, safe="")

    def keep(self, response: Response, http: Request, session: str) -> None:
        secure = http.url.scheme == "https" or http.headers.get("host") == self._server.url.removeprefix("https://")
        life = LIFE[Use.SESSION] // SECOND
        # Lax and not Strict, so that a link from a colleague opens signed in. No GET changes anything.
        response.set_cookie(self._cookie_name, session, max_age=life, httponly=True, samesite="lax", secure=secure)

    def close(self, response: Response, http: Request) -> None:
        response.delete_cookie(self._cookie_name)
        try:
            session, _ = self._check(http.cookies.get(self._cookie_name, ""), Use.SESSION)
        except AuthenticationError:
            return
        self._spend(session, Use.SESSION)

    @property
    def _cookie_name(self) -> str:
        """Cookies ignore ports, and one machine may serve several clusters."""
        return f"clew-{self._server.cluster.id[:8]}"

    def _check(self, text: str, use: Use) -> tuple[Pass, str]:
        """The pass, and the token that it proves."""
        server, claim = self._server, Pass.read(text) if text.isascii() else None
        if claim and claim not in self._spent and -_CLOCK_SKEW <= self._age(claim, use) < LIFE[use]:
            key_id, _, subject = claim.holder.partition(".")
            if key_id in server.keys.ids:
                token = credentials.token_for(server.keys, server.cluster.id, subject, key_id)
                if hmac.compare_digest(claim.sign(token, use), text):
                    return claim, token
        raise AuthenticationError(_REFUSALS[use])

    def _age(self, claim: Pass, use: Use) -> int:
        """A session is dated by the cluster's time, and a link by the clock of the machine that printed it."""
        now = self._server.runtime.now()
        return (now if use is Use.SESSION else self._server.runtime.clock.nearest(now, claim.issued)) - claim.issued

    def _spend(self, spent: Pass, use: Use) -> None:
        now = self._server.runtime.uptime()
        self._spent = {each: until for each, until in self._spent.items() if until > now}
        self._spent[spent] = now + LIFE[use] + _CLOCK_SKEW


class SignedOutError(AuthenticationError):
    """The request has no credentials at all."""


def _person(caller: Caller) -> Caller:
    if caller.role is not Role.USER:
        raise AccessDeniedError(f"The console is for people, and this is the token of {caller.actor}. Use your own.")
    return caller
