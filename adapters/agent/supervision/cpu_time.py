"""The CPU time of a container's processes, measured without a cgroup.

When a process is waited for, the kernel adds its time to its parent's count for children. A supervisor inherits every
orphan, so its own count for children and the counts of the live processes cover the whole tree. The exception is a
parent that ignores SIGCHLD: the kernel discards its children's time, so they count for as much as was last seen.
"""

import os
import resource
from collections.abc import Mapping

from .processes import Stat, read_stat

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


class CpuMeter:
    def __init__(self) -> None:
        self._earlier_seconds = _reaped_seconds()
        """The time of this supervisor's earlier containers."""
        self._discarded_ticks = 0
        self._unwaited: dict[int, Stat] = {}
        """The live processes whose time the kernel will discard."""

    def note_reaped(self, pid: int) -> None:
        """The supervisor has waited for this process, so its time is in the kernel's count."""
        self._unwaited.pop(pid, None)

    def milliseconds(self, processes: Mapping[int, Stat | None]) -> int:
        """Parents must have been read before their children, or a child that exits meanwhile could count twice."""
        live = {pid: stat for pid, stat in processes.items() if stat}
        earlier = self._unwaited
        self._unwaited = {
            pid: stat for pid, stat in live.items() if stat.parent in live and live[stat.parent].ignores_children
        }
        for pid, stat in earlier.items():
            # A listing can miss a live process, so ask again before taking it for dead.
            now = live.get(pid) or read_stat(pid)
            if now is None or now.started != stat.started:
                self._discarded_ticks += stat.cpu_ticks
            elif pid not in live:
                self._unwaited[pid] = now
        ticks = self._discarded_ticks + sum(stat.cpu_ticks for stat in live.values())
        return round((_reaped_seconds() - self._earlier_seconds + ticks / _TICKS_PER_SECOND) * 1000)


def _reaped_seconds() -> float:
    reaped = resource.getrusage(resource.RUSAGE_CHILDREN)
    return reaped.ru_utime + reaped.ru_stime
