"""The options of a server, which `clew serve` and `clew up` share."""

from dataclasses import dataclass
from functools import partial
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Annotated

from typer import Option

from clew.adapters.cli.output import show_message
from clew.adapters.publisher.settings import PublishFormat, PublishSettings
from clew.adapters.server.settings import Auth, ServerSettings
from clew.core.errors import InvalidRequestError
from clew.core.formats.versions import FORMAT_LEVEL
from clew.core.queues.config import SharingConfig
from clew.core.values.units import SECOND, parse_duration, parse_size

network_option = partial(Option, rich_help_panel="Network and access")
_log_option = partial(Option, rich_help_panel="Event log")
_store_option = partial(Option, rich_help_panel="Store")
_kafka_option = partial(Option, rich_help_panel="Other Kafka tools")
_limit_option = partial(Option, rich_help_panel="Timeouts and limits")


@dataclass(frozen=True, kw_only=True)
class ServerOptions:
    log: Annotated[
        str | None,
        _log_option(
            metavar="URL", help="The log: sqlite:///PATH or kafka://HOST:PORT/CLUSTER. By default, a file in CLEW_HOME."
        ),
    ] = None
    queues: Annotated[
        Path | None,
        _log_option(metavar="FILE", help="The queue file of a new log. Change queues later with `clew queue apply`."),
    ] = None
    format_level: Annotated[
        int | None,
        _log_option(
            metavar="N", min=1, max=FORMAT_LEVEL, help="The format level of a new log. By default, the newest."
        ),
    ] = None

    host: Annotated[str, network_option("--host", metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1"
    port: Annotated[int, network_option("--port", metavar="N", help="The HTTP port. 0 picks any free one.")] = 8088
    rpc_port: Annotated[
        int | None, network_option(metavar="N", help="Also serve Hadoop RPC, for YARN's clients, on this port.")
    ] = None
    proxy_port: Annotated[
        int | None,
        network_option(
            metavar="N", min=1, max=65535, help="Show the web pages of Spark, Flink and the like on this port."
        ),
    ] = None
    proxy_networks: Annotated[
        list[str] | None,
        network_option(
            "--proxy-network",
            metavar="CIDR",
            help="Also show pages that are served from this network, as by Spark in client mode. May be repeated.",
        ),
    ] = None
    auth: Annotated[
        Auth, network_option(help="How callers are identified: by token, or (simple) by the name that they claim.")
    ] = Auth.TOKEN
    key_file: Annotated[
        Path | None,
        network_option(
            metavar="FILE",
            help="The key that signs tokens and encrypts secrets. All of a cluster's servers need the same one. "
            "By default, a file in CLEW_HOME.",
        ),
    ] = None
    tls_cert: Annotated[Path | None, network_option(metavar="FILE", help="Serve HTTPS with this PEM certificate.")] = (
        None
    )
    tls_key: Annotated[
        Path | None, network_option(metavar="FILE", help="The certificate's private key, as unencrypted PEM.")
    ] = None

    node_timeout: Annotated[
        str, _limit_option(metavar="DURATION", help="Mark a node lost when its agent is silent for this long.")
    ] = "1m"
    master_timeout: Annotated[
        str, _limit_option(metavar="DURATION", help="Fail an attempt when its master is silent for this long.")
    ] = "10m"
    max_applications: Annotated[
        int,
        _limit_option(
            metavar="N", min=1, help="The most live applications. Further submissions are told to try later."
        ),
    ] = 100_000
    max_user_applications: Annotated[
        int, _limit_option(metavar="N", min=1, help="The most live applications of one user.")
    ] = 50_000
    max_backlog: Annotated[
        str,
        _limit_option(metavar="SIZE", help="The most memory for live applications' commands, environments and asks."),
    ] = "256M"
    max_user_backlog: Annotated[
        str, _limit_option(metavar="SIZE", help="The most of --max-backlog that one user may take.")
    ] = "128M"
    upload_quota: Annotated[
        str, _limit_option(metavar="SIZE", help="The most storage for one user's shipped files and checkpoints.")
    ] = "4G"

    store: Annotated[
        str | None,
        _store_option(
            metavar="URL",
            help="Where results and large shipped files are kept: file:///PATH or s3://BUCKET/PREFIX. "
            "Give every server and agent the same store.",
        ),
    ] = None
    max_results: Annotated[
        str, _store_option(metavar="SIZE", help="The most that one job's output and kept files may take in the store.")
    ] = "10G"
    keep_results: Annotated[
        str, _store_option(metavar="DURATION|forever", help="How long the store keeps a job's results after it ends.")
    ] = "30d"

    large_upload_quota: Annotated[
        str, _store_option(metavar="SIZE", help="The most of the store for one user's shipped files of over 256 MiB.")
    ] = "100G"

    publish: Annotated[
        bool, _kafka_option("--publish", help="Run `clew publish` beside this server whenever it leads.")
    ] = False
    publish_to: Annotated[
        str | None,
        _kafka_option(metavar="URL", help="kafka://HOST:PORT/PREFIX. By default, the log's own brokers and name."),
    ] = None
    publish_format: Annotated[
        PublishFormat | None, _kafka_option(help="The format of the published values. By default, avro.")
    ] = None
    keep_finished: Annotated[
        str | None,
        _kafka_option(metavar="DURATION", help="Delete the published reports of finished work after this long."),
    ] = None
    registry: Annotated[
        str | None,
        _kafka_option(
            metavar="URL",
            help="A Confluent schema registry, for requests and published values in its framing. For a login, set "
            "CLEW_REGISTRY_USERNAME and CLEW_REGISTRY_PASSWORD.",
        ),
    ] = None

    def settings(self, *, advertise: str | None, auto_upgrade: bool = False) -> ServerSettings:
        return ServerSettings(
            host=self.host,
            port=self.port,
            advertise=advertise,
            log=self.log,
            queues=_load_queues(self.queues) if self.queues else None,
            format_level=self.format_level,
            auto_upgrade=auto_upgrade,
            auth=self.auth,
            key_file=self.key_file,
            node_timeout_ms=_parse_timeout(self.node_timeout),
            master_timeout_ms=_parse_timeout(self.master_timeout),
            max_applications=self.max_applications,
            max_backlog_mb=_parse_limit(self.max_backlog, "--max-backlog"),
            max_user_applications=self.max_user_applications,
            max_user_backlog_mb=_parse_limit(self.max_user_backlog, "--max-user-backlog"),
            upload_quota=_parse_limit(self.upload_quota, "--upload-quota"),
            rpc_port=self.rpc_port,
            proxy_port=self.proxy_port,
            proxy_networks=tuple(map(_parse_network, self.proxy_networks or ())),
            tls_cert=self.tls_cert,
            tls_key=self.tls_key,
            registry=self.registry,
            publish=self._publish_settings(),
            store=self.store,
            max_results_mb=_parse_limit(self.max_results, "--max-results"),
            keep_results_ms=None if self.keep_results == "forever" else _parse_retention(self.keep_results),
            large_upload_quota=_parse_limit(self.large_upload_quota, "--large-upload-quota"),
        )

    def _publish_settings(self) -> PublishSettings | None:
        if not self.publish:
            if self.publish_to or self.publish_format or self.keep_finished:
                raise InvalidRequestError("--publish-to, --publish-format and --keep-finished need --publish.")
            return None
        return PublishSettings(
            to=self.publish_to,
            format=self.publish_format or PublishFormat.AVRO,
            registry=self.registry,
            keep_finished_ms=None if self.keep_finished is None else parse_duration(self.keep_finished),
        )


def _load_queues(path: Path) -> SharingConfig:
    from clew.adapters.queue_files.load import load_queue_file

    loaded = load_queue_file(path)
    for line in loaded.ignored:
        show_message(f"{path}: {line}")
    return loaded.config


def _parse_limit(text: str, option: str) -> int:
    megabytes = parse_size(text)
    if not megabytes:
        raise InvalidRequestError(f"{option} is {text}, which would allow nothing. Give 1M or more.")
    return megabytes


def _parse_retention(text: str) -> int:
    milliseconds = parse_duration(text)
    if not milliseconds:
        raise InvalidRequestError(f"--keep-results is {text}, which would keep nothing. Give a duration, or forever.")
    return milliseconds


def _parse_network(text: str) -> IPv4Network | IPv6Network:
    try:
        return ip_network(text, strict=False)
    except ValueError:
        raise InvalidRequestError(f"--proxy-network takes a network such as 10.1.0.0/16, and not {text!r}.") from None


def _parse_timeout(text: str) -> int:
    milliseconds = parse_duration(text)
    if milliseconds < SECOND:
        raise InvalidRequestError(f"A timeout of {text} is too short to tell a failure from a pause. Give 1s or more.")
    return milliseconds
