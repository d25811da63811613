"""The logs of finished applications, where `yarn logs` looks for them: as one aggregated file for each node.

Nothing is aggregated. This is a read-only WebHDFS, whose files are made up as they are read, from the nodes and the
store. So the logs follow Clew's own retention and access rules.
"""

import asyncio
import re
from collections import OrderedDict
from collections.abc import AsyncGenerator
from itertools import islice

from msgspec import Struct
from starlette.responses import Response

from clew.adapters.http_server.job_content import BYTES, ContentResponse
from clew.adapters.yarn.container_logs import MAX_LOG_FILES, Log, list_logs, read_log
from clew.adapters.yarn.listing import all_containers
from clew.adapters.yarn.rest import tfile
from clew.adapters.yarn.rest.calls import RestCall
from clew.adapters.yarn.rest.error_responses import NoSuchFileError, UnsupportedError
from clew.adapters.yarn.rest.json_types import Json, address
from clew.core.applications.reports import ApplicationReport, GetApplication, ListAttempts
from clew.core.values.units import SECOND

FIXED_REPLIES: dict[str, Json] = {"GETDELEGATIONTOKEN": {"Token": None}, "GETHOMEDIRECTORY": {"Path": "/"}}
"""A client asks these before anything else, and prints a stack trace unless even a standby answers."""
_PATH = re.compile(r"logs/[^/]+/bucket-[^/]*/[0-9]+/(application_[0-9_]+)(?:/([^/]+))?/?")
MAX_FILES_PER_NODE = 20_000
"""Once a node's file has this many logs, further containers have only their output in it."""
_KEPT_APPLICATIONS = 16
_FRESH_MS = 10 * SECOND
_CONTAINERS_AT_ONCE = 8


class _Folder(Struct):
    """A reader seeks about in a file over many requests, so its layout is kept."""

    listed_at: int
    containers: dict[str, list[str]]
    """By the name of their node's file."""
    layouts: dict[str, tfile.Layout] = {}


class AggregatedLogs:
    def __init__(self) -> None:
        self._folders: OrderedDict[str, _Folder] = OrderedDict()

    async def serve(self, call: RestCall) -> Json | Response:
        operation = (call.text("op") or "").upper()
        if not (match := _PATH.fullmatch(call.path["webhdfs_path"])):
            raise NoSuchFileError("Clew's WebHDFS has only the logs of applications.")
        await call.send(ListAttempts(match[1]))  # Only those who may view the application get further.
        app, name = await call.send(GetApplication(match[1])), match[2]
        folder = await self._folder(call, app.application_id, refresh=name is None)
        if name is not None and name not in folder.containers:
            raise NoSuchFileError(f"{app.application_id} had no container on {name}.")
        match operation, name:
            case "LISTSTATUS", None:
                # Finding a file's length takes calls to its node, and `yarn logs` asks for that separately.
                return {"FileStatuses": {"FileStatus": [_status(app, each, "FILE") for each in folder.containers]}}
            case "GETFILESTATUS", None:
                return {"FileStatus": _status(app, "", "DIRECTORY")}
            case "GETFILESTATUS", str():
                return {"FileStatus": _status(app, "", "FILE", (await _layout(call, folder, name)).size)}
            case "OPEN", str():
                layout, offset = await _layout(call, folder, name), max(call.number("offset", 0), 0)
                length = {"Content-Length": str(max(layout.size - offset, 0))}
                return ContentResponse(_read(call, layout, offset), BYTES, length)
        raise UnsupportedError(f"Clew's WebHDFS is read by `yarn logs`, and does not have {operation[:80]!r} here.")

    async def _folder(self, call: RestCall, application_id: str, refresh: bool) -> _Folder:
        folder = self._folders.get(application_id)
        if folder is None or (refresh and abs(call.now - folder.listed_at) > _FRESH_MS):
            folder = _Folder(call.now, {})
            for each in await all_containers(call, application_id):
                if each.run_ms is not None:
                    name = address(each.assigned_node).replace(":", "_")
                    folder.containers.setdefault(name, []).append(each.container_id)
        self._folders[application_id] = folder
        self._folders.move_to_end(application_id)
        if len(self._folders) > _KEPT_APPLICATIONS:
            self._folders.popitem(last=False)
        return folder


async def _layout(call: RestCall, folder: _Folder, name: str) -> tfile.Layout:
    if name not in folder.layouts:
        logs: dict[str, list[Log]] = {}
        remaining, files_left = iter(folder.containers[name]), MAX_FILES_PER_NODE
        while batch := list(islice(remaining, _CONTAINERS_AT_ONCE)):
            limit = min(max(files_left, 0), MAX_LOG_FILES)
            found = await asyncio.gather(*(list_logs(call, each, limit) for each in batch))
            logs |= zip(batch, found, strict=True)
            files_left -= sum(map(len, found))
        folder.layouts.setdefault(name, await call.in_steps(tfile.lay_out(logs)))
    return folder.layouts[name]


async def _read(call: RestCall, layout: tfile.Layout, offset: int) -> AsyncGenerator[bytes, None]:
    for part in layout.parts_from(offset):
        if isinstance(part, bytes):
            yield part
            await asyncio.sleep(0)
        else:
            async for piece in read_log(call, *part):
                yield piece


def _status(app: ApplicationReport, name: str, kind: str, length: int = 0) -> Json:
    time = app.finish_time or app.start_time
    return {
        "pathSuffix": name,
        "type": kind,
        "length": length,
        "owner": app.user,
        "group": app.user,
        "permission": "500" if kind == "DIRECTORY" else "400",
        "accessTime": time,
        "modificationTime": time,
        "blockSize": 0,
        "replication": 1,
    }
