"""Finds a cluster's RPC ports, from the URLs by which a command knows its servers."""

import json
import ssl
from contextlib import closing
from http.client import HTTPException
from urllib.request import HTTPSHandler, ProxyHandler, build_opener

from clew.adapters.client.transport import Transport
from clew.adapters.yarn.rpc.site_files import Endpoint
from clew.core.errors import ConflictError
from clew.core.queries.status import GetClusterMetrics

_PATIENCE_SECONDS = 5


def find_endpoints(server: str | None) -> list[Endpoint]:
    """A server that is down is taken to have the port of one that is up."""
    with closing(Transport(server)) as transport:
        urls = transport.servers
        # This says what is wrong, in the usual words, if the cluster cannot be reached or trusted.
        transport.send(GetClusterMetrics())
    ports = {url: rpc_port_of(url, transport.ca_file) for url in urls}
    usual = next(filter(None, ports.values()), None)
    if usual is None:
        raise ConflictError(f"{', '.join(urls)} does not serve Hadoop RPC. Start it with --rpc-port 8032.")
    return [Endpoint(url, port or usual) for url, port in ports.items()]


def rpc_port_of(url: str, ca_file: str | None) -> int | None:
    """None if the server does not serve RPC, or does not answer."""
    trust = ssl.create_default_context(cafile=ca_file)
    trust.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    opener = build_opener(ProxyHandler({}), HTTPSHandler(context=trust))
    try:
        with opener.open(f"{url}/rpc-port", timeout=_PATIENCE_SECONDS) as reply:
            return int(json.load(reply))
    except (OSError, HTTPException):
        return None
