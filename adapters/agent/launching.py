"""Turn a launch order into a supervisor's job: devices, port, account and environment."""

import os
import secrets
import socket
from collections.abc import Collection
from contextlib import ExitStack
from pathlib import Path

from clew.adapters.agent.blob_cache import BlobCache
from clew.adapters.agent.container import Record
from clew.adapters.agent.settings import AgentSettings
from clew.adapters.agent.supervision.messages import Directive, Job, Layout, Shipment
from clew.adapters.agent.supervision.processes import MARK_VARIABLE
from clew.core.errors import ConflictError
from clew.core.nodes.protocol import ContainerOrder, LaunchOrder
from clew.core.units import plural

# YARN's masters build their class paths from these.
_HADOOP = ("HADOOP_CONF_DIR", "HADOOP_HOME", "HADOOP_COMMON_HOME", "HADOOP_HDFS_HOME", "HADOOP_YARN_HOME")
_INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "CUDA_DEVICE_ORDER", *_HADOOP)


class Outfitter:
    """Gives each container what only the node can give."""

    def __init__(
        self, settings: AgentSettings, node: str, gpus: tuple[str, ...], cgroup: Path | None, blobs: BlobCache
    ) -> None:
        self.server_env: dict[str, str] = {}
        self._settings = settings
        self._node = node
        self._gpus = gpus
        self._cgroup = cgroup
        self._blobs = blobs

    def record(self, order: ContainerOrder, launch: LaunchOrder, others: Collection[Record]) -> Record:
        taken = {gpu for other in others for gpu in other.gpus}
        free = tuple(gpu for gpu in self._gpus if gpu not in taken)
        if order.resource.gpus > len(free):
            raise ConflictError(f"it needs {plural(order.resource.gpus, 'GPU')}, and the node has {len(free)} free")
        mark = secrets.token_hex(16)
        return Record(
            mark=mark,
            gpus=free[: order.resource.gpus],
            port=_free_port({other.port for other in others}) if launch.port_variables else None,
            cgroup=str(self._cgroup / f"clew-{mark}") if self._cgroup else None,
            disk_mb=launch.disk_mb,
        )

    def job(self, order: ContainerOrder, launch: LaunchOrder, layout: Layout, record: Record) -> Job:
        # No TMPDIR: a path this deep leaves no room for the Unix sockets that multiprocessing and PyTorch put there.
        env = {
            **self.server_env,
            "CLEW_WORK_DIR": layout.work,
            "CLEW_NODE": self._node,
            "CLEW_STATUS_FILE": layout.status,
            "PYTHONUNBUFFERED": "1",
            **launch.env,
            **dict.fromkeys(launch.port_variables, str(record.port)),
            "CUDA_VISIBLE_DEVICES": ",".join(record.gpus),
            MARK_VARIABLE: record.mark,
        }
        return Job(
            root=layout.root,
            command=launch.command,
            user=(self._settings.run_as or launch.user) if os.geteuid() == 0 else None,
            inherited_env={name: os.environ[name] for name in _INHERITED if name in os.environ},
            env=env,
            chdir=launch.chdir,
            shipments=tuple(
                Shipment(str(self._blobs.path(file.digest)), file.name, file.unpack, file.executable)
                for file in launch.files
            ),
            mark=record.mark,
            cgroup=record.cgroup,
            max_output_bytes=self._settings.max_output_bytes,
            directive=directive(order),
        )


def directive(order: ContainerOrder) -> Directive:
    return Directive(
        resource=order.resource.as_dict(),
        version=order.version,
        force=order.force,
        preempt_at=order.preempt_at,
        stop_grace_ms=order.stop_grace_ms,
    )


def _free_port(promised: Collection[int | None]) -> int:
    """A container may not have bound its port yet. Each probe stays open, so that the next gets another."""
    with ExitStack() as probes:
        while True:
            probe = probes.enter_context(socket.socket())
            probe.bind(("", 0))
            port: int = probe.getsockname()[1]
            if port not in promised:
                return port
