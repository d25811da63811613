"""The agent's hold on one container: its record on disk, and the line to its supervisor."""

import os
import signal
import time
from collections.abc import Iterable
from contextlib import suppress

import msgspec
import psutil
from msgspec import Struct

from clew.adapters.agent.supervision.container_cgroups import ContainerCgroups
from clew.adapters.agent.supervision.messages import CgroupPlan, Layout, Progress, Request, read_progress
from clew.adapters.agent.supervision.processes import find_family, send_signal
from clew.core.containers.exits import ExitStatus
from clew.core.nodes.protocol import ContainerStatus

_KILL_AGAIN_SECONDS = 0.05


class Record(Struct, frozen=True, kw_only=True):
    """What a later agent must know of a launch. It holds no secret."""

    mark: str
    gpus: tuple[str, ...] = ()
    """By UUID where it is known. 0.1.0 wrote the entries of `CUDA_VISIBLE_DEVICES`."""
    port: int | None = None
    cgroups: dict[str, str] = {}
    """The container's group for each controller."""
    cgroup: str | None = None
    """The memory group, which is all that 0.1.0 made and recorded."""
    disk_mb: int | None = None

    def save(self, layout: Layout) -> None:
        with open(os.open(layout.record, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(msgspec.json.encode(self))


class Container:
    def __init__(self, container_id: str, layout: Layout) -> None:
        """Picks up whatever is on disk."""
        self.id = container_id
        self.layout = layout
        self.progress = read_progress(layout) or Progress()
        self.record: Record | None = None
        with suppress(OSError, msgspec.DecodeError), open(layout.record, "rb") as file:
            self.record = msgspec.json.decode(file.read(), type=Record)
        self.bell: int | None = None
        """Open while the supervisor lives."""
        self._sent: Request | None = None

    def status(self) -> ContainerStatus:
        progress, ending = self.progress, self.progress.ending
        exit_status = None
        if ending:
            exit_status = ExitStatus[ending.status].value if isinstance(ending.status, str) else ending.status
        return ContainerStatus(
            container_id=self.id,
            started=progress.started,
            port=self.record.port if self.record else None,
            version=progress.version,
            refused_version=progress.refused_version,
            memory_mb=progress.memory_mb,
            peak_memory_mb=progress.peak_memory_mb,
            cpu_ms=progress.cpu_ms,
            exit_status=exit_status,
            diagnostics=ending.diagnostics if ending else "",
            node_fault=bool(ending and ending.node_fault),
        )

    def listen(self) -> bool:
        """Take in the supervisor's news. False if it is dead."""
        assert self.bell is not None
        try:
            while os.read(self.bell, 2**16):
                pass
            alive = False
        except BlockingIOError:
            alive = True
        self.progress = read_progress(self.layout) or self.progress
        if not alive and not self.progress.ending:
            # The processes may have run on for any time since the last measurement.
            self.progress.cpu_ms = None
        return alive

    def tell(self, request: Request) -> None:
        if request != self._sent and send(self.layout, request):
            self._sent = request

    def kill_leftovers(self) -> None:
        """Blocks until all that can be found of a container without a supervisor is gone."""
        if self.record is None:
            return
        paths = {"memory": self.record.cgroup} if self.record.cgroup else self.record.cgroups
        cgroups = ContainerCgroups(CgroupPlan(paths=paths))
        cgroups.forbid_forks()
        family: list[psutil.Process] = []
        if self.progress.pid is not None:
            family = [process for process in _alive([self.progress.pid]) if process.create_time() == self.progress.born]
        while family := find_family(self.record.mark, family + _alive(cgroups.pids())):
            send_signal(family, signal.SIGKILL)
            time.sleep(_KILL_AGAIN_SECONDS)
        cgroups.remove()


def send(layout: Layout, request: Request) -> bool:
    """False if no supervisor is there to take the request."""
    try:
        inbox = os.open(layout.inbox, os.O_WRONLY | os.O_NONBLOCK)
        try:
            os.write(inbox, msgspec.json.encode(request) + b"\n")
        finally:
            os.close(inbox)
    except OSError:
        return False
    return True


def _alive(pids: Iterable[int]) -> list[psutil.Process]:
    processes = []
    for pid in pids:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            process.create_time()  # Read now, and kept.
            processes.append(process)
    return processes
