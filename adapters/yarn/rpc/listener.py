"""Accepts connections on a server's RPC port."""

import asyncio
import socket
from functools import partial

from clew.adapters.connection_limits import Listener, PendingConnection, StreamProtocol
from clew.adapters.server.service import Service
from clew.adapters.yarn.rpc.connection import RpcConnection
from clew.adapters.yarn.rpc.methods import MethodTable


async def serve(service: Service, listening: socket.socket, cluster_id: str) -> None:
    """Serve connections until the task is cancelled."""
    methods = MethodTable()
    connections: set[asyncio.Task[None]] = set()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, pending: PendingConnection) -> None:
        task = asyncio.create_task(RpcConnection(service, methods, cluster_id, reader, writer, pending).serve())
        connections.add(task)
        task.add_done_callback(connections.discard)

    try:
        await Listener(partial(StreamProtocol, accept)).serve(listening)
    finally:
        for task in connections:
            task.cancel()
