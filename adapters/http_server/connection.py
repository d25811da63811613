"""uvicorn's HTTP connection, with the limits that it lacks: on headers, on pipelining, and on stalled peers."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from clew.adapters.api_contract.errors import Refusal
from clew.adapters.connection_limits import PendingConnection
from clew.adapters.http_server.joined_writes import JoinedWrites
from clew.adapters.serialization import to_json

MAX_HEAD_BYTES = 2**16
"""The limit on the request line and the headers together."""
MAX_HEADERS = 100
MAX_PIPELINED = 8
STALL_SECONDS = 30.0
MIN_PROGRESS_BYTES = 2**16
"""An unfinished request or reply must transfer this much every `STALL_SECONDS`, or its connection is closed."""
_HEADER_OBJECT_BYTES = 200
_URL_COPIES = 3
"""uvicorn keeps the raw URL, and its path both as bytes and as text."""


class HttpConnection(HttpToolsProtocol):
    """It counts as pending until a request authenticates, and again while a later request's headers are incomplete."""

    def __init__(self, pending: PendingConnection, **settings: Any) -> None:
        super().__init__(**settings)
        self._pending, self._authenticated = pending, False
        self._head_bytes = 0
        """Bytes received since the last headers or piece of body. This limits a chunked body's trailers too."""
        self._receiving = self._in_body = self._too_large = False
        self._is_last_request = False
        self._was_waiting, self._received, self._unsent = False, 0, 0
        """At the last check: whether the peer owed progress, and the unsent bytes. Since then: the bytes received."""

    def authenticated(self) -> None:
        self._authenticated = True
        self._pending.end()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._check = self.loop.call_later(STALL_SECONDS, self._check_progress)

    def connection_lost(self, exc: Exception | None) -> None:
        self._check.cancel()
        self._pending.end()
        self._unset_keepalive_if_required()
        super().connection_lost(exc)
        # These are in reference cycles, which would keep a request's memory until the cycle collector runs.
        self.app_state.clear()
        self.pipeline.clear()
        del self._check, self.cycle, self.scope

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        self._receiving = True
        # The body of a request that has been answered is dropped as it comes.
        held = 0 if self._in_body and self.cycle.response_complete and not self._head_bytes else len(data)
        while data and not self.transport.is_closing():
            space = MAX_HEAD_BYTES - self._head_bytes
            piece, data = data[:space], data[space:]
            self._head_bytes += len(piece)
            super().data_received(piece)
            if self._head_bytes >= MAX_HEAD_BYTES:
                self._too_large = True
                self.send_400_response("")
        if self._authenticated and self._receiving and not self._in_body:
            self._authenticated = False
            self._pending.start()
        self._pending.charge(held)

    def on_message_begin(self) -> None:
        self._receiving = True
        if len(self.pipeline) >= MAX_PIPELINED:
            self.transport.abort()
            raise ValueError("Too many pipelined requests.")
        super().on_message_begin()

    def on_header(self, name: bytes, value: bytes) -> None:
        if len(self.headers) >= MAX_HEADERS:
            self._too_large = True
            raise ValueError("Too many headers.")
        super().on_header(name, value)
        if not self._authenticated:
            self._pending.charge(_HEADER_OBJECT_BYTES)

    def on_url(self, url: bytes) -> None:
        super().on_url(url)
        if not self._authenticated:
            self._pending.charge((_URL_COPIES - 1) * len(url))

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        self._head_bytes, self._in_body = 0, True
        self.cycle.transport = JoinedWrites(self.transport, self.loop)
        # Keep it open until the body has arrived. Closing sooner resets it, and the peer would miss an early reply.
        self._is_last_request, self.cycle.keep_alive = not self.cycle.keep_alive, True

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes, self._receiving, self._in_body, self._was_waiting = 0, False, False, False
        super().on_message_complete()
        if self._is_last_request:
            self.shutdown()
        elif self.cycle.response_complete:
            # The reply came before the end of the body, whose arrival cancelled the timeout for idle connections.
            self._unset_keepalive_if_required()
            self.timeout_keep_alive_task = self.loop.call_later(
                self.timeout_keep_alive, self.timeout_keep_alive_handler
            )

    def on_response_complete(self) -> None:
        if self.transport.is_closing():
            return
        if not (self._authenticated or self._receiving or self.pipeline or self.transport.get_write_buffer_size()):
            self._pending.start()
            # uvicorn keeps a request until the next one comes.
            headers = sum(len(name) + len(value) + _HEADER_OBJECT_BYTES for name, value in self.headers)
            self._pending.charge(_URL_COPIES * len(self.url) + headers + len(self.cycle.body))
        super().on_response_complete()

    def resume_writing(self) -> None:
        self._was_waiting = False
        super().resume_writing()

    def send_400_response(self, msg: str) -> None:
        """uvicorn calls this for whatever the parser or its callbacks raise."""
        if self.transport.is_closing():
            return
        if self._too_large:
            msg = f"A request may have {MAX_HEADERS} headers, and {MAX_HEAD_BYTES:,} bytes before its body. Send less."
        body = to_json(Refusal("InvalidRequestError", msg))
        headers = b"content-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n\r\n" % len(body)
        self.transport.write(STATUS_LINE[431 if self._too_large else 400] + headers + body)
        self.transport.close()

    def _check_progress(self) -> None:
        """Close a stalled connection. Time that the server itself takes to read or to reply does not count."""
        unsent = self.transport.get_write_buffer_size()
        server_is_holding = self.flow.read_paused or (self._in_body and self.cycle.waiting_for_100_continue)
        waiting = bool(unsent) or self.flow.write_paused or (self._receiving and not server_is_holding)
        if waiting and self._was_waiting and self._received + abs(self._unsent - unsent) < MIN_PROGRESS_BYTES:
            self.transport.abort()
            return
        self._was_waiting, self._received, self._unsent = waiting, 0, unsent
        self._check = self.loop.call_later(STALL_SECONDS, self._check_progress)
