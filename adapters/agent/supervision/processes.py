"""Find, measure and signal the processes of a container.

They are held as `psutil.Process`, which checks a process's start time before it signals the id.
"""

import os
import signal
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import psutil

MARK_VARIABLE = "CLEW_PROCESS_MARK"
LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")
_PF_FORKNOEXEC = 0x40


class Stat(NamedTuple):
    """The parts of /proc/PID/stat that measuring needs. psutil does not give them all."""

    parent: int
    has_executed: bool
    """Whether the process has called exec since its fork."""
    page_faults: int
    cpu_ticks: int
    """The process's own time, and that of the children that it has waited for."""
    started: int
    ignores_children: bool


def find_container_processes(mark: str, known: Iterable[psutil.Process]) -> list[psutil.Process]:
    """Find a container's live processes, when they cannot be found as a supervisor's descendants.

    They are the `known` processes, those with the mark in their environment, and any that descend from one of these or
    share its session. A container starts in a new session, so its sessions hold no other processes.
    """
    found = {process.pid for process in known if process.is_running()}
    live: dict[int, psutil.Process] = {}
    sessions: dict[int, int] = {}
    in_session: defaultdict[int, list[int]] = defaultdict(list)
    children: defaultdict[int, list[int]] = defaultdict(list)
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process.status() == psutil.STATUS_ZOMBIE:
                continue
            sessions[pid] = os.getsid(pid)
            in_session[sessions[pid]].append(pid)
            children[process.ppid()].append(pid)
            live[pid] = process
            if process.environ().get(MARK_VARIABLE) == mark:
                found.add(pid)
    unvisited = list(found & live.keys())
    while unvisited:
        pid = unvisited.pop()
        related = {*children[pid], *in_session.pop(sessions[pid], ())} - found
        found |= related
        unvisited += related
    return [process for pid, process in live.items() if pid in found]


def descendants(pid: int) -> list[int]:
    """List a process's descendants, parents first. Needs `LISTS_CHILDREN`.

    This reads only the process tree, where psutil reads every process on the machine. It can miss a process while
    another exits, so use it for measuring and not for signalling.
    """
    found, unvisited = dict[int, None](), [pid]
    while unvisited:
        tasks = f"/proc/{unvisited.pop()}/task"
        with suppress(OSError):
            for thread in os.listdir(tasks):
                with suppress(OSError), open(f"{tasks}/{thread}/children", "rb") as file:
                    children = [child for child in map(int, file.read().split()) if child not in found]
                    found |= dict.fromkeys(children)
                    unvisited += children
    return list(found)


def send_signal(processes: Iterable[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)


def read_stat(pid: int) -> Stat | None:
    """None if the process is gone, or the system has no /proc."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            # proc_pid_stat(5) numbers the fields from 1. The second is the name, which may hold any character.
            field = [b"", b"", b"", *file.read().rpartition(b")")[2].split()]
        return Stat(
            parent=int(field[4]),
            has_executed=not int(field[9]) & _PF_FORKNOEXEC,
            page_faults=int(field[10]),
            cpu_ticks=sum(map(int, field[14:18])),
            started=int(field[22]),
            ignores_children=bool(int(field[33]) >> (signal.SIGCHLD - 1) & 1),
        )
    except (OSError, IndexError):
        return None
