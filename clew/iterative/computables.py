"""The classes that a user subclasses, and the contexts that they are given.

`M` is the type of the master's result, and `W` is the type of a worker's.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, Self, TypeVar

from clew.iterative.splits import Split

M = TypeVar("M")
W = TypeVar("W")


@dataclass(kw_only=True)
class Context(Generic[M]):
    """What the master and the workers both know. A process keeps one context for all its iterations."""

    total_iterations: int = 1
    current_iteration: int = 1
    """From 1 to the total."""
    last_master_result: M | None = None
    """None in the first iteration, and the job's result in `post_application`."""
    app_id: str = ""
    container_id: int = 0
    """0 for the master, and from 1 for the workers. A restarted worker keeps it."""
    workers: int = 1
    props: Mapping[str, str] = field(default_factory=dict)
    result: Any = None
    """What `compute` last returned in this process."""
    error: BaseException | None = None
    """In `post_application`, the error that is ending this process early, if any."""

    @property
    def is_first_iteration(self) -> bool:
        return self.current_iteration == 1


@dataclass(kw_only=True)
class WorkerContext(Context[M]):
    splits: tuple[Split, ...] = ()
    reading: tuple[Split, int, str] | None = field(default=None, init=False, repr=False)
    """While `lines` is being read: the current split, the line's number in it, and the line. For error messages."""

    def lines(self) -> Iterator[str]:
        """The lines of this worker's splits, in order, without their endings. Blank ones are left out."""
        for split in self.splits:
            for number, line in split.numbered_lines():
                self.reading = split, number, line
                yield line
                self.reading = None


@dataclass(kw_only=True)
class MasterContext(Context[M], Generic[M, W]):
    worker_results: list[W] = field(default_factory=list)
    """The workers' results, in worker order. `Combinable` results have been combined into one."""
    worker_ids: list[int] = field(default_factory=list)
    """The workers that gave those results. That is all of them, unless stragglers were skipped."""
    halted: bool = False

    def halt(self) -> None:
        """Make this iteration the last."""
        self.halted = True


class WorkerComputable(ABC, Generic[M, W]):
    """A worker's computation. It is constructed once in each worker process, with no arguments."""

    @abstractmethod
    def compute(self, context: WorkerContext[M]) -> W:
        """Compute this worker's result. After a failure, this may be called again for the same iteration."""


class LoadingWorker(WorkerComputable[M, W]):
    """A worker that keeps its data in memory."""

    @abstractmethod
    def load(self, context: WorkerContext[M]) -> None:
        """Called before the first `compute` of each process, whichever iteration that is."""


class MasterComputable(ABC, Generic[M, W]):
    """The master's computation. It is constructed once in each master process, with no arguments."""

    @abstractmethod
    def compute(self, context: MasterContext[M, W]) -> M:
        """Compute the master's result. Only that is checkpointed, so it must hold all that the next iteration needs."""


class Combinable(ABC):
    """A worker's result that is combined with earlier ones as it arrives, so the master need not hold them all."""

    @abstractmethod
    def combine(self, other: Self) -> Self | None:
        """Combine this with a later worker's result. Either update this object, or return a new one."""


class Interceptor:
    """Hooks around a master's or a worker's computation. `pre` hooks run in order, and `post` hooks in reverse."""

    def pre_application(self, context: Any) -> None:
        """Called once in each process, before its first iteration."""

    def pre_iteration(self, context: Any) -> None:
        """Called before each `compute`. On the master, `worker_results` is already set."""

    def post_iteration(self, context: Any) -> None:
        """Called after each `compute`. `context.result` is the new result, which has not been sent yet."""

    def post_application(self, context: Any) -> None:
        """Called when the job ends, or `context.error` ends this process. Every hook runs, even if another raises."""
