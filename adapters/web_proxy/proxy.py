"""The proxy port: checks a visitor's ticket, and keeps one application's pages from reaching another's."""

import logging
import posixpath
from contextlib import AsyncExitStack
from urllib.parse import quote, unquote, urljoin, urlsplit

from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from clew.adapters.api_contract.errors import status_of
from clew.adapters.http_server.authentication import mark_authenticated, require_own_origin
from clew.adapters.http_server.bodies import read_body
from clew.adapters.server import view_tickets
from clew.adapters.server.service import Service
from clew.adapters.server.time_slicing import KeyedSemaphore
from clew.adapters.web_proxy.links import TICKET_PARAMETER, Page, is_browser, proxy_path
from clew.adapters.web_proxy.upstream import Upstream, UpstreamError
from clew.core.access.caller import Caller
from clew.core.access.decisions import require_modify
from clew.core.applications.reports import ListAttempts
from clew.core.containers.reports import GetContainer
from clew.core.errors import AuthenticationError, ClewError

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 2**20
REQUESTS_PER_VISITOR = 16
"""For each application. Further ones wait, so a master that hangs holds few of the server's connections."""
_COOKIE = "clew-pages"
# No other header passes in either direction, so a job never sees a visitor's cookies or token, and sets none.
_TO_MASTER = ("accept", "accept-encoding", "accept-language", "content-type", "if-modified-since", "if-none-match")
_TO_VISITOR = ("content-disposition", "content-encoding", "content-type", "etag", "last-modified")


class WebProxy:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._requests = KeyedSemaphore(REQUESTS_PER_VISITOR)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        http, own_pages = Request(scope, receive), "'none'"
        async with AsyncExitStack() as held:
            try:
                page = Page.of(http)
                own_pages = f"{str(http.base_url).rstrip('/')}{proxy_path(page.application_id)}/"
                response = await self._answer(http, page, held)
            except ClewError as error:
                response = PlainTextResponse(str(error), 502 if isinstance(error, UpstreamError) else status_of(error))
            response.headers.update(_confinement(own_pages))
            try:
                await response(scope, receive, send)
            except UpstreamError as error:
                log.debug("A page was cut off: %r", str(error))

    async def _answer(self, http: Request, page: Page, held: AsyncExitStack) -> Response:
        service, new_ticket = self._service, http.query_params.get(TICKET_PARAMETER)
        require_own_origin(service, http)
        try:
            ticket = new_ticket or http.cookies.get(_COOKIE, "")
            caller = view_tickets.verify(service, ticket, page.application_id, view_tickets.Scope.PAGES)
        except AuthenticationError:
            if new_ticket:
                raise
            return RedirectResponse(service.server.url + page.address, 303)
        mark_authenticated(http, caller)
        if new_ticket and is_browser(http):
            # Take the ticket out of the address bar, from where it would be copied.
            response: Response = RedirectResponse(page.address)
        else:
            response = await self._forward(http, page, caller, held)
        if new_ticket:
            path, secure = f"{proxy_path(page.application_id)}/", http.url.scheme == "https"
            response.set_cookie(_COOKIE, new_ticket, path=path, httponly=True, samesite="lax", secure=secure)
        return response

    async def _forward(self, http: Request, page: Page, caller: Caller, held: AsyncExitStack) -> Response:
        service = self._service
        await held.enter_async_context(self._requests.acquire((caller.user, page.application_id)))
        attempt = (await service.call(ListAttempts(page.application_id), caller))[-1]
        if attempt.finish_time or not attempt.tracking_url:
            return RedirectResponse(f"{service.server.url}/apps/{page.application_id}", 303)
        if http.method not in ("GET", "HEAD"):
            require_modify(service.server.cluster, caller, service.server.cluster.application(page.application_id))
        master_id = attempt.master_container_id
        node_host = (await service.call(GetContainer(master_id), caller)).host if master_id else None
        upstream = Upstream(attempt.tracking_url, node_host, service.server.settings.proxy_networks)
        headers = {name: http.headers[name] for name in _TO_MASTER if name in http.headers}
        # A master that has ACLs of its own takes the visitor's name from this cookie.
        headers["cookie"] = f"proxy-user={quote(caller.user, safe='@+')}"
        body = await read_body(http, MAX_BODY_BYTES)
        reply = await held.enter_async_context(upstream.request(http.method, page.path, page.query, headers, body))
        passed = {name: reply.headers[name] for name in _TO_VISITOR if name in reply.headers}
        if "location" in reply.headers:
            passed["location"] = _redirected(upstream, page, reply.headers["location"]).address
        return StreamingResponse(reply.body, reply.status, passed)


def _confinement(own_pages: str) -> dict[str, str]:
    """All applications share this origin. So a page may load only from its own path, and may open no other page."""
    policy = (
        "sandbox allow-scripts allow-same-origin allow-forms allow-downloads allow-modals",
        f"default-src {own_pages} 'unsafe-inline' 'unsafe-eval' data: blob:",
        f"form-action {own_pages}",
        # Not even its own frames, since the reply to a malformed request has no policy.
        "frame-src 'none'",
        "object-src 'none'",
        "frame-ancestors 'none'",
    )
    return {
        "Content-Security-Policy": "; ".join(policy),
        "Referrer-Policy": "same-origin",
        "Cache-Control": "private, no-cache",
    }


def _redirected(upstream: Upstream, page: Page, location: str) -> Page:
    """A browser checks no path after a redirect, so a master may redirect only to its own pages."""
    try:
        url = urlsplit(urljoin(upstream.root + page.path, location))
    except ValueError:
        raise UpstreamError("The application redirects to an address that is not a URL.") from None
    path, prefix = unquote(url.path), proxy_path(page.application_id)
    if path == prefix or path.startswith(f"{prefix}/"):
        path = path.removeprefix(prefix)
    elif url.netloc == upstream.url.netloc:
        path = path.removeprefix(upstream.url.path.rstrip("/"))
    else:
        raise UpstreamError(f"The application redirects to another site: {location}")
    normal = posixpath.normpath(f"/{path.lstrip('/')}").rstrip("/") + "/" * (path.endswith("/") or not path)
    return Page(page.application_id, quote(normal or "/"), quote(url.query, safe="%&=+/:,"))
