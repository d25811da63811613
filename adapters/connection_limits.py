"""Accepts connections, and limits the number, lifetime and memory of those that have not yet authenticated.

Such a connection is *pending*. At a limit, the oldest pending connection is closed, not the newest. A real caller
authenticates within a round trip or two, so it still gets in while others hold connections open. If even the oldest is
very recent, as when a whole cluster reconnects, new connections wait in the kernel's backlog instead.
"""

import asyncio
import logging
import resource
import socket
import ssl
from collections import OrderedDict
from collections.abc import Callable, Coroutine
from contextlib import suppress

log = logging.getLogger(__name__)

PENDING_SECONDS = 30.0
GRACE_SECONDS = 1.0
MAX_PENDING = 4096
MAX_PENDING_BYTES = 64 * 2**20
"""The memory that all of a port's pending connections may hold together."""
TLS_BYTES = 2**16
"""The memory charged for a pending connection's TLS state."""
_ACCEPT_BATCH = 64
"""Connections accepted per turn of the event loop. One at a time would be slow on a busy server, whose turns are long.
"""
_POLL_WHEN_FULL = 0.02
_RETRY_BACKOFF = 0.5


class PendingConnection:
    """Tracks one connection against the listener's limits. Every method is safe to call at any time."""

    def __init__(self, listener: "Listener", peer: socket.socket) -> None:
        self._listener, self._peer = listener, peer
        self._transport: asyncio.Transport | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._bytes = 0
        self.accepted_at = asyncio.get_running_loop().time()

    def start(self) -> None:
        """Make the connection pending, with a fresh deadline and no memory charged."""
        self.end()
        listener = self._listener
        listener.pending[self] = None
        self._timer = asyncio.get_running_loop().call_later(listener.seconds, self.abort)
        self.charge(listener.base_bytes)

    def charge(self, size: int) -> None:
        """Count memory that the connection holds, while it is pending."""
        if self._timer:
            self._bytes += size
            self._listener.pending_bytes += size
            self._listener.enforce_limits()

    def end(self) -> None:
        """Stop tracking the connection, because it has authenticated or closed."""
        if self._timer:
            self._timer.cancel()
            del self._listener.pending[self]
            self._listener.pending_bytes -= self._bytes
            self._timer, self._bytes = None, 0

    def abort(self) -> None:
        self.end()
        if self._transport:
            self._transport.abort()
        else:
            # There is no transport until the TLS handshake is done. This makes the handshake fail.
            with suppress(OSError):
                self._peer.shutdown(socket.SHUT_RDWR)

    def attach(self, transport: asyncio.Transport) -> None:
        self._transport = transport


class Listener:
    def __init__(
        self,
        protocol: Callable[[PendingConnection], asyncio.Protocol],
        tls: ssl.SSLContext | None = None,
        *,
        most: int = MAX_PENDING,
        seconds: float | None = None,
    ) -> None:
        """Each protocol must `end` its `PendingConnection`, at the latest when the connection is lost."""
        self._protocol, self.tls, self.seconds = protocol, tls, seconds or PENDING_SECONDS
        self._max_pending = min(most, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4)
        self._batch = min(_ACCEPT_BATCH, self._max_pending // 4)
        self.base_bytes = TLS_BYTES if tls else 0
        self.pending: OrderedDict[PendingConnection, None] = OrderedDict()
        self.pending_bytes = 0
        self._opening: set[asyncio.Task[None]] = set()

    async def serve(self, listening: socket.socket) -> None:
        """Accept until cancelled. The listening socket is then closed, and accepted connections stay open."""
        loop, readable, failing = asyncio.get_running_loop(), asyncio.Event(), False
        listening.setblocking(False)
        with listening:
            while True:
                loop.add_reader(listening, readable.set)
                try:
                    await readable.wait()
                finally:
                    loop.remove_reader(listening)
                readable.clear()
                while self._is_nearly_full() and loop.time() - next(iter(self.pending)).accepted_at < GRACE_SECONDS:
                    await asyncio.sleep(_POLL_WHEN_FULL)
                try:
                    self._accept(listening)
                    failing = False
                except OSError as error:
                    if not failing:
                        log.warning("Cannot accept connections: %s. Raise `ulimit -n`.", error.strerror)
                    failing = True
                    await asyncio.sleep(_RETRY_BACKOFF)

    def enforce_limits(self) -> None:
        while len(self.pending) > self._max_pending or self.pending_bytes > MAX_PENDING_BYTES:
            next(iter(self.pending)).abort()

    def _is_nearly_full(self) -> bool:
        """Whether accepting another batch could close a connection."""
        more_bytes = self._batch * self.base_bytes
        too_many = len(self.pending) + self._batch > self._max_pending
        return too_many or self.pending_bytes + more_bytes > MAX_PENDING_BYTES

    def _accept(self, listening: socket.socket) -> None:
        with suppress(BlockingIOError, ConnectionAbortedError):
            for _ in range(self._batch):
                task = asyncio.create_task(self._open(listening.accept()[0]))
                self._opening.add(task)
                task.add_done_callback(self._opening.discard)

    async def _open(self, peer: socket.socket) -> None:
        loop, pending = asyncio.get_running_loop(), PendingConnection(self, peer)
        pending.start()
        try:
            transport, _ = await loop.connect_accepted_socket(lambda: self._protocol(pending), peer, ssl=self.tls)
        except OSError:
            pending.end()
            peer.close()
        else:
            pending.attach(transport)


StreamHandler = Callable[
    [asyncio.StreamReader, asyncio.StreamWriter, PendingConnection], Coroutine[None, None, None] | None
]


class StreamProtocol(asyncio.StreamReaderProtocol):
    """Passes a connection to a handler, like `asyncio.start_server`, and charges it for every byte received."""

    def __init__(self, handle: StreamHandler, pending: PendingConnection) -> None:
        super().__init__(asyncio.StreamReader(), lambda reader, writer: handle(reader, writer, pending))
        self._pending = pending

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._pending.charge(len(data))

    def connection_lost(self, exc: Exception | None) -> None:
        self._pending.end()
        super().connection_lost(exc)
