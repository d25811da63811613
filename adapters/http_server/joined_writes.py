"""Sends a reply's head and the start of its body in one write. uvicorn writes each alone, which costs two packets."""

import asyncio


class JoinedWrites(asyncio.Transport):
    """The transport of one reply. Its first write waits for the second, until the end of this turn of the loop."""

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport, self._loop = transport, loop
        self._held: bytes | None = None
        """None before the first write, and empty once that has been sent."""

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if self._held is None:
            self._held = bytes(data)
            self._loop.call_soon(self._flush)
        else:
            held, self._held = self._held, b""
            self._transport.writelines((held, data))

    def is_closing(self) -> bool:
        return self._transport.is_closing()

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        if self._held and not self._transport.is_closing():
            self.write(b"")
