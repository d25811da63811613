"""A minimal HTTP connection to Clew. The load shares the machine with the server, so it must use little CPU."""

import asyncio
import os
from typing import Self
from urllib.parse import urlsplit

from msgspec import json

from clew.adapters.api_contract.routes import VERSION_HEADER
from clew.core.formats.versions import VERSION


class Connection:
    calls = 0
    """Answered so far, on all connections."""

    def __init__(self, token: str) -> None:
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None
        identity = f"Authorization: Bearer {token}\r\n{VERSION_HEADER}: {VERSION}"
        self._headers = f" HTTP/1.1\r\nHost: 127.0.0.1\r\n{identity}\r\nContent-Length: "

    @classmethod
    async def open(cls, token: str = "") -> Self:
        """It connects at its first call, as a client does. A server closes a connection that stays silent."""
        return cls(token or os.environ["CLEW_TOKEN"])

    async def call(self, line: str, fields: object = None) -> bytes:
        """Send a request. A 503 is retried, and the delay counts against the server."""
        body = b"" if fields is None else json.encode(fields)
        if self._streams is None or self._streams[0].at_eof():  # A server also closes one that is idle for long.
            self.close()
            self._streams = await asyncio.open_connection("127.0.0.1", urlsplit(os.environ["CLEW_SERVER"]).port)
        reader, writer = self._streams
        while True:
            writer.write(f"{line}{self._headers}{len(body)}\r\n\r\n".encode() + body)
            head = await reader.readuntil(b"\r\n\r\n")
            reply = await reader.readexactly(int(head.partition(b"content-length: ")[2].partition(b"\r")[0]))
            if head.startswith(b"HTTP/1.1 200"):
                Connection.calls += 1
                return reply
            if not head.startswith(b"HTTP/1.1 503"):
                raise RuntimeError(f"{line}: {reply.decode()}")
            await asyncio.sleep(0.1)

    def close(self) -> None:
        if self._streams:
            self._streams[1].close()
