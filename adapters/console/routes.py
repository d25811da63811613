"""The console's routes, and the steps that every page shares: authenticate, load the context, render or explain."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from clew.adapters.console import actions
from clew.adapters.console.error_pages import UnknownPageRoute, error_page
from clew.adapters.console.login import LoginPages
from clew.adapters.console.page_context import PageContext
from clew.adapters.console.pages import (
    application,
    applications,
    events,
    files,
    node,
    nodes,
    output,
    overview,
    queues,
    reservations,
    schedules,
)
from clew.adapters.console.rendering import HEADERS, Page, render
from clew.adapters.console.sessions import Sessions
from clew.adapters.http_server.authentication import mark_authenticated
from clew.adapters.http_server.disconnects import while_connected
from clew.adapters.prometheus import exporter
from clew.adapters.server.service import Service
from clew.adapters.web_proxy import links
from clew.core.access.caller import Caller
from clew.core.errors import AuthenticationError, ClewError, NotFoundError

log = logging.getLogger(__name__)

PageLoader = Callable[[PageContext], Awaitable[Page]]
Endpoint = Callable[[Request], Awaitable[Response]]

PAGES: dict[str, PageLoader] = {
    "/": overview.show,
    "/queues": queues.show,
    "/apps": applications.show,
    "/apps/{application_id}": application.show,
    "/apps/{application_id}/files": files.show,
    "/nodes": nodes.show,
    "/nodes/{node}": node.show,
    "/reservations": reservations.show,
    "/schedules": schedules.show_all,
    "/schedules/{schedule}": schedules.show,
    "/events": events.show,
}


def routes(service: Service) -> list[BaseRoute]:
    sessions = Sessions(service)
    login = LoginPages(service, sessions)

    def identify(http: Request) -> Caller:
        return mark_authenticated(http, sessions.identify(http))

    async def page(show: PageLoader, http: Request) -> Response:
        async with while_connected(http):
            ctx = await PageContext.load(service, http, identify(http))
            if url := ctx.canonical_url:
                return RedirectResponse(url, 303)
            try:
                shown, status = await show(ctx), 400 if ctx.time_box_error else 200
            except ClewError as error:
                shown, status = error_page(http, error)
        return await service.server.runtime.run_blocking(partial(render, shown, ctx, status))

    async def submit(pages: str, action: actions.Action, http: Request) -> Response:
        return await actions.execute(service, pages, action, http, identify(http))

    async def container_output(http: Request) -> Response:
        return await output.serve(service, identify(http), http)

    async def container_file(http: Request) -> Response:
        return await files.serve(service, identify(http), http)

    async def masters_pages(http: Request) -> Response:
        return await links.hand_over(service, identify(http), http)

    async def scrape(http: Request) -> Response:
        return await exporter.scrape(service, identify(http))

    def for_browsers(endpoint: Endpoint) -> Endpoint:
        """Turn errors into pages, and add the security headers."""

        async def answer(http: Request) -> Response:
            try:
                response = await endpoint(http)
            except AuthenticationError as error:
                back = f"{http.url.path}?{http.url.query}".removesuffix("?") if http.method == "GET" else "/"
                response = login.form(back, error)
            except ClewError as error:
                response = _explain(http, error)
            except Exception:
                log.exception("The console could not serve %s.", http.url.path)
                response = _explain(http, ClewError("Internal server error. The server's log has the details."))
            for name, value in HEADERS.items():
                response.headers.setdefault(name, value)
            return response

        return answer

    endpoints: list[tuple[str, str, Endpoint]] = [
        *(("GET", path, partial(page, show)) for path, show in PAGES.items()),
        *(
            ("POST", f"{pages}/{{subject}}/{name}", partial(submit, pages, action))
            for pages, by_name in actions.ACTIONS.items()
            for name, action in by_name.items()
        ),
        ("GET", "/containers/{container_id}/output", container_output),
        ("GET", "/containers/{container_id}/file", container_file),
        ("GET", "/proxy/{rest:path}", masters_pages),
        ("GET", "/sign-in", login.show),
        ("POST", "/sign-in", login.sign_in),
        ("POST", "/sign-out", login.sign_out),
    ]
    return [
        UnknownPageRoute("/{path:path}", for_browsers(_not_found), methods=["GET"]),
        *(Route(path, for_browsers(endpoint), methods=[method]) for method, path, endpoint in endpoints),
        Route("/metrics", scrape),
        Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
    ]


async def _not_found(http: Request) -> Response:
    raise NotFoundError(f"The console has no page at {http.url.path[:200]}.")


def _explain(http: Request, error: ClewError) -> Response:
    """For an error that came before the page's context was loaded. The page has no time control."""
    page, status = error_page(http, error)
    return render(page, status=status)
