"""The HTTP server that carries the application."""

from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from clew.adapters.api.routes import VERSION_HEADER
from clew.adapters.server.settings import ServerSettings
from clew.core.format import VERSION


class WebServer(uvicorn.Server):
    def __init__(self, app: ASGIApp, settings: ServerSettings, backlog: int) -> None:
        super().__init__(
            uvicorn.Config(
                app,
                http="httptools",
                ws="none",
                backlog=backlog,
                lifespan="off",
                log_config=None,
                log_level="warning",
                access_log=False,
                proxy_headers=False,
                server_header=False,
                headers=[(VERSION_HEADER, VERSION)],
                timeout_keep_alive=120,
                timeout_graceful_shutdown=2,
                ssl_certfile=settings.tls_cert,
                ssl_keyfile=settings.tls_key,
            )
        )

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are for whoever runs the server, which must resign before it stops answering."""
        yield
