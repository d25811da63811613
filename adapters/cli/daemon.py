"""What the commands that run until stopped have in common: their options, their logs and their signals."""

import json
import logging
import os
import signal
import socket
import sys
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from clew.adapters.agent.settings import CpuLimit
from clew.adapters.api_contract.timestamps import AsOf
from clew.adapters.bootstrap import gc_tuning
from clew.adapters.home import Home
from clew.adapters.server.settings import Auth
from clew.core.formats.versions import FORMAT_LEVEL


class LogFormat(StrEnum):
    LOGFMT = "logfmt"
    JSON = "json"


Format = Annotated[LogFormat, Option("--log-format", help="Of the messages on standard error.")]

Host = Annotated[str, Option("--host", help="The address to listen on.")]
Port = Annotated[int, Option("--port", help="0 takes any free one.")]
LogUrl = Annotated[str | None, Option("--log", metavar="URL", help="sqlite:///PATH or kafka://HOST:PORT/CLUSTER.")]
Queues = Annotated[Path | None, Option("--queues", metavar="FILE", help="The queues of a new log.")]
FormatLevel = Annotated[
    int | None,
    Option("--format-level", metavar="N", min=1, max=FORMAT_LEVEL, help="Of a new log. By default the newest."),
]
AuthMode = Annotated[Auth, Option("--auth", help="simple trusts the name that a caller claims.")]
KeyFile = Annotated[Path | None, Option("--key-file", metavar="FILE", help="Shared by a cluster's servers.")]
NodeTimeout = Annotated[str, Option("--node-timeout", metavar="DURATION", help="The silence after which one is lost.")]
MasterTimeout = Annotated[str, Option("--master-timeout", metavar="DURATION", help="Likewise for a master.")]
MaxApplications = Annotated[int, Option("--max-applications", min=1, help="Live ones. More are told to try later.")]
MaxBacklog = Annotated[
    str, Option("--max-backlog", metavar="SIZE", help="For the commands, environments and asks of live applications.")
]
MaxUserApplications = Annotated[int, Option("--max-user-applications", min=1, help="Live applications for each user.")]
MaxUserBacklog = Annotated[str, Option("--max-user-backlog", metavar="SIZE", help="--max-backlog for each user.")]
UploadQuota = Annotated[
    str, Option("--upload-quota", metavar="SIZE", help="For each user's shipped files and checkpoints.")
]
RpcPort = Annotated[int | None, Option("--rpc-port", metavar="N", help="Serve Hadoop RPC on this port.")]
TlsCert = Annotated[Path | None, Option("--tls-cert", metavar="FILE", help="Serve HTTPS with this PEM certificate.")]
TlsKey = Annotated[Path | None, Option("--tls-key", metavar="FILE")]

Name = Annotated[str | None, Option("--name", help="The node's name. The host name by default.")]
Labels = Annotated[list[str] | None, Option("--label", help="May be repeated.")]
Rack = Annotated[str | None, Option("--rack")]
RunAs = Annotated[str | None, Option("--run-as", metavar="USER", help="As root, run every container as this account.")]
WorkDir = Annotated[Path | None, Option("--work-dir", metavar="DIR", help="For containers' files and output.")]
KeepOutput = Annotated[str, Option("--keep-output", metavar="DURATION", help="After a container's end.")]
MaxOutput = Annotated[str, Option("--max-output", metavar="SIZE", help="For each stream of each container.")]
CpuLimitMode = Annotated[
    CpuLimit, Option("--cpu-limit", help="weight divides busy CPUs by vcores. quota also caps use at the vcores.")
]
MaxProcesses = Annotated[
    int, Option("--max-processes", min=0, help="For each container, threads included. 0 means no limit.")
]
CgroupParent = Annotated[
    str | None, Option("--cgroup-parent", metavar="PATH", help="Put containers beneath this cgroup, not the agent's.")
]


def default_work_dir(name: str | None) -> Path:
    """Root's containers run as other accounts, which must be able to pass through to it."""
    base = Home().path if os.geteuid() or os.environ.get("CLEW_HOME") else Path("/var/lib/clew")
    base.mkdir(mode=0o700, parents=True, exist_ok=True)
    if os.geteuid() == 0:
        base.chmod(base.stat().st_mode | 0o011)
    return base / "nodes" / (name or socket.gethostname())


def settle_in(log_format: LogFormat) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Structured(log_format))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    # The Kafka client reports every retry, and its real failures reach us as errors.
    logging.getLogger("kafka").setLevel(logging.CRITICAL)
    gc_tuning.take_over_collection()
    # The commit thread must not wait long for its turn.
    sys.setswitchinterval(0.0005)


def stop_on_signals(stop: Callable[[], None]) -> None:
    """A second signal of the same kind ends the process at once, which loses nothing either."""

    def handle(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        stop()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handle)


class _Structured(logging.Formatter):
    def __init__(self, log_format: LogFormat) -> None:
        super().__init__()
        self._format = log_format

    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": str(AsOf(time=int(record.created * 1000))),
            "level": record.levelname.lower(),
            "part": record.name.removeprefix("clew.adapters.").partition(".")[0],
            "message": record.getMessage(),
        }
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        if self._format is LogFormat.JSON:
            return json.dumps(fields)
        quoted = ("message", "traceback")
        return " ".join(f"{name}={json.dumps(text) if name in quoted else text}" for name, text in fields.items())
