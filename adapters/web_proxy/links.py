"""The address of an application's pages, and the hand-over from the server's main port to its proxy port."""

import re
from typing import NamedTuple
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response

from clew.adapters.server import view_tickets
from clew.adapters.server.service import Service
from clew.adapters.server.view_tickets import Scope
from clew.core.access.caller import Caller
from clew.core.applications.reports import ListAttempts
from clew.core.errors import ConflictError, NotFoundError

TICKET_PARAMETER = "clew-ticket"
# A master sends a visitor who came to it directly to `/proxy/redirect/ID`.
_PATH = re.compile(r"/proxy/(?:redirect/)?(application_[0-9]{1,19}_[0-9]{1,10})(/.*)?")


class Page(NamedTuple):
    application_id: str
    path: str
    """From the root of the application's pages, and still percent-encoded."""
    query: str

    @staticmethod
    def of(http: Request) -> "Page":
        match = _PATH.fullmatch(_escaped(http.scope["raw_path"]))
        if not match:
            raise NotFoundError("An application's pages are at /proxy/APPLICATION_ID/.")
        parts = _escaped(http.scope["query_string"]).split("&")
        query = "&".join(each for each in parts if not each.startswith(f"{TICKET_PARAMETER}="))
        return Page(match[1], match[2] or "/", query)

    @property
    def address(self) -> str:
        """Its path and query, on either port."""
        return f"{proxy_path(self.application_id)}{self.path}?{self.query}".removesuffix("?")


def proxy_path(application_id: str) -> str:
    return f"/proxy/{application_id}"


def is_browser(http: Request) -> bool:
    return "text/html" in http.headers.get("accept", "")


async def hand_over(service: Service, caller: Caller, http: Request) -> Response:
    """Send a visitor to the proxy port, or to the application's page in the console if it has no pages now."""
    page, port = Page.of(http), service.server.settings.proxy_port
    attempts = await service.call(ListAttempts(page.application_id), caller)
    if not attempts or not attempts[-1].tracking_url or attempts[-1].finish_time:
        return RedirectResponse(f"/apps/{page.application_id}")
    if port is None:
        raise ConflictError("This server does not show applications' own pages. Start it with --proxy-port 8089.")
    ticket = view_tickets.issue(service, caller, page.application_id, Scope.PAGES)
    query = "&".join(filter(None, [page.query, f"{TICKET_PARAMETER}={ticket}"]))
    url = f"{str(http.base_url.replace(port=port)).rstrip('/')}{page._replace(query=query).address}"
    if is_browser(http):
        # Not a redirect, since a browser would refuse one to another origin just after the sign-in form.
        return PlainTextResponse("Opening the application's pages.", headers={"Refresh": f"0; url={url}"})
    return RedirectResponse(url)


def _escaped(raw: bytes) -> str:
    return quote(raw, safe="%/:?&=+,;@!$'()*[]")
