"""Run a user's classes, one iteration at a time. Jobs on a cluster and `run_in_process` both use these runners."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from traceback import TracebackException
from typing import Any, Generic, NamedTuple, Self, TypeVar

from clew import ClewError
from clew.iterative import pickling
from clew.iterative.computables import Combinable, Context, Interceptor, LoadingWorker, MasterContext, WorkerContext

C = TypeVar("C", bound=Context[Any])


class Broadcast(NamedTuple):
    """What the master sends to every worker to start an iteration. A checkpoint holds one too."""

    iteration: int
    master_result: Any
    ending: bool = False
    """The job is over: `iteration` was its last, and `master_result` is its result."""

    def packed(self) -> bytes:
        return pickling.dumps(tuple(self), "The master's result")

    @classmethod
    def unpacked(cls, data: bytes) -> Self:
        return cls(*pickling.loads(data))


class Runner(Generic[C]):
    def __init__(self, classes: Sequence[type[Any]], context: C) -> None:
        self.context = context
        self._computable = classes[0]()
        self._interceptors: list[Interceptor] = [kind() for kind in classes[1:]]

    @contextmanager
    def application(self, first: Broadcast) -> Iterator[None]:
        self.update_context(first)
        with ExitStack() as started:
            try:
                for interceptor in self._interceptors:
                    interceptor.pre_application(self.context)
                    started.callback(interceptor.post_application, self.context)
                yield
            except BaseException as error:
                self.context.error = error
                raise

    def update_context(self, broadcast: Broadcast) -> None:
        self.context.current_iteration, self.context.last_master_result = broadcast.iteration, broadcast.master_result

    def _iterate(self) -> Any:
        for interceptor in self._interceptors:
            interceptor.pre_iteration(self.context)
        self.context.result = self._computable.compute(self.context)
        for interceptor in reversed(self._interceptors):
            interceptor.post_iteration(self.context)
        return self.context.result


class WorkerRunner(Runner[WorkerContext[Any]]):
    _loaded = False

    def step(self, broadcast: Broadcast) -> bytes:
        context = self.context
        self.update_context(broadcast)
        context.reading = None
        try:
            if not self._loaded and isinstance(self._computable, LoadingWorker):
                self._computable.load(context)
                self._loaded = True
            return pickling.dumps(self._iterate(), "A worker's result")
        except BaseException as error:
            error.add_note(f"In worker {context.container_id}, iteration {broadcast.iteration}.")
            self._note_line(error)
            raise

    def _note_line(self, error: BaseException) -> None:
        if self.context.reading:
            split, number, line = self.context.reading
            error.add_note(f"The last line read was {line[:80]!r} ({split.place(number)}).")


class MasterRunner(Runner[MasterContext[Any, Any]]):
    def step(self, broadcast: Broadcast, replies: Iterable[tuple[int, bytes]]) -> Broadcast:
        """Consume the workers' ids and results in worker order, compute, and return the next broadcast."""
        context = self.context
        self.update_context(broadcast)
        context.worker_results, context.worker_ids = [], []
        for worker, reply in replies:
            context.worker_ids.append(worker)
            _append_or_combine(context.worker_results, pickling.loads(reply))
        try:
            result = self._iterate()
        except BaseException as error:
            error.add_note(f"In the master, iteration {broadcast.iteration}.")
            raise
        ending = context.halted or broadcast.iteration >= context.total_iterations
        return Broadcast(broadcast.iteration + (not ending), result, ending)


def _append_or_combine(results: list[Any], result: object) -> None:
    if results and isinstance(result, Combinable) and isinstance(results[-1], Combinable):
        if (combined := results[-1].combine(result)) is not None:
            results[-1] = combined
    else:
        results.append(result)


def user_traceback(error: BaseException) -> str:
    """Format a traceback without this package's frames. For a `ClewError`, the message is enough."""
    if isinstance(error, ClewError):
        return " ".join([str(error), *getattr(error, "__notes__", ())])
    report = TracebackException.from_exception(error)
    own = (os.path.dirname(__file__) + os.sep, "<frozen runpy>")
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(own)] or report.stack
    return "".join(report.format()).rstrip()
