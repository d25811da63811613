"""Configures and runs uvicorn."""

import asyncio
import socket
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from clew.adapters.api_contract.routes import VERSION_HEADER
from clew.adapters.connection_limits import Listener, PendingConnection
from clew.adapters.http_server.connection import HttpConnection
from clew.core.formats.versions import VERSION


class WebServer(uvicorn.Server):
    """Clew's `Listener` accepts the connections, since uvicorn does not see one until its TLS handshake is done."""

    def __init__(
        self, app: ASGIApp, listening: socket.socket, tls_cert: Path | None = None, tls_key: Path | None = None
    ) -> None:
        super().__init__(
            uvicorn.Config(
                app,
                http="httptools",
                ws="none",
                lifespan="off",
                log_config=None,
                # uvicorn warns about each malformed request, so anyone could fill the server's log.
                log_level="error",
                access_log=False,
                proxy_headers=False,
                server_header=False,
                headers=[(VERSION_HEADER, VERSION)],
                timeout_keep_alive=120,
                timeout_graceful_shutdown=2,
                ssl_certfile=tls_cert,
                ssl_keyfile=tls_key,
            )
        )
        self._listening = listening
        self._unfinished_bodies: Counter[str] = Counter()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets=[])
        self._accepting = asyncio.create_task(Listener(self._connection, self.config.ssl).serve(self._listening))

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._accepting.cancel()
        await asyncio.wait([self._accepting])
        await super().shutdown()

    def _connection(self, pending: PendingConnection) -> HttpConnection:
        """uvicorn copies `state` into each request."""
        state: dict[str, object] = {"unfinished_bodies": self._unfinished_bodies, "actor": ""}
        connection = HttpConnection(pending, config=self.config, server_state=self.server_state, app_state=state)
        state["authenticated"] = connection.authenticated
        return connection

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave signals to the process's owner, since the leader must resign before it stops answering."""
        yield
