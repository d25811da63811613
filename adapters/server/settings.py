"""A server's settings. `clew serve` and `clew up` fill them from their options."""

from enum import StrEnum
from ipaddress import IPv4Network, IPv6Network
from pathlib import Path

from msgspec import Struct

from clew.adapters.publisher.settings import PublishSettings
from clew.core.commands.engine import MASTER_TIMEOUT, NODE_TIMEOUT
from clew.core.queues.config import SharingConfig
from clew.core.values.units import DAY


class Auth(StrEnum):
    TOKEN = "token"
    SIMPLE = "simple"


class ServerSettings(Struct, frozen=True, kw_only=True):
    home: Path | None = None
    host: str = "127.0.0.1"
    port: int = 8088
    """0 picks any free port."""
    advertise: str | None = None
    """The URL at which clients, agents and other servers reach this server."""
    log: str | None = None
    """The log's URL. By default, the SQLite file in the home."""
    queues: SharingConfig | None = None
    """The initial queue configuration of a new log."""
    format_level: int | None = None
    """The format level of a new log. By default, the newest."""
    auto_upgrade: bool = False
    """Raise an existing log to that level too. This is safe only if no other server reads the log."""
    auth: Auth = Auth.TOKEN
    key_file: Path | None = None
    node_timeout_ms: int = NODE_TIMEOUT
    master_timeout_ms: int = MASTER_TIMEOUT
    rpc_port: int | None = None
    proxy_port: int | None = None
    """The port at which browsers see the pages of applications' masters."""
    proxy_networks: tuple[IPv4Network | IPv6Network, ...] = ()
    """Where those pages may be, besides on the master's own node."""
    tls_cert: Path | None = None
    tls_key: Path | None = None
    max_applications: int = 100_000
    """The most live applications. Further submissions are told to try again."""
    max_backlog_mb: int = 256
    """The most memory that the commands, environments and asks of live applications may take."""
    max_user_applications: int = 50_000
    """`max_applications`, for each user."""
    max_user_backlog_mb: int = 128
    """`max_backlog_mb`, for each user."""
    upload_quota: int = 4096
    """The most MiB that one user's shipped files and checkpoints may take."""
    registry: str | None = None
    """The URL of a Confluent schema registry."""
    publish: PublishSettings | None = None
    """Set if the server runs a publisher while it leads."""
    snapshot_every: int = 50_000
    """The number of events between snapshots."""
    store: str | None = None
    """The URL of the store."""
    max_results_mb: int = 10 * 1024
    """The most that one application's results may take in the store."""
    keep_results_ms: int | None = 30 * DAY
    """How long after an application's end its results are removed from the store. None keeps them for ever."""
    large_upload_quota: int = 100 * 1024
    """The MiB of the store that one user's large shipped files may take."""
