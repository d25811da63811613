"""Sends a container's output and files. A job wrote them, so a browser must never run them in the server's origin."""

import logging
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from clew.adapters.api_contract.results import DownloadFile
from clew.adapters.http_server.authentication import identify_caller
from clew.adapters.server.handlers.result_reads import Content, OpenContent
from clew.adapters.server.service import Service
from clew.core.access.caller import Caller
from clew.core.errors import ClewError, InvalidRequestError
from clew.core.nodes.protocol import Stream

log = logging.getLogger(__name__)

TEXT = "text/plain; charset=utf-8"
BYTES = "application/octet-stream"
_OUTPUT = (Stream.STDOUT, Stream.STDERR)
_NEVER_RUN = {"X-Content-Type-Options": "nosniff", "Content-Security-Policy": "sandbox"}


class ContentResponse(StreamingResponse):
    """If reading fails midway, the connection is closed with the reply unfinished, which every client detects."""

    def __init__(self, pieces: AsyncGenerator[bytes, None], media_type: str, headers: Mapping[str, str]) -> None:
        super().__init__(pieces, headers={**headers, **_NEVER_RUN}, media_type=media_type)
        self._pieces = pieces

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            async with aclosing(self._pieces):
                await super().__call__(scope, receive, send)
        except ClewError as error:
            log.warning("A download was cut off: %r", str(error))


def content_response(content: Content, media_type: str, headers: Mapping[str, str] = {}) -> Response:
    return ContentResponse(content.pieces, media_type, {**headers, "Content-Length": str(content.length)})


def attachment(path: str) -> dict[str, str]:
    """The header that makes a browser save a reply under the path's last name."""
    name = path.rpartition("/")[2]
    plain = "".join(each if each.isascii() and each.isprintable() and each not in '"\\%' else "_" for each in name)
    return {"Content-Disposition": f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(name, safe='')}"}


async def container_log(service: Service, http: Request) -> Response:
    caller = identify_caller(service, http)
    return await output_text(service, caller, http.path_params["container_id"], http.query_params.get("stream"))


async def output_text(service: Service, caller: Caller, container_id: str, name: str | None) -> Response:
    """A container's output so far, as plain text: the named stream, or else stdout followed by stderr."""
    streams = [stream for stream in _OUTPUT if name in (None, stream)]
    if not streams:
        raise InvalidRequestError("The stream is stdout or stderr.")
    requests = [OpenContent(DownloadFile(container_id=container_id, stream=stream)) for stream in streams]
    contents = [await service.call(request, caller) for request in requests]

    async def text() -> AsyncGenerator[bytes, None]:
        for content in contents:
            async with aclosing(content.pieces):
                async for piece in content.pieces:
                    yield piece

    return ContentResponse(text(), TEXT, {})
