"""All the cgroups of one container: one under cgroup v2, and one for each hierarchy under v1.

A controller may be missing from the start, or be disabled later by whoever manages the parent cgroup. It is then
dropped and the container keeps running. Methods that needed it return None, and the supervisor measures for itself.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from .cgroup import Cgroup
from .messages import CgroupSpec

_MIN_CPUS = 0.1
"""The CPU share of a container with 0 vcores. With no CPU at all it could not even exit."""
_MIN_PROCESSES_FOR_A_THREAD = 64
"""A thread of the supervisor counts against the limit on processes. Under a small limit, a command would notice."""
_T = TypeVar("_T")


class ContainerCgroups:
    def __init__(self, spec: CgroupSpec, on_drop: Callable[[str, OSError], None] = lambda *_: None) -> None:
        self._spec = spec
        self._on_drop = on_drop
        self._groups = {path: Cgroup.at(path) for path in spec.paths.values()}
        self.controllers = {controller: self._groups[path] for controller, path in spec.paths.items()}
        """The controllers that still work, and the cgroup of each."""
        self._refused_forks: int | None = None

    def create(self, memory_bytes: int, vcores: int) -> None:
        for controller in list(self.controllers):
            self._use(controller, Cgroup.create)
        self._use("memory", lambda group: group.forbid_swap())
        self.resize_memory(memory_bytes)
        self.resize_cpu(vcores)
        self._use("pids", lambda group: group.set_process_limit(self._spec.max_processes))
        self.cpu_ms()

    def join(self) -> None:
        for group in set(self.controllers.values()):
            group.join()

    def admit_a_thread(self) -> bool:
        """Whether a thread can join the groups, and leave the rest of its process outside."""
        roomy = "pids" not in self.controllers or self._spec.max_processes >= _MIN_PROCESSES_FOR_A_THREAD
        return roomy and all(group.moves_threads for group in self.controllers.values())

    @contextmanager
    def holding_this_thread(self) -> Iterator[None]:
        """The thread then moves to the groups' parents, so that the groups can be removed before it has exited."""
        groups = set(self.controllers.values())
        try:
            for group in groups:
                group.join()
            yield
        finally:
            for group in groups:
                type(group)(os.path.dirname(group.path)).join()

    def remove(self) -> None:
        for group in self._groups.values():
            group.remove()

    def pids(self) -> set[int]:
        return {pid for group in self._groups.values() for pid in group.pids()}

    def resize_memory(self, memory_bytes: int) -> bool:
        """False if the kernel refuses, because the container holds more."""
        return self._use("memory", lambda group: group.set_memory_limit(memory_bytes)) is not False

    def resize_cpu(self, vcores: int) -> None:
        cpus = max(vcores, _MIN_CPUS)
        self._use("cpu", lambda group: group.set_cpu_weight(cpus))
        if self._spec.cpu_quota:
            self._use("cpu", lambda group: group.set_cpu_quota(cpus))

    def memory_used(self) -> int | None:
        return self._use("memory", lambda group: group.memory_used())

    def killed_at_limit(self) -> bool:
        return bool(self._use("memory", lambda group: group.killed_at_limit()))

    def cpu_ms(self) -> int | None:
        return self._use("cpuacct", lambda group: group.cpu_ms())

    def forbid_forks(self) -> None:
        """Keep the processes from replacing those that are being killed."""
        if self._refused_forks is None:
            self._refused_forks = self.refused_forks()
            self._use("pids", lambda group: group.set_process_limit(0))

    def refused_forks(self) -> int:
        """How often the limit on processes was hit, before any `forbid_forks`."""
        if self._refused_forks is not None:
            return self._refused_forks
        return self._use("pids", Cgroup.refused_forks) or 0

    def _use(self, controller: str, action: Callable[[Cgroup], _T]) -> _T | None:
        if controller in self.controllers:
            try:
                return action(self.controllers[controller])
            except OSError as error:
                del self.controllers[controller]
                self._on_drop(controller, error)
        return None
