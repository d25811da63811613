"""The files in a container's working directory, a folder at a time, and the download of one.

Files are on the node or in the store, and not in the log, so a page about a past time still shows the present files.
"""

from starlette.requests import Request
from starlette.responses import Response

from clew.adapters.api_contract.results import DownloadFile, ListFiles
from clew.adapters.console import forms
from clew.adapters.console.page_context import PageContext, build_url
from clew.adapters.console.pages.output import choose_container
from clew.adapters.console.rendering import Page
from clew.adapters.http_server.job_content import BYTES, TEXT, attachment, content_response
from clew.adapters.server.handlers.result_reads import OpenContent
from clew.adapters.server.service import Service
from clew.core.access.caller import Caller
from clew.core.applications.reports import GetApplication, ListAttempts
from clew.core.containers.file_listing import FilePage, split_path
from clew.core.errors import ClewError, NotLeaderError

ROWS = 200
_VIEWABLE_BYTES = 16 * 2**20
"""A click on a larger file saves it, since a browser would be slow to show it."""


async def show(ctx: PageContext) -> Page:
    app = await ctx.service.call(GetApplication(ctx.http.path_params["application_id"]), ctx.caller)
    present = ctx._replace(at=None)
    attempts = await present.query(ListAttempts(app.application_id))
    container = await choose_container(present, app, sum(each.containers_granted for each in attempts))
    # Spaces at the ends are part of a name, so the parameters are not trimmed.
    path, after = (ctx.http.query_params.get(name, "") for name in ("path", "after"))
    parts, page, problem, leader = split_path(path), FilePage(), "", None
    if ctx.is_recording or container is None:
        problem = "No container of this application has run on this cluster."
    else:
        request = ListFiles(container_id=container.container_id, path=path, after=after, limit=ROWS)
        try:
            page = await present.query(request)
        except ClewError as error:
            problem, leader = str(error), error.leader if isinstance(error, NotLeaderError) else None
    return Page(
        "files",
        app=app,
        container=container,
        path=parts,
        page=page,
        problem=problem,
        leader=leader,
        build_url=build_url,
        viewable_bytes=_VIEWABLE_BYTES,
    )


async def serve(service: Service, caller: Caller, http: Request) -> Response:
    """A file to save, or with `view` its bytes as plain text. It is never sent as a type that a browser would run."""
    path = http.query_params.get("path", "")
    content = await service.call(
        OpenContent(DownloadFile(container_id=http.path_params["container_id"], path=path)), caller
    )
    if forms.text(http, "view"):
        return content_response(content, TEXT)
    return content_response(content, BYTES, attachment(path))
