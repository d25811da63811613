"""Completes an executor's futures. One thread serves them all, and it runs only while any is unfinished."""

import logging
import threading
import time
from concurrent.futures import InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from clew.adapters.client.client import Client
from clew.adapters.executor.futures import TaskFuture, read_results
from clew.core.applications.lifecycle import LIVE_STATES
from clew.core.applications.reports import ApplicationReport
from clew.core.applications.task_reports import TaskReport
from clew.core.applications.task_state import TaskCounts, TaskState
from clew.core.errors import ConflictError, UnavailableError

log = logging.getLogger(__name__)

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0
_READ_TIMEOUT_SECONDS = 120
"""How long to wait for the node, or the store, that holds a result."""
_REASON = "its future was cancelled."


@dataclass
class _Job:
    futures: dict[int, TaskFuture[Any]]
    """Those that are unfinished, by task."""
    is_sweep: bool
    position: int = 0
    counts: TaskCounts | None = None
    """As of `position`."""
    unread: dict[int, tuple[TaskReport, float]] = field(default_factory=dict)
    """The tasks that have ended, and when to give up reading each one's result."""
    diagnostics: str = ""


class Watcher:
    def __init__(self, client: Client, tag: str) -> None:
        """`tag` is on all the applications that are watched, so that one query shows which have changed."""
        self._client, self._tag = client, tag
        self._jobs: dict[str, _Job] = {}
        self._lock = threading.Lock()
        self._wakeup = threading.Event()
        self._thread: threading.Thread | None = None

    def add(self, application_id: str, tasks: int, *, is_sweep: bool) -> list[TaskFuture[Any]]:
        """The future of a sweep's task gives a list of results, and that of a single call gives its result."""
        futures = [TaskFuture[Any](application_id, task) for task in range(tasks)]
        for future in futures:
            future.add_done_callback(self._on_done)
        with self._lock:
            self._jobs[application_id] = _Job(dict(enumerate(futures)), is_sweep)
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="clew-executor")
                self._thread.start()
        self._wakeup.set()
        return futures

    def unfinished(self) -> list[TaskFuture[Any]]:
        with self._lock:
            return [future for job in self._jobs.values() for future in job.futures.copy().values()]

    def join(self) -> None:
        if thread := self._thread:
            thread.join()

    def _on_done(self, future: Any) -> None:
        if future.cancelled():
            # Only this call wakes `concurrent.futures.wait` and `as_completed`.
            future.set_running_or_notify_cancel()
            self._wakeup.set()

    def _run(self) -> None:
        pause, failing = _SHORTEST_PAUSE, False
        while jobs := self._remaining():
            before = sum(len(job.futures) for job in jobs.values())
            try:
                self._poll(jobs)
                failing = False
            except UnavailableError as error:
                if not failing:
                    log.warning("%s Trying again; the jobs go on meanwhile.", error)
                failing = True
                for application_id, job in jobs.items():
                    # A program that is being interrupted must be able to exit.
                    if job.futures and all(future.done() for future in job.futures.values()):
                        log.warning("%s was not stopped. Kill it with `clew app kill`.", application_id)
                        job.futures.clear()
            except Exception as error:
                for job in jobs.values():
                    for task in list(job.futures):
                        _complete(job, task, error)
            if not (after := sum(len(job.futures) for job in jobs.values())):
                continue
            woken = self._wakeup.wait(pause)
            self._wakeup.clear()
            pause = _SHORTEST_PAUSE if woken or after < before else min(pause * 1.25, _LONGEST_PAUSE)

    def _remaining(self) -> dict[str, _Job]:
        with self._lock:
            self._jobs = {application_id: job for application_id, job in self._jobs.items() if job.futures}
            if not self._jobs:
                self._thread = None
            return dict(self._jobs)

    def _poll(self, jobs: dict[str, _Job]) -> None:
        listed = self._client.get_applications(states=LIVE_STATES, tags=[self._tag])
        live = {app.application_id: app for app in listed}
        for application_id, job in jobs.items():
            self._kill_cancelled(application_id, job)
            if job.futures.keys() - job.unread.keys():
                self._find_ended(application_id, job, live.get(application_id))
            for report, give_up_at in list(job.unread.values()):
                self._read(application_id, job, report, give_up_at)

    def _kill_cancelled(self, application_id: str, job: _Job) -> None:
        cancelled = [task for task, future in job.futures.items() if future.cancelled()]
        if cancelled and len(cancelled) == len(job.futures):
            self._client.kill_application(application_id, _REASON)
        else:
            for task in cancelled:
                with suppress(ConflictError):  # It has ended.
                    self._client.kill_task(application_id, task, _REASON)
        for task in cancelled:
            del job.futures[task]
            job.unread.pop(task, None)

    def _find_ended(self, application_id: str, job: _Job, live: ApplicationReport | None) -> None:
        if live is None:
            job.diagnostics = self._client.get_application_report(application_id).diagnostics
            tasks = self._client.get_tasks(application_id)
        elif live.task_counts != job.counts:
            changes = self._client.watch_application(application_id, job.position, timeout=0)
            changed = [each for each in changes.containers if each.task in job.futures]
            ended = {each.task or 0 for each in changed if each.exit_status is not None}
            tasks = [self._client.get_task_report(application_id, task) for task in ended]
            for container in changed:
                job.futures[container.task or 0].started = True
            job.position, job.counts = changes.position, live.task_counts
        else:
            return
        for report in tasks:
            if report.task in job.futures and report.state not in (TaskState.WAITING, TaskState.RUNNING):
                job.unread.setdefault(report.task, (report, time.monotonic() + _READ_TIMEOUT_SECONDS))

    def _read(self, application_id: str, job: _Job, report: TaskReport, give_up_at: float) -> None:
        try:
            outcome = read_results(self._client, application_id, report, job.diagnostics)
        except Exception as error:
            if isinstance(error, UnavailableError) and time.monotonic() < give_up_at:
                return
            outcome = error
        _complete(job, report.task, outcome)


def _complete(job: _Job, task: int, outcome: list[Any] | BaseException) -> None:
    future = job.futures.pop(task)
    job.unread.pop(task, None)
    with suppress(InvalidStateError):  # It has just been cancelled.
        if isinstance(outcome, BaseException):
            future.set_exception(outcome)
        else:
            future.set_result(outcome if job.is_sweep else outcome[0])
