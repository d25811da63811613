"""The future of one task, and how the task's end becomes its result or its exception."""

import pickle
from concurrent.futures import Future
from typing import Any, TypeVar

from clew.adapters.client.client import Client
from clew.adapters.executor.runner import OUTCOME_FILE
from clew.core.applications.task_reports import TaskReport
from clew.core.errors import NotFoundError, TaskFailedError

T = TypeVar("T")

_STDERR_BYTES = 2000


class RemoteTraceback(Exception):
    """The `__cause__` of an error that a function raised on a node. Its text is the traceback there."""


class TaskFuture(Future[T]):
    """Unlike the standard library's futures, it can be cancelled while it runs. That kills its task."""

    def __init__(self, application_id: str, task: int) -> None:
        super().__init__()
        self.application_id, self.task = application_id, task
        self.started = False

    def running(self) -> bool:
        return self.started and not self.done()


def read_results(client: Client, application_id: str, task: TaskReport, diagnostics: str) -> list[Any] | BaseException:
    """The results of an ended task's calls, or what to raise. `diagnostics` says why a task that never ran ended."""
    where = f"Task {task.task} of {application_id}"
    if task.container_id is None or task.exit_status not in (0, 1):
        return _failure(client, where, task, task.diagnostics or diagnostics)
    try:
        value, remote_traceback = pickle.loads(b"".join(client.read_file(task.container_id, OUTCOME_FILE)))
    except (NotFoundError, pickle.UnpicklingError, EOFError) as error:
        return _failure(
            client, where, task, f"It left no result. {error}" if task.exit_status == 0 else task.diagnostics
        )
    if remote_traceback is None:
        results: list[Any] = pickle.loads(value)
        return results
    raised: BaseException
    try:
        raised = pickle.loads(value)
    except Exception:
        raised = TaskFailedError(f"{where} raised an error that cannot be pickled: {remote_traceback.splitlines()[-1]}")
    raised.__cause__ = RemoteTraceback(f"{where}, on {task.node}:\n{remote_traceback.rstrip()}")
    return raised


def _failure(client: Client, where: str, task: TaskReport, diagnostics: str) -> TaskFailedError:
    ended = "did not run" if task.exit_status is None else f"ended with status {task.exit_status}"
    tail = b""
    # A negative status is Clew's own, and its diagnostics say it all. The node may be lost, too.
    if task.container_id and (task.exit_status or 0) > 0:
        for chunk in client.read_output(task.container_id, "stderr"):
            tail = (tail + chunk)[-_STDERR_BYTES:]
    return TaskFailedError(f"{where} {ended}. {diagnostics}".rstrip() + f"\n{tail.decode(errors='replace')}".rstrip())
