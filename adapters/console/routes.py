"""The console's routes, and what every page goes through: who asks, about when, and what to show if it is refused."""

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from clew.adapters.api_contract.errors import status_of
from clew.adapters.console import forms
from clew.adapters.console.actions import ACTIONS, Action, obey
from clew.adapters.console.login import Doorway
from clew.adapters.console.page_context import PageContext
from clew.adapters.console.pages import application, applications, events, nodes, overview, queues, reservations
from clew.adapters.console.rendering import HEADERS, Page, render
from clew.adapters.console.sessions import Sessions
from clew.adapters.http_server.authentication import mark_authenticated
from clew.adapters.http_server.disconnects import while_connected
from clew.adapters.http_server.endpoints import output_text
from clew.adapters.prometheus import exporter
from clew.adapters.server.service import Service
from clew.core.access.caller import Caller
from clew.core.errors import AuthenticationError, ClewError, NotLeaderError

Show = Callable[[PageContext], Awaitable[Page]]
Endpoint = Callable[[Request], Awaitable[Response]]

PAGES: dict[str, Show] = {
    "/": overview.show,
    "/queues": queues.show,
    "/apps": applications.show,
    "/apps/{application_id}": application.show,
    "/nodes": nodes.show,
    "/reservations": reservations.show,
    "/events": events.show,
}


def routes(service: Service) -> list[BaseRoute]:
    sessions = Sessions(service)
    doorway = Doorway(service, sessions)

    def identify(http: Request) -> Caller:
        return mark_authenticated(http, sessions.identify(http))

    async def page(show: Show, http: Request) -> Response:
        async with while_connected(http):
            ctx = await PageContext.begin(service, http, identify(http))
            if address := ctx.lasting_address:
                return RedirectResponse(address, 303)
            try:
                shown, status = await show(ctx), 200
            except ClewError as error:
                shown, status = _problem(http, error)
        return await service.server.runtime.run_blocking(partial(render, shown, ctx, status))

    async def act(action: Action, http: Request) -> Response:
        return await obey(service, action, http, identify(http))

    async def output(http: Request) -> Response:
        container_id, stream = http.path_params["container_id"], forms.text(http, "stream")
        return await output_text(service, identify(http), container_id, stream)

    async def scrape(http: Request) -> Response:
        return await exporter.scrape(service, identify(http))

    def for_browsers(endpoint: Endpoint) -> Endpoint:
        async def answer(http: Request) -> Response:
            try:
                response = await endpoint(http)
            except AuthenticationError as error:
                back = f"{http.url.path}?{http.url.query}".removesuffix("?") if http.method == "GET" else "/"
                response = doorway.form(back, error)
            except ClewError as error:
                shown, status = _problem(http, error)
                response = render(shown, status=status)
            for name, value in HEADERS.items():
                response.headers.setdefault(name, value)
            return response

        return answer

    endpoints: list[tuple[str, str, Endpoint]] = [
        *(("GET", path, partial(page, show)) for path, show in PAGES.items()),
        *(("POST", f"/apps/{{application_id}}/{name}", partial(act, action)) for name, action in ACTIONS.items()),
        ("GET", "/containers/{container_id}/output", output),
        ("GET", "/sign-in", doorway.arrive),
        ("POST", "/sign-in", doorway.sign_in),
        ("POST", "/sign-out", doorway.sign_out),
    ]
    return [
        *(Route(path, for_browsers(endpoint), methods=[method]) for method, path, endpoint in endpoints),
        Route("/metrics", scrape),
        Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
    ]


def _problem(http: Request, error: ClewError) -> tuple[Page, int]:
    leader = error.leader if isinstance(error, NotLeaderError) else None
    # A form that a standby refuses cannot simply be sent on: the leader would see it come from another origin.
    status = 503 if leader else status_of(error)
    return Page("problem", problem=error, status=status, leader=leader, request=http), status
