"""Sends one request to a master's web server.

A job chooses its tracking URL, and the server can reach more than a job may. So the URL is followed only to the
master's own node, or into a network that the operator has named.
"""

import asyncio
import re
import socket
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address
from typing import NamedTuple
from urllib.parse import urlsplit

import h11
import psutil

from clew.core.errors import AccessDeniedError, ClewError

CONNECT_SECONDS = 10
SILENCE_SECONDS = 60
_MAX_INTERIM_RESPONSES = 5
_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f]")
Address = IPv4Address | IPv6Address


class UpstreamError(ClewError):
    """The master's web server could not be reached, or did not answer properly."""


class Reply(NamedTuple):
    status: int
    headers: dict[str, str]
    body: AsyncIterator[bytes]


class Upstream:
    def __init__(self, tracking_url: str, node_host: str | None, networks: Iterable[IPv4Network | IPv6Network]) -> None:
        self._tracking_url, self._node_host, self._networks = tracking_url, node_host, networks
        with self._explained():
            self.url = urlsplit(tracking_url if "://" in tracking_url else f"http://{tracking_url}")
            if self.url.scheme not in ("http", "https") or not self.url.hostname:
                raise ValueError("it is not an HTTP URL")
        self.root = f"{self.url.scheme}://{self.url.netloc}{self.url.path.rstrip('/')}"

    @asynccontextmanager
    async def request(
        self, method: str, path: str, query: str, headers: Mapping[str, str], body: bytes
    ) -> AsyncIterator[Reply]:
        url, http, tls = self.url, h11.Connection(h11.CLIENT), self.url.scheme == "https"
        target = f"{url.path.rstrip('/')}{path}?{query}".removesuffix("?")
        sent = {**headers, "host": url.netloc, "connection": "close", "content-length": str(len(body))}
        with self._explained():
            head = http.send(h11.Request(method=method, target=target, headers=list(sent.items())))
            async with asyncio.timeout(CONNECT_SECONDS):
                reader, writer = await asyncio.open_connection(
                    str(await self._permitted_address()),
                    url.port or (443 if tls else 80),
                    ssl=tls or None,
                    server_hostname=url.hostname if tls else None,
                )
        try:
            writer.write(head + body)
            yield await self._reply(http, reader)
        finally:
            writer.transport.abort()

    async def _reply(self, http: h11.Connection, reader: asyncio.StreamReader) -> Reply:
        for _ in range(_MAX_INTERIM_RESPONSES):
            if isinstance(event := await self._next_event(http, reader), h11.Response):
                headers = {name.decode(): value.decode("latin-1").replace("\t", " ") for name, value in event.headers}
                if event.status_code < 600 and not _CONTROL_CHARACTERS.search("".join(headers.values())):
                    return Reply(event.status_code, headers, self._body(http, reader))
                break
        raise UpstreamError(f"The application's pages at {self._tracking_url} cannot be read: the reply is malformed.")

    async def _body(self, http: h11.Connection, reader: asyncio.StreamReader) -> AsyncIterator[bytes]:
        while isinstance(event := await self._next_event(http, reader), h11.Data):
            yield bytes(event.data)

    async def _next_event(self, http: h11.Connection, reader: asyncio.StreamReader) -> object:
        # One read can hold thousands of tiny chunks, and this runs on the server's event loop.
        await asyncio.sleep(0)
        with self._explained():
            async with asyncio.timeout(SILENCE_SECONDS):
                while (event := http.next_event()) is h11.NEED_DATA:
                    http.receive_data(await reader.read(2**16))
        return event

    async def _permitted_address(self) -> Address:
        on_node = await _resolve(self._node_host) if self._node_host else []
        is_this_machine = any(map(_is_local, on_node))
        for each in await _resolve(self.url.hostname or ""):
            if each in on_node or (is_this_machine and _is_local(each)) or any(each in net for net in self._networks):
                return each
        raise AccessDeniedError(
            f"The application's pages are at {self._tracking_url}, which is not on its master's node. "
            "An administrator can allow that network with the server's --proxy-network."
        )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, h11.ProtocolError) as error:
            cause = str(error) or "it does not answer"
            raise UpstreamError(f"The application's pages at {self._tracking_url} cannot be read: {cause}.") from None


async def _resolve(host: str) -> list[Address]:
    """IPv4 first, since that is where Java's servers usually listen."""
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return sorted((ip_address(address[0]) for *_, address in found), key=lambda each: each.version)


def _is_local(address: Address) -> bool:
    own = (each.address for addresses in psutil.net_if_addrs().values() for each in addresses)
    return address.is_loopback or str(address) in own
