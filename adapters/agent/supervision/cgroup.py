"""One container's memory control group, under either version of Linux's interface."""

import errno
import os
from abc import ABC, abstractmethod
from contextlib import suppress

_CHARGE_SLACK = 4 * 2**20


class Cgroup(ABC):
    def __init__(self, path: str) -> None:
        self.path = path

    @staticmethod
    def at(path: str) -> "Cgroup":
        unified = os.path.exists(f"{os.path.dirname(path)}/cgroup.controllers")
        return _Version2(path) if unified else _Version1(path)

    def create(self, limit: int) -> None:
        os.mkdir(self.path)
        self._forbid_swap()
        self.set_limit(limit)

    def pids(self) -> list[int]:
        pids: list[int] = []
        for group, _, _ in os.walk(self.path):
            with suppress(OSError), open(f"{group}/cgroup.procs") as file:
                pids += map(int, file)
        return pids

    def remove(self) -> None:
        for group, _, _ in os.walk(self.path, topdown=False):
            with suppress(OSError):
                os.rmdir(group)

    @abstractmethod
    def join(self) -> None:
        """Move the calling process, which has one thread, into the group."""

    @abstractmethod
    def set_limit(self, limit: int) -> bool:
        """False if the kernel cannot squeeze the group into `limit` bytes."""

    @abstractmethod
    def used(self) -> int:
        """Bytes in use, without the page cache that the kernel can take back."""

    @abstractmethod
    def killed_at_limit(self) -> bool:
        """Whether the kernel killed a process for this group's limit, and not for the whole machine's want."""

    @abstractmethod
    def _forbid_swap(self) -> None: ...

    def _read(self, name: str) -> str:
        with open(f"{self.path}/{name}") as file:
            return file.read()

    def _write(self, name: str, value: int) -> None:
        with open(f"{self.path}/{name}", "wb", buffering=0) as file:
            file.write(b"%d" % value)

    def _sum(self, name: str, *counters: str) -> int:
        rows = (line.split() for line in self._read(name).splitlines())
        return sum(int(value) for counter, value in rows if counter in counters)


class _Version1(Cgroup):
    def join(self) -> None:
        # Moving one thread skips a machine-wide lock that costs tens of milliseconds through cgroup.procs.
        self._write("tasks", 0)

    def set_limit(self, limit: int) -> bool:
        try:
            self._write("memory.limit_in_bytes", limit)
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
            return False
        return True

    def used(self) -> int:
        return self._sum("memory.stat", "total_rss", "total_shmem")

    def killed_at_limit(self) -> bool:
        if not self._sum("memory.oom_control", "oom_kill"):
            return False
        return int(self._read("memory.max_usage_in_bytes")) + _CHARGE_SLACK >= int(self._read("memory.limit_in_bytes"))

    def _forbid_swap(self) -> None:
        self._write("memory.swappiness", 0)


class _Version2(Cgroup):
    def join(self) -> None:
        self._write("cgroup.procs", 0)

    def set_limit(self, limit: int) -> bool:
        self._write("memory.max", limit)
        return True

    def used(self) -> int:
        return self._sum("memory.stat", "anon", "shmem")

    def killed_at_limit(self) -> bool:
        return bool(self._sum("memory.events", "oom_kill") and self._sum("memory.events", "oom"))

    def _forbid_swap(self) -> None:
        if os.path.exists(f"{self.path}/memory.swap.max"):
            self._write("memory.swap.max", 0)
