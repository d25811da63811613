"""The CPU time of a container's processes, measured without a cgroup.

When a process is waited for, the kernel adds its time to its parent's count for children. A supervisor inherits every
orphan, so its own count for children and the counts of the live processes cover the whole tree. The exception is a
parent that ignores SIGCHLD: the kernel discards its children's time, so they count for as much as was last seen.
"""

import os
import resource
import signal
from collections.abc import Iterable
from typing import NamedTuple

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


class _Stat(NamedTuple):
    parent: int
    started: int
    ticks: int
    """The process's own time, and that of the children that it has waited for."""
    ignores_children: bool


class CpuMeter:
    def __init__(self) -> None:
        self._discarded_ticks = 0
        self._unwaited: dict[int, _Stat] = {}
        """The live processes whose time the kernel will discard."""

    def note_reaped(self, pid: int) -> None:
        """The supervisor has waited for this process, so its time is in the kernel's count."""
        self._unwaited.pop(pid, None)

    def milliseconds(self, pids: Iterable[int]) -> int:
        """`pids` lists parents before their children, so that a child that exits meanwhile is not counted twice."""
        live = {pid: stat for pid in pids if (stat := _stat(pid))}
        earlier = self._unwaited
        self._unwaited = {
            pid: stat for pid, stat in live.items() if stat.parent in live and live[stat.parent].ignores_children
        }
        for pid, stat in earlier.items():
            # A listing can miss a live process, so ask again before taking it for dead.
            now = live.get(pid) or _stat(pid)
            if now is None or now.started != stat.started:
                self._discarded_ticks += stat.ticks
            elif pid not in live:
                self._unwaited[pid] = now
        reaped = resource.getrusage(resource.RUSAGE_CHILDREN)
        ticks = self._discarded_ticks + sum(stat.ticks for stat in live.values())
        return round((reaped.ru_utime + reaped.ru_stime + ticks / _TICKS_PER_SECOND) * 1000)


def _stat(pid: int) -> _Stat | None:
    """None if the process is gone, or the system has no /proc."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            # proc_pid_stat(5) numbers the fields from 1. The second is the name, which may hold any character.
            field = [b"", b"", b"", *file.read().rpartition(b")")[2].split()]
        ignores_children = bool(int(field[33]) >> (signal.SIGCHLD - 1) & 1)
        return _Stat(int(field[4]), int(field[22]), sum(map(int, field[14:18])), ignores_children)
    except (OSError, IndexError):
        return None
