"""Accepts connections on a server's RPC port."""

import asyncio
import socket
from functools import partial

from clew.adapters.listening import Listener, PendingConnection, StreamProtocol
from clew.adapters.server.service import Service
from clew.adapters.yarn.rpc.connection import Connection
from clew.adapters.yarn.rpc.methods import Methods


async def serve(service: Service, listening: socket.socket, cluster_id: str) -> None:
    """Until cancelled."""
    methods = Methods()
    connections: set[asyncio.Task[None]] = set()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, pending: PendingConnection) -> None:
        task = asyncio.create_task(Connection(service, methods, cluster_id, reader, writer, pending).serve())
        connections.add(task)
        task.add_done_callback(connections.discard)

    try:
        await Listener(partial(StreamProtocol, accept)).serve(listening)
    finally:
        for task in connections:
            task.cancel()
