"""Sends a container the signal that warns it of a stop, once for each warning.

Most signals kill a process that has no handler for them. The signal therefore goes only to processes that have one,
and waits until there is such a process. So a shell wrapper survives it, as does a program that is still starting.
"""

import os
import signal
import time
from collections.abc import Iterable

import psutil

from .messages import SignalRequest
from .processes import read_stat, send_signal

_FORK_SECONDS = 1.0


class WarningSignals:
    def __init__(self) -> None:
        self.pending: SignalRequest | None = None
        self._last_sent = 0

    def request(self, wanted: SignalRequest | None) -> None:
        """Replace the pending signal. None withdraws it, and a warning that has been signalled is ignored."""
        self.pending = wanted if wanted and wanted.warning > self._last_sent else None

    def targets(self, pids: Iterable[int], command_pid: int | None) -> set[int]:
        """Those of the container's processes that the pending signal would go to now."""
        assert self.pending
        if self.pending.command_only or not psutil.LINUX:
            pids = (pid for pid in pids if pid == command_pid)
        if not psutil.LINUX:
            return set(pids)  # Only Linux tells which signals a process handles.
        handlers, last_resorts = set[int](), set[int]()
        for pid in pids:
            # In this order, a child that execs meanwhile is seen to have no handler.
            is_bash = _is_bash(pid)
            is_unsettled, caught = is_bash and _is_new_fork(pid), _caught_signals(pid)
            if _number(self.pending) in caught:
                if is_unsettled:
                    return set()
                # With a trap on EXIT, bash catches every fatal signal, only to run the trap and die. Nothing shows
                # whether it also traps this one. No script traps VTALRM for its own sake.
                (last_resorts if is_bash and signal.SIGVTALRM in caught else handlers).add(pid)
        return handlers or last_resorts

    def deliver(self, processes: list[psutil.Process], command_pid: int | None) -> None:
        """Send the pending signal. If no process handles it, it stays pending."""
        assert self.pending
        if targets := self.targets((each.pid for each in processes), command_pid):
            send_signal((each for each in processes if each.pid in targets), _number(self.pending))
            self._last_sent, self.pending = self.pending.warning, None


def _number(request: SignalRequest) -> int:
    return signal.Signals[f"SIG{request.name}"]


def _is_bash(pid: int) -> bool:
    try:
        return os.path.basename(psutil.Process(pid).exe()) == "bash"
    except psutil.Error:
        return False


def _is_new_fork(pid: int) -> bool:
    """Whether it was forked just now, and so may be about to drop the handlers that it inherited."""
    stat = read_stat(pid)
    if stat is None or stat.has_executed:
        return False
    return time.clock_gettime(time.CLOCK_BOOTTIME) - stat.started / os.sysconf("SC_CLK_TCK") < _FORK_SECONDS


def _caught_signals(pid: int) -> set[int]:
    """The signals for which the process has handlers."""
    try:
        with open(f"/proc/{pid}/status", "rb") as file:
            mask = int(next(line for line in file if line.startswith(b"SigCgt:")).split()[1], 16)
    except (OSError, StopIteration):
        return set()
    return {number for number in range(1, mask.bit_length() + 1) if mask >> (number - 1) & 1}
