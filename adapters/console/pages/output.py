"""A container's output: which container and stream a page opens on, the end of it, and the download of all of it.

Output is on the node or in the store, and not in the log, so a page about a past time still shows the present output.
"""

import asyncio
import re
from contextlib import suppress
from typing import NamedTuple

from starlette.requests import Request
from starlette.responses import Response

from clew.adapters.api_contract.requests import ReadOutput
from clew.adapters.api_contract.results import LOG_FOLDER, ListFiles
from clew.adapters.console import forms, short_ids
from clew.adapters.console.page_context import PageContext
from clew.adapters.http_server.job_content import attachment, output_text
from clew.adapters.server.service import Service
from clew.core.access.caller import Caller
from clew.core.applications.reports import ApplicationReport, GetApplication
from clew.core.containers.reports import ContainerReport, GetContainer, ListContainers, ListLiveContainers
from clew.core.errors import ClewError, ContainerNotFoundError, NotLeaderError
from clew.core.ids import application_of
from clew.core.nodes.protocol import Stream
from clew.core.results.outcomes import STORED_STATES

TAIL_BYTES = 32 * 1024
_READ_TIMEOUT = 2.0
_MAX_FILE_NAME_STEM = 60
_ANSI_ESCAPE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


class Output(NamedTuple):
    container: ContainerReport
    stream: Stream
    text: str = ""
    truncated: bool = False
    problem: str = ""
    leader: str | None = None
    """Set on a standby. Agents send output only to the leader."""
    has_log_files: bool = False
    """Set if it has no output, and has written to its log folder."""


async def choose_container(ctx: PageContext, app: ApplicationReport, granted: int) -> ContainerReport | None:
    """The container in the address, or the one that settled the outcome, or the oldest live one, or the newest."""
    requested = forms.text(ctx.http, "container")
    if requested and application_of(requested) == app.application_id:
        # At a past time, it may not have been granted yet.
        with suppress(ContainerNotFoundError):
            return await ctx.query(GetContainer(requested))
    if app.outcome_container_id:
        return await ctx.query(GetContainer(app.outcome_container_id))
    live = await ctx.query(ListLiveContainers(app.current_attempt_id, limit=1)) if app.current_attempt_id else []
    return next(iter(live or await ctx.query(ListContainers(app.application_id, max(granted - 1, 0), 1))), None)


async def tail(ctx: PageContext, container: ContainerReport) -> Output:
    """The end of the stream in the address. By default that is stderr after a failure, unless it is empty."""
    streams = [Stream.STDERR, Stream.STDOUT] if container.exit_status else [Stream.STDOUT, Stream.STDERR]
    if requested := forms.choice(ctx.http, "stream", streams):
        streams = [Stream(requested)]

    async def read(stream: Stream, offset: int) -> tuple[bytes, int]:
        request = ReadOutput(container_id=container.container_id, stream=stream, offset=offset, limit=TAIL_BYTES)
        # Shielded, so that a call which outlasts the page still finds out what is down, for the next refresh.
        chunk = await asyncio.shield(ctx.service.call(request, ctx.caller))
        return chunk.data, chunk.size

    try:
        async with asyncio.timeout(_READ_TIMEOUT):
            for stream in streams:
                data, size = await read(stream, 0)
                if size > TAIL_BYTES:
                    data, _ = await read(stream, size - TAIL_BYTES)
                if data:
                    return Output(container, stream, _as_on_a_terminal(data), size > TAIL_BYTES)
    except TimeoutError:
        stored = container.results and container.results.state in STORED_STATES
        place = "in the store" if stored else f"on {container.assigned_node}"
        return Output(container, streams[0], problem=f"The output is {place}, which does not answer.")
    except NotLeaderError as error:
        return Output(container, streams[0], problem=str(error), leader=error.leader)
    except ClewError as error:
        return Output(container, streams[0], problem=str(error))
    with suppress(ClewError, TimeoutError):
        async with asyncio.timeout(_READ_TIMEOUT):
            request = ListFiles(container_id=container.container_id, path=LOG_FOLDER, limit=1)
            logs = await ctx.service.call(request, ctx.caller)
            return Output(container, streams[0], has_log_files=bool(logs.entries))
    return Output(container, streams[0])


async def serve(service: Service, caller: Caller, http: Request) -> Response:
    """All of a container's output as plain text. With `download`, as a file named for its application and task."""
    container_id, stream = http.path_params["container_id"], forms.text(http, "stream")
    response = await output_text(service, caller, container_id, stream)
    if "download" in http.query_params:
        container = await service.call(GetContainer(container_id), caller)
        name = _file_name(await service.call(GetApplication(container.application_id), caller), container, stream)
        response.headers.update(attachment(name))
    return response


def _file_name(app: ApplicationReport, container: ContainerReport, stream: str | None) -> str:
    """Such as `etl-4821_0007-task-3-attempt-2-stderr.txt`."""
    role = short_ids.role(container)
    if container.purpose == "WORKER":
        role += f" {short_ids.number(container.container_id)}"
    parts = (
        app.name[:_MAX_FILE_NAME_STEM],
        short_ids.short_id(app.application_id),
        role,
        short_ids.attempt(container, app),
    )
    return "-".join(re.findall(r"\w+", " ".join((*parts, stream or "output")))) + ".txt"


def _as_on_a_terminal(data: bytes) -> str:
    """Without colour codes, and with only the last state of a line that redraws itself."""
    lines = _ANSI_ESCAPE.sub("", data.decode(errors="replace")).split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)
