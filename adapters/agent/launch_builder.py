"""Turn a launch order into a supervisor's `LaunchSpec`, by adding GPUs, a port, an account and the environment."""

import logging
import os
import secrets
import socket
from collections.abc import Collection, Mapping
from contextlib import ExitStack

from msgspec.structs import replace

from clew.adapters.agent import gpus, image_runtime
from clew.adapters.agent.container_handle import LaunchRecord
from clew.adapters.agent.gpus import Gpu
from clew.adapters.agent.leader_clock import LeaderClock
from clew.adapters.agent.node_cache import NodeCache
from clew.adapters.agent.parent_cgroup import CgroupParent
from clew.adapters.agent.settings import AgentSettings, CpuLimit
from clew.adapters.agent.supervision.messages import (
    CachedFile,
    CacheEntry,
    CgroupSpec,
    ContainerPaths,
    DesiredState,
    ImageSpec,
    LaunchSpec,
    SignalRequest,
    YarnResource,
)
from clew.adapters.agent.supervision.processes import MARK_VARIABLE
from clew.adapters.agent.supervision.yarn_launch import LISTED_VARIABLE, decode_resources
from clew.core.applications.images import ImageReference
from clew.core.errors import ConflictError, InvalidRequestError
from clew.core.nodes.protocol import ContainerOrder, LaunchOrder, ShippedFile
from clew.core.values.units import plural

log = logging.getLogger(__name__)

# YARN's masters build their class paths from these.
_HADOOP = [f"HADOOP_{name}" for name in ("CONF_DIR", "HOME", "COMMON_HOME", "HDFS_HOME", "MAPRED_HOME", "YARN_HOME")]
_INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "JAVA_HOME", *_HADOOP)
# Without these, each library starts a thread for every CPU of the machine.
_THREAD_COUNTS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS",
)
_MAX_PROCESSES = 2**22


class LaunchBuilder:
    """Adds to each launch what only the node can decide."""

    def __init__(
        self,
        settings: AgentSettings,
        node: str,
        devices: tuple[Gpu, ...],
        parent: CgroupParent | None,
        cache: NodeCache,
        apptainer: str | None,
    ) -> None:
        self.server_env: dict[str, str] = {}
        self.leader_clock = LeaderClock()
        self._settings = settings
        self._node = node
        self._gpus = {gpu.uuid or gpu.name: gpu for gpu in devices}
        self._parent = _select_controllers(settings, parent or CgroupParent({}))
        self._cache = cache
        self._apptainer = apptainer

    def record(self, order: ContainerOrder, launch: LaunchOrder, others: Collection[LaunchRecord]) -> LaunchRecord:
        """Assign GPUs and a port that none of the `others` has."""
        taken = {entry for other in others for entry in other.gpus}
        free = tuple(key for key, gpu in self._gpus.items() if not any(map(gpu.is_named_by, taken)))
        if order.resource.gpus > len(free):
            raise ConflictError(f"it needs {plural(order.resource.gpus, 'GPU')}, and the node has {len(free)} free")
        if launch.image and not self._apptainer:
            raise ConflictError("it needs an image, and the node can no longer run images")
        mark = secrets.token_hex(16)
        return LaunchRecord(
            mark=mark,
            gpus=free[: order.resource.gpus],
            port=_free_port({other.port for other in others}) if launch.port_variables else None,
            cgroups=self._parent.paths(f"clew-{mark}"),
            disk_mb=launch.disk_mb,
            cached=tuple(os.path.basename(entry.path) for entry in self._entries(launch)),
        )

    def spec(
        self, order: ContainerOrder, launch: LaunchOrder, paths: ContainerPaths, record: LaunchRecord
    ) -> LaunchSpec:
        # No TMPDIR: a path this deep is too long for the Unix sockets that multiprocessing and PyTorch put there.
        env = {
            **self.server_env,
            "CLEW_WORK_DIR": paths.work,
            "CLEW_NODE": self._node,
            "CLEW_STATUS_FILE": paths.status,
            "PYTHONUNBUFFERED": "1",
            **_thread_counts(order.resource.vcores, launch.env),
            **launch.env,
            **dict.fromkeys(launch.port_variables, str(record.port)),
            **gpus.variables([self._gpus[key] for key in record.gpus]),
            MARK_VARIABLE: record.mark,
        }
        return LaunchSpec(
            root=paths.root,
            command=launch.command,
            user=(self._settings.run_as or launch.user) if os.geteuid() == 0 else None,
            inherited_env={name: os.environ[name] for name in _INHERITED if name in os.environ},
            env=env,
            chdir=launch.chdir,
            output=launch.output,
            files=tuple(self._cached_file(launch, file) for file in launch.files if file is not _image_file(launch)),
            mark=record.mark,
            cgroups=CgroupSpec(
                paths=record.cgroups,
                supervisors=self._parent.supervisors,
                cpu_quota=self._settings.cpu_limit == CpuLimit.QUOTA,
                max_processes=self._settings.max_processes,
            ),
            max_output_bytes=self._settings.max_output_bytes,
            desired=self.desired_state(order),
            image=self._image(launch),
            resources=self._resources(launch),
        )

    def _entries(self, launch: LaunchOrder) -> list[CacheEntry]:
        """The entries of the cache to keep while the container lives."""
        archives = [self._cache.entry(launch.user, file.digest) for file in launch.files if file.unpack]
        archives += (entry for each in self._resources(launch) for entry in (each.entry, each.download) if entry)
        return [*archives, image.entry] if (image := self._image(launch)) else archives

    def _image(self, launch: LaunchOrder) -> ImageSpec | None:
        if not (launch.image and self._apptainer):
            return None
        image, shipped = ImageReference.parse(launch.image), _image_file(launch)
        return ImageSpec(
            runtime=self._apptainer,
            runtime_env=image_runtime.environment(self._apptainer),
            transport=image.transport,
            location=image.location,
            blob=str(self._cache.blobs.path(shipped.digest)) if shipped else None,
            entry=self._cache.entry(launch.user, shipped.digest if shipped else launch.image, image.transport),
            mounts=tuple(filter(None, [self.server_env.get("CLEW_CA_FILE")])),
        )

    def _resources(self, launch: LaunchOrder) -> tuple[YarnResource, ...]:
        """As in YARN, a resource is known by its source and its timestamp. One with no timestamp is never reused.

        An archive inside another resource is unpacked in place.
        """
        listed = decode_resources(launch.env[LISTED_VARIABLE]) if LISTED_VARIABLE in launch.env else []
        folders = tuple(f"{each.name}/" for each in listed)

        def with_entries(each: YarnResource) -> YarnResource:
            version = f"{each.source} at {each.timestamp or launch.env.get('CLEW_CONTAINER_ID')}"
            is_lent = each.unpacker and each.timestamp and not each.name.startswith(folders)
            return replace(
                each,
                entry=self._cache.entry(launch.user, version) if is_lent else None,
                download=self._cache.entry(launch.user, version, "download") if each.is_remote else None,
            )

        return tuple(map(with_entries, listed))

    def _cached_file(self, launch: LaunchOrder, file: ShippedFile) -> CachedFile:
        entry = self._cache.entry(launch.user, file.digest) if file.unpack else None
        return CachedFile(str(self._cache.blobs.path(file.digest)), file.name, file.unpack, file.executable, entry)

    def desired_state(self, order: ContainerOrder) -> DesiredState:
        signal, local = order.signal, self.leader_clock.to_local
        return DesiredState(
            resource=order.resource.as_dict(),
            version=order.version,
            force=order.force,
            preempt_at=local(order.preempt_at),
            stop_grace_ms=order.stop_grace_ms,
            time_limit_at=local(order.time_limit_at),
            drain_at=local(order.drain_at),
            signal=SignalRequest(signal.warning, signal.name, signal.command_only) if signal else None,
            kill_grace_ms=order.kill_grace_ms,
        )


def _image_file(launch: LaunchOrder) -> ShippedFile | None:
    """The shipped file that holds the launch's image. It is not put in the container's directory."""
    if launch.image and (image := ImageReference.parse(launch.image)).is_shipped:
        return next(file for file in launch.files if file.name == image.location)
    return None


def _select_controllers(settings: AgentSettings, parent: CgroupParent) -> CgroupParent:
    """Keep only the cgroup controllers that the settings need, and log which limits are enforced."""
    if not 0 <= settings.max_processes <= _MAX_PROCESSES:
        raise InvalidRequestError(
            f"--max-processes is {settings.max_processes:,}. Give 1 to {_MAX_PROCESSES:,}, or 0 for no limit."
        )
    if settings.cpu_limit == CpuLimit.QUOTA and "cpu" not in parent.directories:
        raise InvalidRequestError(
            "--cpu-limit quota needs cgroups with the cpu controller, and this agent may not use them. "
            "Run it as root or with Clew's systemd units, or leave the option out."
        )
    unwanted = {"cpu": settings.cpu_limit == CpuLimit.NONE, "pids": settings.max_processes == 0}
    used = {controller: path for controller, path in parent.directories.items() if not unwanted.get(controller)}
    log.info(
        "Memory limits are enforced by %s. CPU is %s. Processes are %s.",
        f"cgroups in {used['memory']}" if "memory" in used else "watching processes",
        f"limited by {settings.cpu_limit}" if "cpu" in used else "not limited",
        f"limited to {settings.max_processes:,} a container" if "pids" in used else "not limited",
    )
    return CgroupParent(used, parent.supervisors)


def _thread_counts(vcores: int, submitted: Mapping[str, str]) -> dict[str, str]:
    """Most libraries prefer their own variable to OpenMP's, so a submitter's OMP_NUM_THREADS is copied to each."""
    chosen = submitted.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return dict.fromkeys(_THREAD_COUNTS, chosen if chosen.isdecimal() and chosen.strip("0") else str(max(vcores, 1)))


def _free_port(assigned: Collection[int | None]) -> int:
    """Find a free port that is not assigned to a container, which may not have bound it yet.

    Each probe stays open until the end, so that the next one gets a different port.
    """
    with ExitStack() as probes:
        while True:
            probe = probes.enter_context(socket.socket())
            probe.bind(("", 0))
            port: int = probe.getsockname()[1]
            if port not in assigned:
                return port
