"""The routes at which a NodeManager serves its containers' logs. `yarn logs` uses them while an application runs."""

from collections.abc import AsyncGenerator
from datetime import UTC, datetime

from starlette.responses import Response

from clew.adapters.api_contract.results import LOG_FOLDER, DownloadFile
from clew.adapters.http_server.job_content import TEXT, ContentResponse, content_response
from clew.adapters.server.handlers.result_reads import OpenContent
from clew.adapters.yarn import container_logs
from clew.adapters.yarn.container_logs import Log, read_log
from clew.adapters.yarn.rest.calls import RestCall
from clew.adapters.yarn.rest.json_types import Json, address
from clew.core.containers.reports import GetContainer
from clew.core.errors import NotFoundError
from clew.core.nodes.protocol import Stream
from clew.core.values.units import SECOND


async def all_as_text(call: RestCall) -> Response:
    """The container's output, and then each of its log files under its name."""
    logs = await container_logs.list_logs(call, call.path["container_id"])

    async def text() -> AsyncGenerator[bytes, None]:
        for log in filter(lambda each: each.size, logs):
            if log.name not in (Stream.STDOUT, Stream.STDERR):
                yield f"\n==> {log.name} <==\n".encode()
            async for piece in read_log(call, log, 0, log.size):
                yield piece

    return ContentResponse(text(), TEXT, {})


async def one_as_text(call: RestCall) -> Response:
    container_id, name = call.path["container_id"], call.path["stream"]
    if name in (Stream.STDOUT, Stream.STDERR):
        wanted = DownloadFile(container_id=container_id, stream=Stream(name))
    else:
        wanted = DownloadFile(container_id=container_id, path=f"{LOG_FOLDER}/{name}")
    return content_response(await call.send(OpenContent(wanted)), TEXT)


async def list_logs(call: RestCall) -> Json:
    container = await call.send(GetContainer(call.path["container_id"]))
    files = [
        {"fileName": log.name, "fileSize": str(log.size), "lastModifiedTime": _date(log)}
        for log in await container_logs.list_logs(call, container.container_id)
    ]
    described = {"containerId": container.container_id, "nodeId": address(container.assigned_node)}
    return {"containerLogsInfo": [described | {"logAggregationType": "LOCAL", "containerLogInfo": files}]}


async def one_with_heading(call: RestCall) -> Response:
    """`size` is how many bytes to send from the log's start or, if it is negative, from its end."""
    container, name = await call.send(GetContainer(call.path["container_id"])), call.path["stream"]
    log = next(
        (each for each in await container_logs.list_logs(call, container.container_id) if each.name == name), None
    )
    if log is None:
        raise NotFoundError(f"{container.container_id} has no log named {name[:200]!r}.")
    size = call.number("size", log.size)
    title = f"Container: {container.container_id} on {address(container.assigned_node)}"
    heading = (
        f"{title}\nLogAggregationType: LOCAL\n{'=' * len(title)}\n"
        f"LogType:{name}\nLogLastModifiedTime:{_date(log)}\nLogLength:{log.size}\nLogContents:\n"
    )
    start, end = (max(log.size + size, 0), log.size) if size < 0 else (0, min(size, log.size))

    async def text() -> AsyncGenerator[bytes, None]:
        yield heading.encode()
        async for piece in read_log(call, log, start, end):
            yield piece
        yield f"End of LogType:{name}.\n{'*' * 70}\n\n".encode()

    return ContentResponse(text(), TEXT, {})


def _date(log: Log) -> str:
    return f"{datetime.fromtimestamp(log.modified_time / SECOND, UTC):%a %b %d %H:%M:%S %z %Y}"
