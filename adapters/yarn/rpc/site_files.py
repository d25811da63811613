"""Writes the yarn-site.xml and core-site.xml that point Hadoop's clients at a cluster."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple
from urllib.parse import urlsplit
from xml.etree import ElementTree

from clew.adapters.yarn.resources import yarn_name
from clew.core.resources import GPUS

GENERATED_NOTICE = "Written by clew yarn-config."
_RM = "yarn.resourcemanager"


class Endpoint(NamedTuple):
    url: str
    rpc_port: int

    @property
    def address(self) -> tuple[str, int]:
        return urlsplit(self.url).hostname or "", self.rpc_port


def site_files(servers: Sequence[Endpoint]) -> dict[str, bytes]:
    return {"yarn-site.xml": _xml(_yarn_site(servers)), "core-site.xml": _xml({"fs.defaultFS": "file:///"})}


def _yarn_site(servers: Sequence[Endpoint]) -> dict[str, object]:
    settings: dict[str, object] = {
        "yarn.http.policy": "HTTPS_ONLY" if servers[0].url.startswith("https:") else "HTTP_ONLY",
        "yarn.resource-types": yarn_name(GPUS),
        # A server restarts in seconds, and by default Hadoop waits 30 seconds between retries.
        f"{_RM}.connect.retry-interval.ms": 1000,
        "yarn.client.nodemanager-connect.retry-interval-ms": 1000,
    }
    if len(servers) == 1:
        return settings | _addresses(servers[0], "")
    named = {f"server{number}": server for number, server in enumerate(servers, 1)}
    settings |= {
        f"{_RM}.ha.enabled": "true",
        f"{_RM}.ha.rm-ids": ",".join(named),
        f"{_RM}.cluster-id": "clew",
        "yarn.client.failover-sleep-base-ms": 500,
        "yarn.client.failover-sleep-max-ms": 1000,
    }
    for name, server in named.items():
        settings |= _addresses(server, f".{name}")
    return settings


def _addresses(server: Endpoint, suffix: str) -> dict[str, object]:
    (host, port), web = server.address, urlsplit(server.url)
    rpc = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    return {
        f"{_RM}.hostname{suffix}": host,
        f"{_RM}.address{suffix}": rpc,
        f"{_RM}.scheduler.address{suffix}": rpc,
        f"{_RM}.admin.address{suffix}": rpc,
        f"{_RM}.webapp{'.https' if web.scheme == 'https' else ''}.address{suffix}": web.netloc,
    }


def _xml(settings: Mapping[str, object]) -> bytes:
    root = ElementTree.Element("configuration")
    root.append(ElementTree.Comment(f" {GENERATED_NOTICE} "))
    for name, value in settings.items():
        entry = ElementTree.SubElement(root, "property")
        ElementTree.SubElement(entry, "name").text = name
        ElementTree.SubElement(entry, "value").text = str(value)
    ElementTree.indent(root)
    return f'<?xml version="1.0"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'.encode()
