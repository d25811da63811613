"""Runs a server: locks its home, opens its log and its ports, and runs its event loop."""

import asyncio
import logging
import socket
import ssl
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from urllib.parse import quote

import uvloop
from starlette.responses import JSONResponse
from starlette.routing import Route

from clew.adapters.bootstrap.home_checks import locked, open_served_log, require_explicit_log
from clew.adapters.bootstrap.ports import listen
from clew.adapters.console import routes as console
from clew.adapters.export_import.new_log import require_finished
from clew.adapters.history.caches import Caches
from clew.adapters.history.query_processes import SubprocessReader
from clew.adapters.home import Home
from clew.adapters.http_server.app import application
from clew.adapters.http_server.authentication import is_loopback
from clew.adapters.http_server.web_server import WebServer
from clew.adapters.schema_registry.client import require_registry_url
from clew.adapters.server import credentials
from clew.adapters.server.keys import Keys
from clew.adapters.server.runtime import ServerRuntime
from clew.adapters.server.server import Server
from clew.adapters.server.service import Service
from clew.adapters.server.settings import Auth, ServerSettings
from clew.adapters.server.wiring import ServerParts
from clew.adapters.store.urls import open_store
from clew.adapters.yarn.rest import routes as yarn_rest
from clew.core.errors import InvalidRequestError, UnavailableError

log = logging.getLogger(__name__)


class ServerRunner:
    def __init__(self, settings: ServerSettings) -> None:
        """Acquire the home, the ports and the log, or raise at once. A runner can be run only once."""
        self.settings, self.home = settings, Home(settings.home)
        self.token: str | None = None
        """An administrator's token, once the server is ready."""
        self._sign: Callable[[str], str]
        self._announced = False
        self._stopping = threading.Event()
        self._interrupt: Callable[[], object] = lambda: None
        _require_usable_tls(settings)
        if settings.registry:
            require_registry_url(settings.registry)
        if settings.publish:
            settings.publish.destination(settings.log or self.home.log_url)
        self._store = open_store(settings.store, create=True) if settings.store else None
        with ExitStack() as stack:
            stack.enter_context(locked(self.home))
            require_explicit_log(settings.log, self.home)
            self._socket = stack.enter_context(listen(settings.host, settings.port))
            self._rpc_socket = (
                None if settings.rpc_port is None else stack.enter_context(listen(settings.host, settings.rpc_port))
            )
            self._proxy_socket = (
                stack.enter_context(listen(settings.host, settings.proxy_port)) if settings.proxy_port else None
            )
            self.local_url = self._url("127.0.0.1" if settings.host in ("0.0.0.0", "::") else settings.host)
            default_url = self._url(socket.getfqdn()) if settings.host in ("0.0.0.0", "::") else self.local_url
            self.url = (settings.advertise or default_url).rstrip("/")
            if not self.url.startswith(("http://", "https://")):
                raise InvalidRequestError(f'--advertise takes a URL such as {default_url}, and not "{self.url}".')
            self._log, self._marks = open_served_log(self.home, settings.log or self.home.log_url, settings.key_file)
            stack.callback(self._log.close)
            require_finished(self._log)
            self._history = stack.enter_context(closing(SubprocessReader(self._log.url, self.home.caches)))
            self._caches = stack.enter_context(closing(Caches(self.home.caches, self._log)))
            self._runtime = stack.enter_context(closing(ServerRuntime()))
            self._resources = stack.pop_all()
        if not is_loopback(settings.host) and settings.auth is Auth.SIMPLE:
            log.warning("With --auth simple, anyone who can reach %s can run commands as anyone.", self.url)
        elif not is_loopback(settings.host) and not settings.tls_cert:
            log.warning("Tokens cross the network unencrypted. Give --tls-cert and --tls-key.")
        if not is_loopback(settings.host) and self._rpc_socket:
            log.warning("Hadoop RPC crosses the network unencrypted. Keep its port to a network that you trust.")

    def agent_token(self, node: str) -> str:
        """A token for an agent in this process, once the server is ready. It is never stored."""
        return self._sign(credentials.OWN_AGENT + quote(node))

    def run(self, on_ready: Callable[[], None] = lambda: None) -> None:
        """Serve until `stop`. `on_ready` is called, on the server's thread, once it has caught up."""
        with self._resources:
            uvloop.run(self._main(on_ready))

    def stop(self) -> None:
        """Safe to call from any thread, or from a signal handler."""
        self._stopping.set()
        self._interrupt()

    def _url(self, host: str) -> str:
        scheme, port = "https" if self.settings.tls_cert else "http", self._socket.getsockname()[1]
        return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"

    async def _main(self, on_ready: Callable[[], None]) -> None:
        settings, home, loop = self.settings, self.home, asyncio.get_running_loop()
        server = Server(
            self._log,
            self._caches,
            lambda is_new: Keys.load(settings.key_file or home.key_file, create=is_new),
            self._runtime,
            settings,
            url=self.url,
            former_url=home.read("advertised"),
            home_files=home,
            high_water_marks=self._marks,
            store=self._store,
        )
        parts = ServerParts(server, self._history)
        extra_routes = [*yarn_rest.routes(parts.service), *console.routes(parts.service)]
        if self._rpc_socket:
            port = self._rpc_socket.getsockname()[1]
            extra_routes.append(Route("/rpc-port", JSONResponse(port), methods=["GET"]))
        apps = {self._socket: application(parts.service, extra_routes, lambda: self._announced)}
        if self._proxy_socket:
            from clew.adapters.web_proxy.proxy import WebProxy

            apps[self._proxy_socket] = WebProxy(parts.service)
        webs = [WebServer(app, listening, settings.tls_cert, settings.tls_key) for listening, app in apps.items()]
        self._interrupt = lambda: loop.call_soon_threadsafe(server.stop)
        if self._stopping.is_set():
            server.stop()
        serving = asyncio.gather(*(web.serve() for web in webs))
        announcing = asyncio.create_task(self._once_caught_up(parts.service, on_ready))
        announcing.add_done_callback(lambda task: None if task.cancelled() or not task.exception() else server.stop())
        publishing = asyncio.create_task(self._publish(server))
        try:
            await parts.run()
            if announcing.done():
                announcing.result()
        finally:
            self._interrupt = lambda: None
            announcing.cancel()
            publishing.cancel()
            for web in webs:
                web.should_exit = True
            await serving
            await asyncio.gather(publishing, return_exceptions=True)

    async def _publish(self, server: Server) -> None:
        if self.settings.publish:
            from clew.adapters.bootstrap.publisher_process import PublisherProcess

            await PublisherProcess(server, self._log.url, self.settings.publish, self.home.caches).run()

    async def _once_caught_up(self, service: Service, on_ready: Callable[[], None]) -> None:
        """Hadoop RPC starts only now, since no token can be checked earlier. Its clients wait in the port's backlog."""
        cluster_id = await self._announce(service.server)
        self._announced = True
        on_ready()
        if self._rpc_socket:
            from clew.adapters.yarn.rpc import listener

            await listener.serve(service, self._rpc_socket, cluster_id)

    async def _announce(self, server: Server) -> str:
        """Write the address and token that local commands need into the home, and return the cluster's id."""
        while self.token is None:
            await server.caught_up.wait()
            try:
                cluster_id = server.cluster.id
                if server.leader:
                    await server.leader.wait_until_durable()
            except UnavailableError:
                await asyncio.sleep(0.1)
                continue
            self._sign = partial(credentials.token_for, server.keys, cluster_id)
            self.token = self._sign(credentials.OWNER + credentials.own_user())
        await server.save_home_files()
        settings = self.settings
        files = {
            "token": self.token if settings.auth is Auth.TOKEN else "",
            "ca": str(settings.tls_cert.absolute()) if settings.tls_cert else "",
            # The embedded log is left unnamed, so that the home can be moved.
            "log": "" if settings.log in (None, self.home.log_url) else self._log.url,
            "advertised": self.url,
            "url": self.url if settings.tls_cert else self.local_url,
        }
        for name, text in files.items():
            if (self.home.read(name) or "") != text:
                self.home.write(name, text)
        return cluster_id


def _require_usable_tls(settings: ServerSettings) -> None:
    if (settings.tls_cert is None) != (settings.tls_key is None):
        raise InvalidRequestError("TLS needs both --tls-cert and --tls-key.")
    if settings.tls_cert:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(settings.tls_cert, settings.tls_key, password="")
        except OSError as error:
            raise InvalidRequestError(
                f"{settings.tls_cert} and {settings.tls_key} are not a certificate and its unencrypted key, in PEM: "
                f"{error.strerror}."
            ) from None
