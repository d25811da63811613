"""The agent's handle on one container: its launch record on disk, and the FIFOs to and from its supervisor."""

import os
import signal
import time
from collections.abc import Iterable
from contextlib import suppress

import msgspec
import psutil
from msgspec import Struct

from clew.adapters.agent.supervision.container_cgroups import ContainerCgroups
from clew.adapters.agent.supervision.messages import (
    CgroupSpec,
    ContainerPaths,
    SupervisorRequest,
    SupervisorState,
    read_state,
)
from clew.adapters.agent.supervision.processes import find_container_processes, send_signal
from clew.core.containers.exits import ExitStatus
from clew.core.nodes.protocol import ContainerStatus

_KILL_RETRY_SECONDS = 0.05


class LaunchRecord(Struct, frozen=True, kw_only=True):
    """What a restarted agent must know about a launch. It is stored as `launch.json`, and holds no secrets."""

    mark: str
    """A random value in the container's environment, which identifies its processes."""
    gpus: tuple[str, ...] = ()
    """The container's GPUs, by UUID where that is known. 0.1.0 wrote the entries of `CUDA_VISIBLE_DEVICES`."""
    port: int | None = None
    cgroups: dict[str, str] = {}
    """The container's group for each controller."""
    cgroup: str | None = None
    """The memory cgroup, in a record from 0.1.0, which made no other."""
    disk_mb: int | None = None
    cached: tuple[str, ...] = ()
    """The names of the cache's entries that the container uses."""

    def save(self, paths: ContainerPaths) -> None:
        with open(os.open(paths.record, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(msgspec.json.encode(self))


class ContainerHandle:
    def __init__(self, container_id: str, paths: ContainerPaths) -> None:
        """Load the container's state and launch record, if they are on disk."""
        self.id = container_id
        self.paths = paths
        self.state = read_state(paths) or SupervisorState()
        self.record: LaunchRecord | None = None
        with suppress(OSError, msgspec.DecodeError), open(paths.record, "rb") as file:
            self.record = msgspec.json.decode(file.read(), type=LaunchRecord)
        self.notify_fd: int | None = None
        """The reading end of the notify FIFO. It is open while the supervisor is alive."""
        self.sent: SupervisorRequest | None = None
        """The last request that the supervisor was sent, with its launch or since."""

    def status(self) -> ContainerStatus:
        state, ended = self.state, self.state.exit
        exit_status = None
        if ended:
            exit_status = ExitStatus[ended.status].value if isinstance(ended.status, str) else ended.status
        return ContainerStatus(
            container_id=self.id,
            started=state.started,
            port=self.record.port if self.record else None,
            version=state.version,
            refused_version=state.refused_version,
            memory_mb=state.memory_mb,
            peak_memory_mb=state.peak_memory_mb,
            cpu_ms=state.cpu_ms,
            start_clock_ms=state.start_clock_ms,
            run_ms=state.run_ms,
            exit_status=exit_status,
            diagnostics=ended.diagnostics if ended else "",
            node_fault=bool(ended and ended.node_fault),
        )

    def poll(self) -> bool:
        """Drain the notify FIFO and reload the supervisor's state. Returns False if the supervisor has exited."""
        assert self.notify_fd is not None
        try:
            while os.read(self.notify_fd, 2**16):
                pass
            alive = False
        except BlockingIOError:
            alive = True
        self.state = read_state(self.paths) or self.state
        if not alive and not self.state.exit:
            # The processes may have run on for any time since the last measurement.
            self.state.cpu_ms = None
        return alive

    def send_request(self, request: SupervisorRequest) -> None:
        """Send a request to the supervisor, unless it is the same as the last one sent."""
        if request != self.sent and send_to_supervisor(self.paths, request):
            self.sent = request

    def kill_leftovers(self) -> None:
        """Kill every process that can be found of a container without a supervisor. Blocks until they are gone."""
        if self.record is None:
            return
        groups = {"memory": self.record.cgroup} if self.record.cgroup else self.record.cgroups
        cgroups = ContainerCgroups(CgroupSpec(paths=groups))
        cgroups.forbid_forks()
        processes: list[psutil.Process] = []
        if self.state.pid is not None:
            processes = [
                process for process in _alive([self.state.pid]) if process.create_time() == self.state.create_time
            ]
        while processes := find_container_processes(self.record.mark, processes + _alive(cgroups.pids())):
            send_signal(processes, signal.SIGKILL)
            time.sleep(_KILL_RETRY_SECONDS)
        cgroups.remove()


def send_to_supervisor(paths: ContainerPaths, request: SupervisorRequest) -> bool:
    """Returns False if no supervisor is reading the request FIFO."""
    try:
        request_fd = os.open(paths.request_fifo, os.O_WRONLY | os.O_NONBLOCK)
        try:
            os.write(request_fd, msgspec.json.encode(request) + b"\n")
        finally:
            os.close(request_fd)
    except OSError:
        return False
    return True


def _alive(pids: Iterable[int]) -> list[psutil.Process]:
    processes = []
    for pid in pids:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            process.create_time()  # psutil caches this, and uses it to detect that the pid has been reused.
            processes.append(process)
    return processes
