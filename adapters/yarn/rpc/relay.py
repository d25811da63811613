"""Forwards Hadoop RPC connections from an agent's machine to the leader.

A YARN master starts a container by connecting to the container's node. In Clew the leader serves those calls, so an
agent listens on a port of its own and copies bytes in both directions. The master and the leader
authenticate each other, so the relay holds no secret.
"""

import asyncio
import socket
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial

from clew.adapters.client.transport import Transport
from clew.adapters.connection_limits import PENDING_SECONDS, Listener, PendingConnection, StreamProtocol
from clew.adapters.yarn.rpc.discovery import rpc_port_of
from clew.adapters.yarn.rpc.site_files import Endpoint

MAX_PENDING = 256
_CONNECT_SECONDS = 5


@contextmanager
def relaying(listening: socket.socket, transport: Transport) -> Iterator[None]:
    """Run the relay in a thread. `transport` is the agent's, whose requests keep it pointed at the leader."""
    stopping: Future[None] = Future()
    with listening, ThreadPoolExecutor(1, thread_name_prefix="relay") as thread:
        running = thread.submit(asyncio.run, _serve(listening, transport, stopping))
        try:
            yield
        finally:
            stopping.set_result(None)
            running.result()


async def _serve(listening: socket.socket, transport: Transport, stopping: Future[None]) -> None:
    async def connect_to_leader() -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Looking up the leader's port costs far more than connecting, so it is cached until a connection fails."""
        url = transport.server
        async with lookup_lock:
            port = ports[url] = ports.get(url) or await asyncio.to_thread(rpc_port_of, url, transport.ca_file)
        try:
            if not port:
                raise ConnectionRefusedError
            return await asyncio.wait_for(asyncio.open_connection(*Endpoint(url, port).address), _CONNECT_SECONDS)
        except OSError:
            ports[url] = None
            raise

    async def connect(
        from_master: asyncio.StreamReader, to_master: asyncio.StreamWriter, pending: PendingConnection
    ) -> None:
        # If there is no leader, just close. The master reconnects, and by then there may be one.
        with closing(to_master), suppress(OSError, asyncio.CancelledError):
            async with asyncio.timeout(PENDING_SECONDS / 2):
                from_leader, to_leader = await connect_to_leader()
            # The leader closes connections that do not authenticate in time, so one that is still open then has done
            # so.
            authenticated = asyncio.get_running_loop().call_later(1.5 * PENDING_SECONDS, pending.end)
            await asyncio.gather(_forward(from_master, to_leader, pending), _forward(from_leader, to_master))
            authenticated.cancel()

    ports: dict[str, int | None] = {}
    lookup_lock = asyncio.Lock()
    listener = Listener(partial(StreamProtocol, connect), most=MAX_PENDING, seconds=2 * PENDING_SECONDS)
    accepting = asyncio.create_task(listener.serve(listening))
    await asyncio.wrap_future(stopping)
    accepting.cancel()


async def _forward(
    source: asyncio.StreamReader, sink: asyncio.StreamWriter, charged: PendingConnection | None = None
) -> None:
    with closing(sink), suppress(OSError):
        while data := await source.read(2**16):
            sink.write(data)
            await sink.drain()
            if charged:
                charged.charge(-len(data))
