"""The state of an application and of its attempts. Only events change it."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from msgspec import Struct, field

from clew.core.applications.ask_state import Ask
from clew.core.applications.asks import Purpose
from clew.core.applications.dependency_state import Dependencies
from clew.core.applications.layout_state import GangNode
from clew.core.applications.lifecycle import (
    ACTIVE_ATTEMPT_STATES,
    LIVE_STATES,
    ApplicationState,
    AttemptState,
    FinalStatus,
)
from clew.core.applications.retry_state import TIMER_PREFIX, Failure, Retries, unit_of
from clew.core.applications.spec import ApplicationSpec, Kind
from clew.core.applications.task_state import TaskCounts, Tasks, TaskState
from clew.core.containers.state import Container
from clew.core.errors import NotFoundError
from clew.core.resources import ZERO, Resource
from clew.core.results.outcomes import ResultsTotals
from clew.core.values import bit_sets


class RunSpan(Struct):
    """From the first start to the last exit of some containers' processes, by their application's clock."""

    start: int | None = None
    end: int = 0
    running: int = 0
    """How many of the containers have started and not ended."""


class Attempt(Struct):
    id: str
    number: int
    state: AttemptState
    start_time: int
    finish_time: int = 0
    master_container_id: str | None = None
    host: str | None = None
    """Set, with the port and the URL, when the master registers."""
    rpc_port: int = -1
    tracking_url: str = ""
    gang_address: tuple[str, int] | None = None
    """Task 0's host, and a free port there."""
    diagnostics: str = ""
    counted: bool = False
    """Whether its failure counts toward the application's `max_attempts`."""
    granted: int = 0
    run: RunSpan = field(default_factory=RunSpan)
    """Covers its tasks or its master. Workers are left out, since they can outlive it."""

    @property
    def is_active(self) -> bool:
        return self.state in ACTIVE_ATTEMPT_STATES


class Application(Struct, eq=False):
    id: str
    user: str
    spec: ApplicationSpec
    sealed_env: bytes
    request_id: str | None
    digest: str
    state: ApplicationState
    position: int
    start_time: int
    tasks: Tasks
    queue: str = ""
    priority: int = 0
    max_attempts: int = 1
    deadline: int | None = None
    launch_time: int = 0
    """When it was first granted a container. From then on it counts toward the limits on running applications."""
    attempts: list[Attempt] = []
    asks: dict[str, Ask] = {}
    blacklist: tuple[str, ...] = ()
    containers: dict[str, Container] = {}
    """Its live containers. Those that have ended are in the finished store."""
    nodes: dict[str, None] = {}
    """Every node on which it has had a container."""
    used: Resource = ZERO
    pending: Resource = ZERO
    consumed: Resource = ZERO
    """Resource-milliseconds up to `consumed_until`."""
    consumed_until: int = 0
    preempted: Resource = ZERO
    """The sum of the containers that it has lost to preemption."""
    preempted_containers: int = 0
    """How many containers other than masters it has lost to preemption."""
    preempted_masters: int = 0
    progress: float = 0.0
    checkpoint: str | None = None
    final_status: FinalStatus = FinalStatus.UNDEFINED
    diagnostics: str = ""
    exit_status: int | None = None
    finish_time: int = 0
    changed: int = 0
    """The position at which it, or one of its containers, last changed."""
    retries: Retries | None = None
    skipped_ms: int = 0
    """How far the cluster's time has stepped since `start_time`."""
    skipped_running_ms: int = 0
    """How far the cluster's time has stepped since `launch_time`."""
    run: RunSpan = field(default_factory=RunSpan)
    outcome_container_id: str | None = None
    """The container that settled the outcome. While the application is live, the last one that finished."""
    dependencies: Dependencies | None = None
    capped_tasks: dict[str, int] | None = None
    """If it has `tasks_per_node` and is not a gang, how many live containers it has on each node."""
    gang_nodes: dict[str, GangNode] | None = None
    """While a gang has containers, where it was placed."""
    results: ResultsTotals | None = None
    """As of when it left the live state. `totals_of` gives them as they are now."""
    schedule_id: str | None = None
    scheduled_time: int | None = None
    time_limit_ms: int | None = None
    """The time limit in force: the one that it asked for, or else its queue's."""

    @property
    def awaits_dependencies(self) -> bool:
        return self.dependencies is not None and not self.dependencies.met_time and self.live

    @property
    def unmet_dependencies(self) -> int:
        return len(self.dependencies.unmet) if self.dependencies and self.live else 0

    @property
    def eligible_time(self) -> int:
        """When it began to wait for resources: on submission, or once its dependencies were met. 0 until then."""
        return self.dependencies.met_time if self.dependencies else self.start_time

    rerun_of: str | None = None

    @property
    def lifetime_start(self) -> int:
        """The time from which its lifetime counts. It is meaningless while the application awaits dependencies."""
        return self.eligible_time + self.skipped_ms - (self.dependencies.skipped_ms if self.dependencies else 0)

    @property
    def time_limit_start(self) -> int:
        """The time from which the time limit of an application with a master counts, or 0 until it has run."""
        return self.launch_time + self.skipped_running_ms

    @property
    def name(self) -> str:
        command = self.spec.launch.command
        return self.spec.name or (PurePosixPath(command[0]).name[:256] if command else "N/A")

    @property
    def live(self) -> bool:
        return self.state in LIVE_STATES

    @property
    def attempt(self) -> Attempt:
        return self.attempts[-1]

    @property
    def waiting_since(self) -> int | None:
        """When its present wait began: for its attempt to start, or for more containers. None if it is not waiting."""
        if self.state is ApplicationState.ACCEPTED:
            return self.attempt.start_time if len(self.attempts) > 1 else self.eligible_time or None
        return min((ask.since for ask in self.asks.values() if ask.pending), default=None) if self.pending else None

    def wait_ms(self, now: int) -> int:
        """The length of its present wait. If it is not waiting, how long it waited for its first container."""
        if (since := self.waiting_since) is not None:
            return now - since
        return self.eligible_time and (self.launch_time or self.finish_time or self.eligible_time) - self.eligible_time

    @property
    def retry_timer(self) -> str:
        return TIMER_PREFIX + self.id

    def tasks_on(self, node: str) -> int:
        """How many of its tasks count toward `tasks_per_node` on a node. A gang that waits has none."""
        return self.capped_tasks.get(node, 0) if self.capped_tasks else 0

    def failures_of(self, container: Container) -> Sequence[Failure]:
        """The recorded failures of the unit that the container runs: its task, gang or master, or all the workers."""
        return self.retries.failures.get(unit_of(container, gang=self.spec.gang), ()) if self.retries else ()

    def is_backing_off(self, ask: Ask) -> bool:
        return self.retries is not None and self.retries.delay is not None and ask.purpose is not Purpose.INCREASE

    @property
    def task_count(self) -> int:
        """How many tasks it has. A rerun may have fewer than its spec."""
        return len(self.spec.task_indexes) - bit_sets.count(self.tasks.omitted)

    def task_counts(self) -> TaskCounts:
        tasks = self.tasks
        failed = bit_sets.count(tasks.failed)
        rest = self.task_count - tasks.succeeded - failed
        if not self.live:
            return TaskCounts(0, 0, tasks.succeeded, failed, rest)
        running, killed = len(self.containers), bit_sets.count(tasks.killed)
        return TaskCounts(rest - running - killed, running, tasks.succeeded, failed, killed)

    def task_masks(self) -> dict[TaskState, int]:
        """For each state, a number with one bit set for the ordinal of each task that is in it."""
        tasks, indexes = self.tasks, self.spec.task_indexes
        if self.spec.kind is not Kind.TASKS:
            return dict.fromkeys(TaskState, 0)
        every = ((1 << len(indexes)) - 1) & ~bit_sets.to_mask(tasks.omitted)
        failed, killed = bit_sets.to_mask(tasks.failed), bit_sets.to_mask(tasks.killed)
        running = bit_sets.mask_of(indexes.ordinal(each.task or 0) for each in self.containers.values())
        waiting = (every >> tasks.fresh << tasks.fresh) & ~killed | bit_sets.mask_of(map(indexes.ordinal, tasks.again))
        succeeded = every & ~(waiting | running | failed | killed)
        if not self.live:
            waiting, running, killed = 0, 0, killed | waiting | running
        return dict(zip(TaskState, (waiting, running, succeeded, failed, killed), strict=True))

    def task_state(self, index: int) -> TaskState:
        ordinal = self.spec.task_indexes.ordinal(index)
        return next(state for state, mask in self.task_masks().items() if mask >> ordinal & 1)

    def require_task(self, index: int) -> None:
        if self.spec.kind is not Kind.TASKS:
            raise NotFoundError(f"{self.id} has a master, and no tasks. See `clew container list {self.id}`.")
        indexes = self.spec.task_indexes
        if index not in indexes or bit_sets.has(self.tasks.omitted, indexes.ordinal(index)):
            raise NotFoundError(f"{self.id} has no task {index}. `clew app tasks {self.id}` shows which it has.")

    def container_of_task(self, index: int) -> Container | None:
        """The task's live container."""
        return next((each for each in self.containers.values() if each.task == index), None)

    def forget_failures(self, index: int) -> None:
        """Drop the record of a task's failures, now that it has ended."""
        self.tasks.forget(index)
        if self.retries:
            self.retries.failures.pop(index, None)

    def consumption(self, now: int) -> Resource:
        return self.consumed + self.used * (now - self.consumed_until)
