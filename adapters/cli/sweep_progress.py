"""Shows how far the tasks of an application have come, on standard error, between the lines of their output."""

import shutil
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from clew.adapters.cli.output import show_message
from clew.core.applications.reports import ApplicationReport

_LINE_EVERY = 10.0
"""The fewest seconds between two lines of progress, where standard error is not a terminal."""
_ERASE_LINE = "\r\x1b[K"


class SweepProgress:
    """On a terminal, one last line that is kept up to date. Elsewhere, a line now and then."""

    def __init__(self) -> None:
        self._writing = threading.Lock()
        self._on_terminal = sys.stderr.isatty()
        self._shown = self._printed = ""
        self._print_at = time.monotonic() + _LINE_EVERY

    @contextmanager
    def out_of_the_way(self) -> Iterator[None]:
        """Write whole lines inside this block. One thread at a time is let in."""
        with self._writing:
            if self._shown:
                _write(_ERASE_LINE)
            yield
            if self._shown:
                _write(self._shown)

    def update(self, report: ApplicationReport) -> None:
        if not (counts := report.task_counts):
            return
        text = f"[{counts.ended:,}/{report.tasks:,}] {counts}"
        if self._on_terminal:
            self._show(text[: shutil.get_terminal_size().columns - 1])
        elif text != self._printed and time.monotonic() >= self._print_at:
            self._printed, self._print_at = text, time.monotonic() + _LINE_EVERY
            self.say(text)

    def say(self, message: str) -> None:
        with self.out_of_the_way():
            show_message(message)

    def close(self) -> None:
        self._show("")

    def _show(self, text: str) -> None:
        with self._writing:
            if text != self._shown:
                self._shown = text
                _write(_ERASE_LINE + text)


def _write(text: str) -> None:
    sys.stderr.write(text)
    sys.stderr.flush()
