"""A container's logs as YARN sees them: its two output streams, and the files directly in its log folder."""

from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from clew.adapters.api_contract.requests import MAX_READ_BYTES, ReadOutput
from clew.adapters.api_contract.results import LOG_FOLDER, ListFiles, changed_error
from clew.adapters.server import view_tickets
from clew.adapters.server.settings import Auth
from clew.adapters.yarn.calls import YarnCall
from clew.core.containers.file_listing import FileKind
from clew.core.containers.reports import GetContainer
from clew.core.errors import ConflictError, NotFoundError, ResultsUnavailableError
from clew.core.nodes.protocol import Stream

TICKET_PATH = "/logs-ticket"
MAX_LOG_FILES = 1_000
_OUT_OF_REACH = (NotFoundError, ConflictError, ResultsUnavailableError)


class Log(NamedTuple):
    name: str
    size: int
    modified_time: int
    source: ReadOutput | bytes


def logs_url(call: YarnCall, application_id: str) -> str:
    """The address that `yarn logs` takes for that of the application's NodeManagers."""
    if call.service.server.settings.auth is Auth.SIMPLE:
        return call.server_url
    ticket = view_tickets.issue(call.service, call.caller, application_id, view_tickets.Scope.LOGS)
    return f"{call.server_url}{TICKET_PATH}/{ticket}"


async def list_logs(call: YarnCall, container_id: str, max_files: int = MAX_LOG_FILES) -> list[Log]:
    """If neither the node nor the store can be read, one log named `unavailable` says why."""
    container = await call.send(GetContainer(container_id))
    logs, time = {}, container.finish_time or call.now
    try:
        for stream in (Stream.STDOUT, Stream.STDERR):
            read = ReadOutput(container_id=container_id, stream=stream, limit=1)
            logs[stream.value] = Log(stream.value, (await call.send(read)).size, time, read)
    except _OUT_OF_REACH as error:
        return [_note("unavailable", str(error), time)]
    with suppress(*_OUT_OF_REACH):  # Most containers have no log folder.
        page = await call.send(ListFiles(container_id=container_id, path=LOG_FOLDER, limit=max_files + 1))
        for file in page.entries[:max_files]:
            if file.kind is FileKind.FILE and (name := file.path.partition("/")[2]):
                name += ".file" * (name in logs and logs[name].size > 0)
                read = ReadOutput(container_id=container_id, stream=Stream.FILE, path=file.path)
                logs[name] = Log(name, file.size, file.modified_time, read)
        if len(page.entries) > max_files:
            logs["omitted"] = _note("omitted", "There are too many log files. `clew app fetch` copies them all.", time)
    return list(logs.values())


def _note(name: str, text: str, time: int) -> Log:
    content = f"{text}\n".encode()
    return Log(name, len(content), time, content)


async def read_log(call: YarnCall, log: Log, start: int, end: int) -> AsyncGenerator[bytes, None]:
    if isinstance(log.source, bytes):
        yield log.source[start:end]
        return
    while start < end:
        chunk = await call.send(replace(log.source, offset=start, limit=min(end - start, MAX_READ_BYTES)))
        if not chunk.data:
            raise changed_error(log.source.container_id, log.name)
        start += len(chunk.data)
        yield chunk.data
