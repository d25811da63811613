"""`clew serve`."""

import resource
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Option

from clew.adapters.bootstrap.server_runner import ServerRunner
from clew.adapters.cli import daemon
from clew.adapters.cli.output import show_message
from clew.adapters.server.settings import Auth, ServerSettings
from clew.core.errors import InvalidRequestError
from clew.core.queues.config import SharingConfig
from clew.core.values.units import SECOND, parse_duration, parse_size


def serve(
    host: daemon.Host = "127.0.0.1",
    port: daemon.Port = 8088,
    log: daemon.LogUrl = None,
    queues: daemon.Queues = None,
    format_level: daemon.FormatLevel = None,
    auth: daemon.AuthMode = Auth.TOKEN,
    key_file: daemon.KeyFile = None,
    node_timeout: daemon.NodeTimeout = "1m",
    master_timeout: daemon.MasterTimeout = "10m",
    max_applications: daemon.MaxApplications = 100_000,
    max_backlog: daemon.MaxBacklog = "256M",
    max_user_applications: daemon.MaxUserApplications = 50_000,
    max_user_backlog: daemon.MaxUserBacklog = "128M",
    upload_quota: daemon.UploadQuota = "4G",
    rpc_port: daemon.RpcPort = None,
    advertise: Annotated[str | None, Option(metavar="URL", help="Where others reach this server.")] = None,
    tls_cert: daemon.TlsCert = None,
    tls_key: daemon.TlsKey = None,
    log_format: daemon.Format = daemon.LogFormat.LOGFMT,
) -> None:
    """Run a server. If another already leads the log, this one stands by. Its files are in CLEW_HOME."""
    daemon.settle_in(log_format)
    # Each node keeps connections open, and most systems allow only 1,024 until a program asks for more.
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    server = ServerRunner(
        ServerSettings(
            host=host,
            port=port,
            log=log,
            queues=seed(queues),
            format_level=format_level,
            auth=auth,
            key_file=key_file,
            node_timeout_ms=timeout(node_timeout),
            master_timeout_ms=timeout(master_timeout),
            max_applications=max_applications,
            max_backlog_mb=positive_size(max_backlog, "--max-backlog"),
            max_user_applications=max_user_applications,
            max_user_backlog_mb=positive_size(max_user_backlog, "--max-user-backlog"),
            upload_quota=positive_size(upload_quota, "--upload-quota"),
            rpc_port=rpc_port,
            advertise=advertise,
            tls_cert=tls_cert,
            tls_key=tls_key,
        )
    )
    daemon.stop_on_signals(server.stop)
    server.run()


def seed(path: Path | None) -> SharingConfig | None:
    if path is None:
        return None
    from clew.adapters.queue_files.load import load_queue_file

    loaded = load_queue_file(path)
    for line in loaded.ignored:
        show_message(f"{path}: {line}")
    return loaded.config


def positive_size(text: str, option: str) -> int:
    megabytes = parse_size(text)
    if not megabytes:
        raise InvalidRequestError(f"{option} is {text}, which would allow nothing. Give 1M or more.")
    return megabytes


def timeout(text: str) -> int:
    milliseconds = parse_duration(text)
    if milliseconds < SECOND:
        raise InvalidRequestError(f"A timeout of {text} is too short to tell silence from a pause. Give 1s or more.")
    return milliseconds
