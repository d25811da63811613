"""Accepts connections on a server's RPC port."""

import asyncio
import socket

from clew.adapters.hadoop_rpc.connection import Connection
from clew.adapters.hadoop_rpc.methods import Methods
from clew.adapters.server.service import Service


async def serve(service: Service, listening: list[socket.socket], cluster_id: str) -> None:
    """Until cancelled."""
    methods = Methods()
    connections: set[asyncio.Task[None]] = set()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(Connection(service, methods, cluster_id, reader, writer).serve())
        connections.add(task)
        task.add_done_callback(connections.discard)

    servers = [await asyncio.start_server(accept, sock=each, backlog=socket.SOMAXCONN) for each in listening]
    try:
        await asyncio.Future()
    finally:
        for server in servers:
            server.close()
        for task in connections:
            task.cancel()
