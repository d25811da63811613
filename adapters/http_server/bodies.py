"""Reads request bodies within their size limits, and streams stored files in responses."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from clew.adapters.server.handlers.downloads import Download
from clew.core.errors import InvalidRequestError, OverloadedError

MAX_UNFINISHED_BODIES = 128
"""For each caller. This bounds the memory held by partly sent requests."""


def declared_size(http: Request) -> int | None:
    size = http.headers.get("content-length")
    return None if size is None else int(size)


async def read_body(http: Request, limit: int) -> bytes:
    unfinished, actor = http.scope["state"]["unfinished_bodies"], http.scope["state"]["actor"]
    # Unauthenticated connections are limited by the listener instead.
    if actor and unfinished[actor] >= MAX_UNFINISHED_BODIES:
        raise OverloadedError(f"{actor} is already sending {MAX_UNFINISHED_BODIES} requests. Finish those first.")
    _require_within(declared_size(http) or 0, limit)
    unfinished[actor] += 1
    try:
        body, more = bytearray(), True
        while more:
            piece, more = await _next_piece(http)
            _require_within(len(body) + len(piece), limit)
            body += piece
        return bytes(body)
    finally:
        unfinished[actor] -= 1
        if not unfinished[actor]:
            del unfinished[actor]


def body_pieces(http: Request, limit: int) -> AsyncIterator[bytes]:
    """Stream the body. If its Content-Length is over the limit, it is refused before any of it is read."""
    _require_within(declared_size(http) or 0, limit)
    return _pieces(http, limit)


async def _pieces(http: Request, limit: int) -> AsyncIterator[bytes]:
    size, more = 0, True
    while more:
        piece, more = await _next_piece(http)
        size += len(piece)
        _require_within(size, limit)
        yield piece


async def _next_piece(http: Request) -> tuple[bytes, bool]:
    """The next part of the body, and whether more follows."""
    message = await http.receive()
    if message["type"] == "http.disconnect":
        raise InvalidRequestError("The request was cut short.")
    return message.get("body", b""), message.get("more_body", False)


def _require_within(size: int, limit: int) -> None:
    if size > limit:
        raise InvalidRequestError(f"The request is larger than the limit of {limit:,} bytes. Send less.")


class DownloadResponse(Response):
    """Opens the download only when the response is sent, so that one which is never sent holds nothing open."""

    def __init__(self, download: AbstractAsyncContextManager[Download], headers: Mapping[str, str]) -> None:
        super().__init__()
        self._download, self._own_headers = download, headers

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._download as (size, pieces):
            headers = {**self._own_headers, "Content-Length": str(size)}
            await StreamingResponse(pieces, 200, headers, "application/octet-stream")(scope, receive, send)
