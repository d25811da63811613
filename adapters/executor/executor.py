"""`Executor`: a `concurrent.futures.Executor` whose calls run as jobs."""

import concurrent.futures
import secrets
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import TracebackType
from typing import Any, ParamSpec, TypeVar

from msgspec.structs import replace

from clew.adapters.client.client import Client
from clew.adapters.client.sources import FileContent
from clew.adapters.client.submission import Submission
from clew.adapters.executor.futures import TaskFuture
from clew.adapters.executor.packing import Call, pack
from clew.adapters.executor.runner import python_version
from clew.adapters.executor.watcher import Watcher
from clew.core.errors import InvalidRequestError
from clew.core.values import limits

P = ParamSpec("P")
T = TypeVar("T")

APPLICATION_TYPE = "PYTHON"
_BUNDLE = "clew-calls.zip"
_RUN_FIRST_FOUND = 'for python; do command -v "$python" >/dev/null && break; done; exec "$python" "$CLEW_WORK_DIR/$0"'
_SET_BY_EXECUTOR = ("command", "tasks", "array", "gang", "master", "unmanaged", "application_id", "request_id")


class Executor(concurrent.futures.Executor):
    """Runs functions on a cluster: each `submit` as one job, and each `map` as one sweep.

    With no `client`, it uses the cluster that `Client()` finds. `options` is a submission without a command, which
    gives every job its size, queue, files and so on. `python` is the interpreter on the nodes. By default it is this
    one's path, or else the same version on `PATH`.

    Results are unpickled, so use only a cluster that you trust.
    """

    def __init__(
        self, client: Client | None = None, options: Submission | None = None, *, python: str | None = None
    ) -> None:
        blank, tag = Submission(), f"executor:{secrets.token_hex(6)}"
        options = options or blank
        if given := [name for name in _SET_BY_EXECUTOR if getattr(options, name) != getattr(blank, name)]:
            raise InvalidRequestError(f"An Executor sets {' and '.join(given)} itself. Leave that out of its options.")
        if any(isinstance(each, str) for each in (options.files, options.tags)):
            raise InvalidRequestError("Give files and tags as lists, even if there is only one.")
        pythons = [python] if python else [sys.executable, f"python{python_version()}", "python3"]
        has_type = options.application_type != blank.application_type
        self._options = replace(
            options,
            command=["sh", "-c", _RUN_FIRST_FOUND, _BUNDLE, *pythons],
            tags=[*options.tags, tag],
            application_type=options.application_type if has_type else APPLICATION_TYPE,
        )
        self._client, self._owns_client = client or Client(), client is None
        self._watcher = Watcher(self._client, tag)
        self._submitting = threading.Lock()
        self._is_shut_down = False

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> TaskFuture[T]:
        """Returns once the job is accepted. The future's `application_id` names it, and `cancel` kills it."""
        return self._submit(fn, [[(args, kwargs)]], is_sweep=False)[0]

    def map(
        self, fn: Callable[..., T], *iterables: Iterable[Any], timeout: float | None = None, chunksize: int = 1
    ) -> Iterator[T]:
        """Submit one sweep, whose tasks each make `chunksize` calls. An error or a timeout kills those that remain."""
        if chunksize < 1:
            raise ValueError("chunksize must be at least 1.")
        deadline = None if timeout is None else time.monotonic() + timeout
        calls: list[Call] = [(args, {}) for args in zip(*iterables, strict=False)]
        tasks = [calls[start : start + chunksize] for start in range(0, len(calls), chunksize)]
        if len(tasks) > limits.MAX_TASKS:
            raise InvalidRequestError(f"A sweep has {limits.MAX_TASKS:,} tasks at most. Give `map` a larger chunksize.")
        return _in_order(self._submit(fn, tasks, is_sweep=True) if tasks else [], deadline)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more calls. `cancel_futures` kills the tasks that have not started."""
        with self._submitting:
            self._is_shut_down = True
        if cancel_futures:
            _cancel([future for future in self._watcher.unfinished() if not future.running()])
        if wait:
            self._watcher.join()
            if self._owns_client:
                self._client.close()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        """Wait for every job. Ctrl-C, in the block or during the wait, kills them."""
        try:
            if kind is not KeyboardInterrupt:
                concurrent.futures.wait(self._watcher.unfinished())
        finally:
            _cancel(self._watcher.unfinished())
            self.shutdown()

    def _submit(
        self, function: Callable[..., object], tasks: list[list[Call]], *, is_sweep: bool
    ) -> list[TaskFuture[Any]]:
        submission = replace(
            self._options,
            name=self._options.name or getattr(function, "__name__", type(function).__name__)[: limits.MAX_NAME],
            files=[*self._options.files, FileContent(_BUNDLE, pack(function, tasks))],
            array=f"0-{len(tasks) - 1}" if is_sweep else None,
        )
        with self._submitting:
            if self._is_shut_down:
                raise RuntimeError("The Executor has been shut down, and takes no more calls.")
            return self._watcher.add(self._client.submit_application(submission), len(tasks), is_sweep=is_sweep)


def _in_order(futures: list[TaskFuture[list[T]]], deadline: float | None) -> Iterator[T]:
    futures.reverse()
    try:
        while futures:
            results = futures[-1].result(None if deadline is None else deadline - time.monotonic())
            futures.pop()
            yield from results
    finally:
        _cancel(futures)


def _cancel(futures: Sequence[TaskFuture[Any]]) -> None:
    for future in futures:
        future.cancel()
