"""Gives a node on another machine than the leader's the port at which YARN's masters expect to find it.

It passes bytes to the leader and back. The master and the leader authenticate each other, so it holds no secret.
"""

import asyncio
import socket
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial

from clew.adapters.client.transport import Transport
from clew.adapters.listening import PENDING_SECONDS, Listener, PendingConnection, StreamProtocol
from clew.adapters.yarn.rpc.discovery import rpc_port_of
from clew.adapters.yarn.rpc.site_files import Endpoint

MAX_PENDING = 256
_CONNECT_SECONDS = 5


@contextmanager
def relaying(listening: socket.socket, link: Transport) -> Iterator[None]:
    """`link` is the agent's, whose calls keep it pointed at the leader."""
    stopping: Future[None] = Future()
    with listening, ThreadPoolExecutor(1, thread_name_prefix="relay") as thread:
        running = thread.submit(asyncio.run, _serve(listening, link, stopping))
        try:
            yield
        finally:
            stopping.set_result(None)
            running.result()


async def _serve(listening: socket.socket, link: Transport, stopping: Future[None]) -> None:
    async def reach_leader() -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Asking for its port costs far more than a connection, so the answer is kept until one fails."""
        url = link.server
        async with asking:
            port = ports[url] = ports.get(url) or await asyncio.to_thread(rpc_port_of, url, link.ca_file)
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
        # A master whose connection closes calls again, by when there may be a leader.
        with closing(to_master), suppress(OSError, asyncio.CancelledError):
            async with asyncio.timeout(PENDING_SECONDS / 2):
                from_leader, to_leader = await reach_leader()
            # By then the leader has closed a connection that did not authenticate.
            trusting = asyncio.get_running_loop().call_later(1.5 * PENDING_SECONDS, pending.end)
            await asyncio.gather(_pass_on(from_master, to_leader, pending), _pass_on(from_leader, to_master))
            trusting.cancel()

    ports: dict[str, int | None] = {}
    asking = asyncio.Lock()
    listener = Listener(partial(StreamProtocol, connect), most=MAX_PENDING, seconds=2 * PENDING_SECONDS)
    accepting = asyncio.create_task(listener.serve(listening))
    await asyncio.wrap_future(stopping)
    accepting.cancel()


async def _pass_on(
    source: asyncio.StreamReader, sink: asyncio.StreamWriter, charged: PendingConnection | None = None
) -> None:
    with closing(sink), suppress(OSError):
        while data := await source.read(2**16):
            sink.write(data)
            await sink.drain()
            if charged:
                charged.charge(-len(data))
