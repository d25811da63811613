"""Finds the RPC port of each server by asking it over HTTP."""

import json
import ssl
from contextlib import closing
from http.client import HTTPException
from urllib.request import HTTPSHandler, ProxyHandler, build_opener

from clew.adapters.client.transport import Transport
from clew.adapters.yarn.rpc.site_files import Endpoint
from clew.core.errors import ConflictError
from clew.core.queries.status import GetClusterMetrics

_TIMEOUT_SECONDS = 5


def find_endpoints(server: str | None) -> list[Endpoint]:
    """A server that is down is assumed to use the same port as one that is up."""
    with closing(Transport(server)) as transport:
        urls = transport.servers
        # This raises the client's common_port errors if the cluster is unreachable or its certificate is not trusted.
        transport.send(GetClusterMetrics())
    ports = {url: rpc_port_of(url, transport.ca_file) for url in urls}
    common_port = next(filter(None, ports.values()), None)
    if common_port is None:
        raise ConflictError(f"{', '.join(urls)} does not serve Hadoop RPC. Start it with --rpc-port 8032.")
    return [Endpoint(url, port or common_port) for url, port in ports.items()]


def rpc_port_of(url: str, ca_file: str | None) -> int | None:
    """None if the server does not serve RPC, or does not answer."""
    tls_context = ssl.create_default_context(cafile=ca_file)
    tls_context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    opener = build_opener(ProxyHandler({}), HTTPSHandler(context=tls_context))
    try:
        with opener.open(f"{url}/rpc-port", timeout=_TIMEOUT_SECONDS) as reply:
            return int(json.load(reply))
    except (OSError, HTTPException):
        return None
