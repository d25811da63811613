"""The pages and forms for signing in and out."""

import re

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from clew.adapters.api_contract.errors import status_of
from clew.adapters.console.forms import read_form
from clew.adapters.console.rendering import Page, render
from clew.adapters.console.sessions import Sessions, SignedOutError
from clew.adapters.http_server.authentication import require_own_origin
from clew.adapters.server.service import Service
from clew.core.errors import AccessDeniedError, AuthenticationError, ClewError, InvalidRequestError

_LOCAL_PATH = re.compile(r"/(?![/\\])[!-~]*")


class LoginPages:
    def __init__(self, service: Service, sessions: Sessions) -> None:
        self._service, self._sessions = service, sessions

    async def show(self, http: Request) -> Response:
        """Show the form, or sign in at once if the URL is a link from `clew console`."""
        require_own_origin(self._service, http)
        code, back = http.query_params.get("code"), http.query_params.get("back", "/")
        # A link followed from another site needs a click here. Otherwise that site could choose who the user is.
        if not code or http.method != "GET" or http.headers.get("sec-fetch-site", "none") != "none":
            return self.form(back, code=code)
        try:
            return self._start_session(http, self._sessions.create_from_link(code), back)
        except AuthenticationError as error:
            return RedirectResponse("/", 303) if self._is_signed_in(http) else self.form(back, error)

    async def sign_in(self, http: Request) -> Response:
        require_own_origin(self._service, http)
        fields, sessions = await read_form(http), self._sessions
        back = fields.get("back", "/")
        try:
            if "code" in fields:
                return self._start_session(http, sessions.create_from_link(fields["code"]), back)
            if "user" in fields:
                return self._start_session(http, sessions.create_from_name(fields["user"].strip()), back)
            return self._start_session(http, sessions.create_from_token(fields.get("token", "").strip()), back)
        except (AuthenticationError, AccessDeniedError, InvalidRequestError) as error:
            return self.form(back, error)

    async def sign_out(self, http: Request) -> Response:
        require_own_origin(self._service, http)
        response = RedirectResponse("/sign-in", 303)
        self._sessions.end(response, http)
        return response

    def form(self, back: str, error: ClewError | None = None, code: str | None = None) -> Response:
        # Someone who has not tried to sign in yet needs no error message.
        problem = None if isinstance(error, SignedOutError) else error
        page = Page(
            "login", back=back, problem=problem, code=code, accepts_user_names=self._sessions.accepts_user_names
        )
        return render(page, status=status_of(error) if error else 200)

    def _start_session(self, http: Request, session: str, back: str) -> Response:
        response = RedirectResponse(back if _LOCAL_PATH.fullmatch(back) else "/", 303)
        self._sessions.set_cookie(response, http, session)
        return response

    def _is_signed_in(self, http: Request) -> bool:
        try:
            return self._sessions.identify(http).token_id is not None
        except AuthenticationError:
            return False
