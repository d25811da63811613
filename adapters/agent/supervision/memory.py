"""The memory of a container's processes, measured without a cgroup.

Adding up each process's share of its pages is right except for one case. A child made by `vfork` or `posix_spawn`
runs in its parent's address space until it calls exec, and shows all of that memory as its own.
"""

from collections.abc import Mapping
from contextlib import suppress

import psutil

from .processes import Stat

_OWN_PAGES = (b"Pss_Anon:", b"Pss_Shmem:")
_FEW_FAULTS = 32


def memory_used(processes: Mapping[int, Stat | None]) -> int:
    """Anonymous and shared memory, in bytes. A page shared after a fork is divided among the processes."""
    # Test for a vfork child before reading its memory: it can leave its parent's address space, but never return.
    return sum(_own_memory(pid) for pid, stat in processes.items() if not (stat and _is_vfork_child(pid, stat)))


def _is_vfork_child(pid: int, stat: Stat) -> bool:
    """Guess whether a process shares its parent's address space. kcmp could tell, but container runtimes forbid it.

    An ordinary fork can have the same sizes as its parent too, but only after many page faults of its own.
    """
    if stat.has_executed or stat.page_faults > _FEW_FAULTS:
        return False
    try:
        # The parent is read twice, because its other threads may be allocating.
        sizes = zip(_sizes(stat.parent), _sizes(pid), _sizes(stat.parent), strict=True)
    except OSError:
        return False
    return all(min(before, after) <= own <= max(before, after) for before, own, after in sizes)


def _sizes(pid: int) -> list[int]:
    with open(f"/proc/{pid}/statm", "rb") as file:
        return list(map(int, file.read().split()))


def _own_memory(pid: int) -> int:
    with suppress(OSError), open(f"/proc/{pid}/smaps_rollup", "rb") as file:
        if kilobytes := [int(line.split()[1]) for line in file if line.startswith(_OWN_PAGES)]:
            return sum(kilobytes) * 1024
    try:
        return int(psutil.Process(pid).memory_info().rss)
    except psutil.Error:
        return 0
