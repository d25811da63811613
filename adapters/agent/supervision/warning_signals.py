"""Sends a container the signal that warns it of a stop, once for each warning.

Most signals kill a process that has no handler for them. The signal therefore goes only to processes that have one,
and waits until there is such a process. So a shell wrapper survives it, as does a program that is still starting.
"""

import os
import signal
from collections.abc import Iterable

import psutil

from .messages import SignalRequest
from .processes import send_signal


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
        number = _number(self.pending)
        handlers = {pid for pid in pids if _handles(pid, number)}
        return {pid for pid in handlers if not _is_bash_with_exit_trap(pid)} or handlers

    def deliver(self, processes: list[psutil.Process], command_pid: int | None) -> None:
        """Send the pending signal. If no process handles it, it stays pending."""
        assert self.pending
        if targets := self.targets((each.pid for each in processes), command_pid):
            send_signal((each for each in processes if each.pid in targets), _number(self.pending))
            self._last_sent, self.pending = self.pending.warning, None


def _number(request: SignalRequest) -> int:
    return signal.Signals[f"SIG{request.name}"]


def _is_bash_with_exit_trap(pid: int) -> bool:
    """Such a shell catches every fatal signal, only to run the trap and die. So it is signalled only as a last resort.

    Nothing shows whether it also traps the signal in question. No script traps VTALRM for its own sake.
    """
    try:
        return os.path.basename(psutil.Process(pid).exe()) == "bash" and _handles(pid, signal.SIGVTALRM)
    except psutil.Error:
        return False


def _handles(pid: int, number: int) -> bool:
    """Whether the process has a handler for the signal. Only Linux tells, so elsewhere it is assumed."""
    if not psutil.LINUX:
        return True
    try:
        with open(f"/proc/{pid}/status", "rb") as file:
            caught = next(line for line in file if line.startswith(b"SigCgt:"))
    except (OSError, StopIteration):
        return False
    return bool(int(caught.split()[1], 16) >> (number - 1) & 1)
