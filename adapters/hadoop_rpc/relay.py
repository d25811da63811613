"""Gives a node on another machine than the leader's the port at which YARN's masters expect to find it.

It passes bytes to the leader and back. The master and the leader authenticate each other, so it holds no secret.
"""

import asyncio
import socket
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

from clew.adapters.client.transport import Transport
from clew.adapters.hadoop_rpc.discovery import rpc_port_of
from clew.adapters.hadoop_rpc.site_files import Endpoint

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
    async def connect(from_master: asyncio.StreamReader, to_master: asyncio.StreamWriter) -> None:
        # A master whose connection closes calls again, by when there may be a leader.
        with closing(to_master), suppress(OSError, asyncio.CancelledError):
            url = link.server
            if port := await asyncio.to_thread(rpc_port_of, url, link.ca_file):
                address = Endpoint(url, port).address
                from_leader, to_leader = await asyncio.wait_for(asyncio.open_connection(*address), _CONNECT_SECONDS)
                await asyncio.gather(_pass_on(from_master, to_leader), _pass_on(from_leader, to_master))

    with closing(await asyncio.start_server(connect, sock=listening)):
        await asyncio.wrap_future(stopping)


async def _pass_on(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with closing(sink), suppress(OSError):
        while data := await source.read(2**16):
            sink.write(data)
            await sink.drain()
