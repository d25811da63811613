"""What a user writes, and what it is given. `M` is the type of the master's result, and `W` of a worker's."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, Self, TypeVar

from clew.iterative.splits import Split

M = TypeVar("M")
W = TypeVar("W")


@dataclass(kw_only=True)
class Context(Generic[M]):
    """What both sides know. A process keeps one context for all its iterations."""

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
    """What this side's `compute` last returned in this process."""
    error: BaseException | None = None
    """In `post_application`, what is ending this process early."""

    @property
    def is_first_iteration(self) -> bool:
        return self.current_iteration == 1


@dataclass(kw_only=True)
class WorkerContext(Context[M]):
    splits: tuple[Split, ...] = ()
    reading: tuple[Split, int, str] | None = field(default=None, init=False, repr=False)
    """While `lines` is under way: the split, the number of the line in it, and the line."""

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
    """In worker order. `Combinable` results have been folded into one."""
    worker_ids: list[int] = field(default_factory=list)
    """Whose results those are: every worker's, unless the job goes on without stragglers."""
    halted: bool = False

    def halt(self) -> None:
        """Make this iteration the last."""
        self.halted = True


class WorkerComputable(ABC, Generic[M, W]):
    """Made once in each worker's process, with no arguments."""

    @abstractmethod
    def compute(self, context: WorkerContext[M]) -> W:
        """After a failure, this is called again for iterations that it has already seen."""


class LoadingWorker(WorkerComputable[M, W]):
    """A worker that keeps its data in memory."""

    @abstractmethod
    def load(self, context: WorkerContext[M]) -> None:
        """Called before the first `compute` of each process, whichever iteration that is."""


class MasterComputable(ABC, Generic[M, W]):
    """Made once in each master's process, with no arguments."""

    @abstractmethod
    def compute(self, context: MasterContext[M, W]) -> M:
        """Only the result is checkpointed, so put in it all that the next iteration needs."""


class Combinable(ABC):
    """A worker's result that is folded into the earlier workers' as it arrives, so the master need not hold all."""

    @abstractmethod
    def combine(self, other: Self) -> Self | None:
        """Take in a later worker's result: either update this one, or return a new one."""


class Interceptor:
    """Hooks around one side's work. `pre` hooks run in the order listed, and `post` hooks in reverse."""

    def pre_application(self, context: Any) -> None:
        """Once in each process, before its first iteration."""

    def pre_iteration(self, context: Any) -> None:
        """On the master, `worker_results` is already there."""

    def post_iteration(self, context: Any) -> None:
        """`context.result` is the new result, which has not been sent yet."""

    def post_application(self, context: Any) -> None:
        """When the job has ended, or `context.error` ends this process. Each runs, even if another raises."""
