"""Runs a user's classes for one iteration at a time. A cluster and `run_in_process` both do it through these."""

import os
import pickle
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from traceback import TracebackException
from typing import Any, Generic, NamedTuple, Self, TypeVar

from clew import ClewError
from clew.iterative.computables import Combinable, Context, Interceptor, LoadingWorker, MasterContext, WorkerContext

C = TypeVar("C", bound=Context[Any])


class Order(NamedTuple):
    """What the master sends to every worker. It is also what a later master goes on from."""

    iteration: int
    master_result: Any
    ending: bool = False
    """The job is over: `iteration` was its last, and `master_result` is its result."""

    def packed(self) -> bytes:
        return pack(tuple(self), "The master's result")

    @classmethod
    def unpacked(cls, data: bytes) -> Self:
        return cls(*pickle.loads(data))


def pack(value: object, what: str) -> bytes:
    try:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    except Exception as error:
        error.add_note(f"{what} cannot be pickled. Use plain values, arrays, or classes at the top level of a module.")
        raise


class Side(Generic[C]):
    def __init__(self, classes: Sequence[type[Any]], context: C) -> None:
        self.context = context
        self._computable = classes[0]()
        self._interceptors: list[Interceptor] = [kind() for kind in classes[1:]]

    @contextmanager
    def application(self, first: Order) -> Iterator[None]:
        self.obey(first)
        with ExitStack() as started:
            try:
                for interceptor in self._interceptors:
                    interceptor.pre_application(self.context)
                    started.callback(interceptor.post_application, self.context)
                yield
            except BaseException as error:
                self.context.error = error
                raise

    def obey(self, order: Order) -> None:
        self.context.current_iteration, self.context.last_master_result = order.iteration, order.master_result

    def _iterate(self) -> Any:
        for interceptor in self._interceptors:
            interceptor.pre_iteration(self.context)
        self.context.result = self._computable.compute(self.context)
        for interceptor in reversed(self._interceptors):
            interceptor.post_iteration(self.context)
        return self.context.result


class WorkerSide(Side[WorkerContext[Any]]):
    _loaded = False

    def step(self, order: Order) -> bytes:
        context = self.context
        self.obey(order)
        context.reading = None
        try:
            if not self._loaded and isinstance(self._computable, LoadingWorker):
                self._computable.load(context)
                self._loaded = True
            return pack(self._iterate(), "A worker's result")
        except BaseException as error:
            error.add_note(f"In worker {context.container_id}, iteration {order.iteration}.")
            self._note_line(error)
            raise

    def _note_line(self, error: BaseException) -> None:
        if self.context.reading:
            split, number, line = self.context.reading
            error.add_note(f"The last line read was {line[:80]!r} ({split.place(number)}).")


class MasterSide(Side[MasterContext[Any, Any]]):
    def step(self, order: Order, replies: Iterable[tuple[int, bytes]]) -> Order:
        """Takes the workers' ids and results in worker order, as they come, and gives the next order."""
        context = self.context
        self.obey(order)
        context.worker_results, context.worker_ids = [], []
        for worker, reply in replies:
            context.worker_ids.append(worker)
            _fold(context.worker_results, pickle.loads(reply))
        try:
            result = self._iterate()
        except BaseException as error:
            error.add_note(f"In the master, iteration {order.iteration}.")
            raise
        ending = context.halted or order.iteration >= context.total_iterations
        return Order(order.iteration + (not ending), result, ending)


def _fold(results: list[Any], result: object) -> None:
    if results and isinstance(result, Combinable) and isinstance(results[-1], Combinable):
        if (combined := results[-1].combine(result)) is not None:
            results[-1] = combined
    else:
        results.append(result)


def users_traceback(error: BaseException) -> str:
    """The traceback without this library's own frames. Clew's errors say enough without one."""
    if isinstance(error, ClewError):
        return " ".join([str(error), *getattr(error, "__notes__", ())])
    report = TracebackException.from_exception(error)
    own = (os.path.dirname(__file__) + os.sep, "<frozen runpy>")
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(own)] or report.stack
    return "".join(report.format()).rstrip()
