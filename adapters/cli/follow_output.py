"""Follows an application: prints its output as it is written, and explains its waits and retries."""

import queue
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import closing
from typing import BinaryIO

from clew.adapters.cli.output import show_message
from clew.adapters.cli.sweep_progress import SweepProgress
from clew.adapters.client.client import Client
from clew.core.applications.lifecycle import LIVE_STATES, ApplicationState, FinalStatus
from clew.core.applications.reports import ApplicationReport
from clew.core.applications.spec import Kind
from clew.core.applications.task_state import TaskState
from clew.core.containers.exits import ExitStatus
from clew.core.containers.lifecycle import ContainerState
from clew.core.containers.reports import ContainerReport
from clew.core.errors import ClewError
from clew.core.values.units import plural

RETRY_TIMEOUT = 600.0
"""The `Client(patience=...)` of a command that follows a job: how long it retries while no server answers."""
_MAX_FOLLOWED_CONTAINERS = 16
_MAX_LINE_BYTES = 64 * 1024
_EXPLAIN_AFTER = 0.5
_MAX_FAILURES_SHOWN = 20


def follow(server: str | None, application_id: str, *, narrate: bool = True) -> ApplicationReport:
    """Print until the application has ended and all its output is shown. This survives restarts of the server."""
    with Client(server, patience=RETRY_TIMEOUT) as client, closing(SweepProgress()) as progress:
        changes = client.watch_application(application_id, timeout=0)
        report = changes.application
        copier = Copier(client, whole_lines=report.tasks > 1 or report.kind is not Kind.TASKS, progress=progress)
        reporter, seen = _StatusReporter(client, progress), set()
        while True:
            report = changes.application
            for container in changes.containers:
                if container.state is not ContainerState.NEW and container.container_id not in seen:
                    seen.add(container.container_id)
                    copier.add(container.container_id)
            if narrate:
                reporter.update(report, changes.containers)
            if report.state not in LIVE_STATES and report.containers == 0:
                break
            copier.check()
            changes = client.watch_application(application_id, changes.position, timeout=1)
        copier.finish()
    if narrate and report.final_status is not FinalStatus.SUCCEEDED:
        show_message(f"{report.application_id} {report.final_status}: {report.diagnostics}")
        if report.keep_going and report.task_counts and report.task_counts.succeeded:
            show_message(f"To run only the tasks that did not succeed: clew app rerun {report.application_id} --failed")
    elif narrate and report.keep_going:
        show_message(f"{report.application_id} {report.final_status}: {plural(report.tasks, 'task')} succeeded.")
    if narrate:
        warn_of_missing_results(report)
    return report


def warn_of_missing_results(report: ApplicationReport, prefix: str = "") -> None:
    if report.results and report.results.needs_attention:
        show_message(f"{prefix}Results: {report.results}")


def exit_code(report: ApplicationReport) -> int:
    """The command's exit code. If it has none: 137 for a memory kill, as a shell would give, and otherwise 1."""
    if report.final_status is FinalStatus.SUCCEEDED:
        return 0
    if report.exit_status == ExitStatus.KILLED_EXCEEDED_PMEM:
        return 137
    return report.exit_status if report.exit_status and 0 < report.exit_status < 256 else 1


class _StatusReporter:
    def __init__(self, client: Client, progress: SweepProgress) -> None:
        self._client, self._progress, self._codes = client, progress, set[str]()
        self._failures = 0
        self._explain_at = time.monotonic() + _EXPLAIN_AFTER

    def update(self, report: ApplicationReport, changed: Iterable[ContainerReport]) -> None:
        if report.tasks > 1 and (report.keep_going or report.max_parallel):
            self._progress.update(report)
        if report.state in LIVE_STATES or (report.keep_going and report.state is ApplicationState.FAILED):
            for container in changed:
                if container.exit_status and container.task is not None:
                    self._report_failure(report, container, container.task)
        if (report.pending or report.unmet_dependencies) and time.monotonic() >= self._explain_at:
            self._explain_at = time.monotonic() + 2
            reasons = self._client.explain(report.application_id).reasons
            for reason in reasons:
                if reason.code not in self._codes and reason.code != "unblocked":
                    self._progress.say(f"Waiting ({report.application_id}): {reason.message}")
            self._codes |= {reason.code for reason in reasons}

    def _report_failure(self, report: ApplicationReport, container: ContainerReport, task: int) -> None:
        app, again = report.application_id, True
        if report.keep_going:
            self._failures += 1
            if self._failures == _MAX_FAILURES_SHOWN + 1:
                self._progress.say(f"Further failures are not shown. See `clew app tasks {app} --state failed`.")
            if self._failures > _MAX_FAILURES_SHOWN:
                return
            now = self._client.get_task_report(app, task)
            again = now.state is TaskState.WAITING or now.container_id != container.container_id
        how = f"ended on {container.assigned_node} with status {container.exit_status}"
        self._progress.say(
            f"Task {task} {how}{', and will run again' if again else ''}. {container.diagnostics}".rstrip()
        )


class Copier:
    """Copies containers' output to this process's. Nodes keep it, so none is lost by waiting for a free thread."""

    def __init__(self, client: Client, *, whole_lines: bool, progress: SweepProgress | None = None) -> None:
        self._client, self._whole_lines, self._progress = client, whole_lines, progress or SweepProgress()
        self._waiting: queue.Queue[tuple[str, str, BinaryIO]] = queue.Queue()
        self._threads = 0
        self._failure: OSError | None = None
        self.troubles: set[str] = set()
        """The errors that kept some output from being read. Each has been printed once."""

    def add(self, container_id: str) -> None:
        for stream, out in ("stdout", sys.stdout.buffer), ("stderr", sys.stderr.buffer):
            self._waiting.put((container_id, stream, out))
            if self._threads < 2 * _MAX_FOLLOWED_CONTAINERS:
                self._threads += 1
                threading.Thread(target=self._work, daemon=True).start()

    def check(self) -> None:
        if self._failure:
            raise self._failure

    def finish(self) -> None:
        self._waiting.join()
        self.check()

    def _work(self) -> None:
        while True:
            container_id, stream, out = self._waiting.get()
            try:
                self._copy(container_id, stream, out)
            except OSError as error:
                self._failure = error
            except ClewError as error:
                with self._progress.out_of_the_way():
                    if str(error) not in self.troubles:
                        self.troubles.add(str(error))
                        show_message(str(error))
            finally:
                self._waiting.task_done()

    def _copy(self, container_id: str, stream: str, out: BinaryIO) -> None:
        rest = b""
        for data in self._client.read_output(container_id, stream, follow=True):
            rest += data
            end = rest.rfind(b"\n") + 1 if self._whole_lines and len(rest) < _MAX_LINE_BYTES else len(rest)
            self._write(out, rest[:end])
            rest = rest[end:]
        self._write(out, rest and rest + b"\n")

    def _write(self, out: BinaryIO, data: bytes) -> None:
        if data:
            with self._progress.out_of_the_way():
                out.write(data)
                out.flush()
