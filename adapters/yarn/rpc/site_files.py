"""Writes the site files that point Hadoop's clients at a cluster."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple
from urllib.parse import urlsplit
from xml.etree import ElementTree

from clew.adapters.yarn.resources import yarn_name
from clew.core.resources import GPUS

GENERATED_NOTICE = "Written by clew yarn-config."
YARN_SITE = "yarn-site.xml"
_RM = "yarn.resourcemanager"
_LOGS = "yarn.log-aggregation"
_TFILE = "org.apache.hadoop.yarn.logaggregation.filecontroller.tfile.LogAggregationTFileController"
_MAPRED = {
    "mapreduce.framework.name": "yarn",
    # There is no history server, so clients must not wait for one. Hadoop ignores a value that is written as empty.
    "mapreduce.jobhistory.address": "${env.MAPRED_HISTORY_ADDRESS:-}",
}


class Endpoint(NamedTuple):
    url: str
    rpc_port: int

    @property
    def address(self) -> tuple[str, int]:
        return urlsplit(self.url).hostname or "", self.rpc_port

    @property
    def web_port(self) -> int:
        return urlsplit(self.url).port or (443 if self.url.startswith("https:") else 80)

    @property
    def webhdfs_scheme(self) -> str:
        return "swebhdfs" if self.url.startswith("https:") else "webhdfs"


def site_files(servers: Sequence[Endpoint]) -> dict[str, bytes]:
    return {
        YARN_SITE: _xml(_yarn_site(servers)),
        "core-site.xml": _xml({"fs.defaultFS": "file:///"}),
        "mapred-site.xml": _xml(_MAPRED),
    }


def _yarn_site(servers: Sequence[Endpoint]) -> dict[str, object]:
    settings: dict[str, object] = {
        "yarn.http.policy": "HTTPS_ONLY" if servers[0].url.startswith("https:") else "HTTP_ONLY",
        "yarn.resource-types": yarn_name(GPUS),
        # A server restarts in seconds, and by default Hadoop waits 30 seconds between retries.
        f"{_RM}.connect.retry-interval.ms": 1000,
        "yarn.client.nodemanager-connect.retry-interval-ms": 1000,
    }
    named = {f"server{number}": server for number, server in enumerate(servers, 1)}
    settings |= _log_locations(named)
    if len(servers) == 1:
        return settings | _addresses(servers[0], "")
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


def _log_locations(servers: Mapping[str, Endpoint]) -> dict[str, object]:
    """`yarn logs` tries each format in turn, so one for each server lets it find the leader."""
    settings: dict[str, object] = {f"{_LOGS}.file-formats": ",".join(servers)}
    for name, server in servers.items():
        host = urlsplit(server.url).netloc.removesuffix(f":{server.web_port}")
        settings[f"{_LOGS}.file-controller.{name}.class"] = _TFILE
        settings[f"{_LOGS}.{name}.remote-app-log-dir"] = f"{server.webhdfs_scheme}://{host}:{server.web_port}/logs"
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
