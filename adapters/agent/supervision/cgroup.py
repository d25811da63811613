"""One Linux control group, under cgroup v1 or v2.

Each method raises OSError unless its controller is enabled in the group.
"""

import errno
import os
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import ClassVar

_CHARGE_SLACK = 4 * 2**20
_CPU_PERIOD_US = 100_000
_MAX_FILE_BYTES = 2**14


class Cgroup(ABC):
    moves_threads: ClassVar[bool]
    """Whether `join` moves only the calling thread, and not its whole process."""

    def __init__(self, path: str) -> None:
        self.path = path

    @staticmethod
    def at(path: str) -> "Cgroup":
        unified = os.path.exists(f"{os.path.dirname(path)}/cgroup.controllers")
        return _Version2(path) if unified else _Version1(path)

    def create(self) -> None:
        with suppress(FileExistsError):
            os.mkdir(self.path)

    def pids(self) -> list[int]:
        pids: list[int] = []
        for group, _, _ in os.walk(self.path):
            with suppress(OSError), open(f"{group}/cgroup.procs") as file:
                pids += map(int, file)
        return pids

    def remove(self) -> None:
        try:
            os.rmdir(self.path)
        except OSError:  # The container may have made groups of its own.
            for group, _, _ in os.walk(self.path, topdown=False):
                with suppress(OSError):
                    os.rmdir(group)

    def set_process_limit(self, limit: int) -> None:
        """Threads count too. Past the limit `fork` fails, and no process is killed."""
        self._write("pids.max", limit)

    def refused_forks(self) -> int:
        return self._sum("pids.events", "max")

    @abstractmethod
    def join(self) -> None:
        """Move the caller into the group."""

    @abstractmethod
    def forbid_swap(self) -> None: ...

    @abstractmethod
    def set_memory_limit(self, limit: int) -> bool:
        """False, with nothing changed or killed, if the kernel cannot reclaim enough to fit in `limit` bytes."""

    @abstractmethod
    def memory_used(self) -> int:
        """Bytes in use, without the page cache that the kernel can take back."""

    @abstractmethod
    def killed_at_limit(self) -> bool:
        """Whether the kernel killed a process for this group's limit, and not because the machine ran out."""

    @abstractmethod
    def set_cpu_weight(self, cpus: float) -> None: ...

    @abstractmethod
    def set_cpu_quota(self, cpus: float) -> None: ...

    @abstractmethod
    def cpu_ms(self) -> int:
        """The CPU time of every process that has been in the group."""

    def _read(self, name: str) -> str:
        file = os.open(f"{self.path}/{name}", os.O_RDONLY)
        try:
            return os.read(file, _MAX_FILE_BYTES).decode()
        finally:
            os.close(file)

    def _write(self, name: str, value: int | str) -> None:
        # Without O_CREAT, a controller that is not enabled gives "No such file" and not "Permission denied".
        file = os.open(f"{self.path}/{name}", os.O_WRONLY | os.O_TRUNC)
        try:
            os.write(file, str(value).encode())
        finally:
            os.close(file)

    def _sum(self, name: str, *counters: str) -> int:
        rows = (line.split() for line in self._read(name).splitlines())
        return sum(int(value) for counter, value in rows if counter in counters)


class _Version1(Cgroup):
    moves_threads = True

    def join(self) -> None:
        # Moving one thread skips a machine-wide lock that costs tens of milliseconds through cgroup.procs.
        self._write("tasks", 0)

    def forbid_swap(self) -> None:
        self._write("memory.swappiness", 0)

    def set_memory_limit(self, limit: int) -> bool:
        try:
            self._write("memory.limit_in_bytes", limit)
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
            return False
        return True

    def memory_used(self) -> int:
        return self._sum("memory.stat", "total_rss", "total_shmem")

    def killed_at_limit(self) -> bool:
        if not self._sum("memory.oom_control", "oom_kill"):
            return False
        return int(self._read("memory.max_usage_in_bytes")) + _CHARGE_SLACK >= int(self._read("memory.limit_in_bytes"))

    def set_cpu_weight(self, cpus: float) -> None:
        # The group competes with the processes of its parent, each of which weighs 1,024. The kernel clamps the value.
        self._write("cpu.shares", round(cpus * 1024))

    def set_cpu_quota(self, cpus: float) -> None:
        self._write("cpu.cfs_period_us", _CPU_PERIOD_US)
        try:
            self._write("cpu.cfs_quota_us", round(cpus * _CPU_PERIOD_US))
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            # Version 1 refuses a quota above an ancestor's. That lower one then applies.
            self._write("cpu.cfs_quota_us", -1)

    def cpu_ms(self) -> int:
        return int(self._read("cpuacct.usage")) // 1_000_000


class _Version2(Cgroup):
    moves_threads = False

    def join(self) -> None:
        self._write("cgroup.procs", 0)

    def forbid_swap(self) -> None:
        if os.path.exists(f"{self.path}/memory.swap.max"):
            self._write("memory.swap.max", 0)

    def set_memory_limit(self, limit: int) -> bool:
        # Lowering memory.max kills processes if reclaim falls short. Lowering memory.high only reclaims.
        try:
            self._write("memory.high", limit)
            fits = int(self._read("memory.current")) <= limit
            if fits:
                self._write("memory.max", limit)
        finally:
            self._write("memory.high", "max")
        return fits

    def memory_used(self) -> int:
        return self._sum("memory.stat", "anon", "shmem")

    def killed_at_limit(self) -> bool:
        return bool(self._sum("memory.events", "oom_kill") and self._sum("memory.events", "oom"))

    def set_cpu_weight(self, cpus: float) -> None:
        # Weights end at 10,000, so this scale tells containers apart up to 500 vcores.
        self._write("cpu.weight", min(round(cpus * 20), 10_000))

    def set_cpu_quota(self, cpus: float) -> None:
        self._write("cpu.max", f"{round(cpus * _CPU_PERIOD_US)} {_CPU_PERIOD_US}")

    def cpu_ms(self) -> int:
        return self._sum("cpu.stat", "usage_usec") // 1000
