"""Queries about applications and their attempts, and the reports that they return."""

from bisect import bisect_right
from collections.abc import Iterable
from functools import partial
from operator import itemgetter
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from clew.core.access.caller import USERS_AND_JOBS
from clew.core.access.decisions import may_modify, may_view, require_view
from clew.core.applications.lifecycle import ApplicationState, AttemptState, FinalStatus
from clew.core.applications.spec import Kind
from clew.core.applications.state import Application, Attempt
from clew.core.applications.task_state import TaskCounts
from clew.core.applications.warning_signal import WarningSignal
from clew.core.errors import AttemptNotFoundError, QueueNotFoundError
from clew.core.ids import AttemptId
from clew.core.queries.base import LongQuery, Query, QueryContext, Watch
from clew.core.queues.validation import full_path
from clew.core.resources import ZERO, Resource
from clew.core.results.outcomes import ResultsSummary
from clew.core.results.reports import summary
from clew.core.state import run_times
from clew.core.state.application_filter import ApplicationFilter, ApplicationOrder, ApplicationSort, SortKey
from clew.core.values import bit_sets, limits
from clew.core.values.steps import Steps, map_in_steps, scan_in_steps
from clew.core.values.units import FOREVER, SECOND

R = TypeVar("R")

HIDDEN = "N/A"
PAGE = 1_000
MAX_PAGE = 10_000
_APPLICATIONS_PER_STEP = 200
_sort_key = itemgetter(0)


class Usage(Struct, frozen=True):
    """What an application has consumed so far."""

    memory_mb_seconds: float
    vcore_seconds: float
    named_seconds: dict[str, float] = {}
    """For GPUs and other named resources."""


class ApplicationReport(Struct, frozen=True, kw_only=True):
    """An application's status. A time is 0 until that thing has happened.

    For a caller who may not view the application, private texts are `N/A` and private amounts are -1.
    """

    application_id: str
    name: str
    user: str
    queue: str
    application_type: str
    kind: Kind
    tags: tuple[str, ...]
    priority: int
    state: ApplicationState
    final_status: FinalStatus
    start_time: int
    """When it was submitted."""
    launch_time: int
    """When it was given its first container."""
    finish_time: int
    deadline: int | None
    tasks: int
    reservation_id: str | None
    diagnostics: str = HIDDEN
    exit_status: int | None = None
    """The exit status of the task or master that settled the outcome."""
    progress: float = 0.0
    command: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    containers: int = -1
    """The number of live containers."""
    used: Resource = Resource(-1, -1)
    pending: Resource = Resource(-1, -1)
    usage: Usage = Usage(-1, -1)
    preempted: Resource = ZERO
    """The total size of the containers that it has lost to preemption. This and the two counts are 0 if hidden."""
    preempted_containers: int = 0
    """How many containers it has lost to preemption, not counting masters."""
    preempted_masters: int = 0
    current_attempt_id: str | None = None
    host: str = HIDDEN
    rpc_port: int = -1
    tracking_url: str = HIDDEN
    original_tracking_url: str = HIDDEN
    client_token: str | None = HIDDEN
    """Null unless hidden: Clew issues no tokens for calls from clients to masters."""
    run_ms: int | None = None
    """From its first process's start until its last one exited, or until now. Null if none has started."""
    waiting_since: int | None = None
    """When its present wait began: for its attempt to start, or for more containers. Null if it is not waiting."""
    wait_ms: int | None = None
    """The length of its present wait. If it is not waiting, how long it waited for its first container.

    Null only from a 0.1.0 server.
    """
    outcome_container_id: str | None = None
    """Once it has ended: its last master, or the task that failed it, finished last or reached the time limit.

    If it was killed for another reason, this is its oldest running task.
    """
    task_counts: TaskCounts | None = None
    """How many of its tasks are in each state. Null if it has a master, or if hidden."""
    array: str | None = None
    """The indexes of its tasks, if it is an array."""
    keep_going: bool = False
    """Whether its other tasks go on when one fails, as they do in every array."""
    max_parallel: int | None = None
    results: ResultsSummary | None = None
    """Whether its containers' output and kept files are in the store. Null if none has any, or if hidden."""
    rerun_of: str | None = None
    """The application that it runs again."""
    unmet_dependencies: int = 0
    """How many other applications it still waits for. Meanwhile it is ACCEPTED, and its wait has not begun."""
    tasks_per_node: int | None = None
    nodes: tuple[str, ...] = ()
    """The only nodes that it may use, if it names any."""
    avoid_nodes: tuple[str, ...] = ()
    schedule_id: str | None = None
    """The schedule that submitted it."""
    scheduled_time: int | None = None
    """The time of the schedule's occurrence that it runs."""
    time_limit_ms: int | None = None
    """The time limit in force: the one that it asked for, or else its queue's."""
    signal: WarningSignal | None = None
    """How its containers are warned that they will be stopped."""
    kill_grace_ms: int | None = None
    """The time from TERM to KILL, if it asked for one."""
    image: str | None = None
    """The container image that its command runs in."""


class AttemptReport(Struct, frozen=True, kw_only=True):
    attempt_id: str
    state: AttemptState
    host: str
    rpc_port: int
    tracking_url: str
    diagnostics: str
    master_container_id: str | None
    start_time: int
    finish_time: int
    containers_granted: int
    run_ms: int | None = None
    """How long its tasks or its master have run, from the first start to the last exit. Null if none has started."""


class GetApplication(Query[ApplicationReport], frozen=True):
    """One application, live or finished."""

    application_id: str
    roles = USERS_AND_JOBS

    def answer(self, view: QueryContext) -> ApplicationReport:
        app = view.cluster.application(self.application_id)
        if view.caller.application_id:
            require_view(view.cluster, view.caller, app)
        return report(view, app)


class WaitForApplication(Watch[ApplicationReport], frozen=True):
    """Waits until an application has ended, and returns its report."""

    application_id: str
    roles = USERS_AND_JOBS

    def awaits(self, view: QueryContext) -> str | None:
        app = view.cluster.application(self.application_id)
        return app.id if app.live else None

    def answer(self, view: QueryContext) -> ApplicationReport:
        return GetApplication(self.application_id).answer(view)


class _ApplicationSearch(LongQuery[R], frozen=True, kw_only=True):
    """The filters that listing and counting share. An application must pass every filter that is set."""

    states: tuple[ApplicationState, ...] = ()
    final_statuses: tuple[FinalStatus, ...] = ()
    types: tuple[str, ...] = ()
    users: tuple[str, ...] = ()
    queues: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    node: str | None = None
    """It has had a container on this node at some time."""
    running_on: str | None = None
    """It has a live container on this node."""
    waiting: bool = False
    """It waits for resources: to start, or for more containers. One that awaits dependencies does not yet."""
    search: str | None = None
    """Part of the name or the id, in any case."""
    since: int | None = None
    until: int | None = None
    """With `since`, a time range that the application's life must overlap."""
    name: str | None = None
    """The whole name, in any case."""
    modifiable: bool = False
    """It is live, and the caller may kill it."""

    def _filter(self, view: QueryContext) -> ApplicationFilter:
        for time in (self.since, self.until):
            limits.require_range(time, "A time in milliseconds", -FOREVER, FOREVER)
        for names in (self.types, self.users, self.queues, self.tags):
            limits.require_count(names, "values in a filter", 100)
        return ApplicationFilter(
            states=self.states,
            final_statuses=self.final_statuses,
            types=tuple(each.lower() for each in self.types),
            users=self.users,
            queues=tuple(_queue_path(view, name) for name in self.queues),
            tags=tuple(tag.lower() for tag in self.tags),
            node=self.node,
            running=None if self.running_on is None else _applications_on(view, self.running_on),
            waiting=self.waiting,
            search=self.search.lower() if self.search else None,
            since=self.since,
            until=self.until,
            name=None if self.name is None else self.name.lower(),
            live_and=partial(may_modify, view.cluster, view.caller) if self.modifiable else None,
        )


class ListApplications(_ApplicationSearch[list[ApplicationReport]], frozen=True, kw_only=True):
    """One page of the applications that pass every filter given, newest first by default.

    For the next page, name the last application of this one in `before`. For the previous page, name the first, and
    flip `reverse`.
    """

    order: ApplicationOrder = ApplicationOrder.SUBMITTED
    reverse: bool = False
    before: str | None = None
    """The page starts after this application, in the order of the list."""
    limit: int = PAGE

    def steps(self, view: QueryContext) -> Steps[list[ApplicationReport]]:
        limits.require_range(self.limit, "The page's size", 1, MAX_PAGE)
        cluster, wanted, sort = view.cluster, self._filter(view), ApplicationSort(self.order, self.reverse, view.now)
        after = sort.key(cluster.application(self.before)) if self.before else None
        recent, active = cluster.finished_store.recent_applications(), list(cluster.applications.values())
        # Keyed by id, because an application can finish and be archived between two steps.
        found: dict[str, tuple[SortKey, Application]] = {}

        def collect(apps: Iterable[Application]) -> None:
            for app in filter(wanted.matches, apps):
                key = sort.key(app)
                if after is None or key > after:
                    found[app.id] = key, app
            if len(found) > 2 * self.limit:
                for _, app in sorted(found.values(), key=_sort_key)[self.limit :]:
                    del found[app.id]

        # The cluster keeps its applications in order of submission, so that order needs no full scan.
        presorted = self.order is ApplicationOrder.SUBMITTED
        if presorted and not self.reverse:
            active.reverse()
        first = bisect_right(active, after, key=sort.key) if presorted and after else 0
        for start in range(first, len(active), _APPLICATIONS_PER_STEP):
            collect(active[start : start + _APPLICATIONS_PER_STEP])
            yield
            if presorted and len(found) >= self.limit:
                break
        if wanted.can_match_retired:
            collect(recent)
            for app in cluster.finished_store.archived_applications(wanted, sort, after, self.limit):
                collect([app])
                yield
        page = sorted(found.values(), key=_sort_key)[: self.limit]
        return (yield from map_in_steps(lambda app: report(view, app), (app for _, app in page)))


class CountApplications(_ApplicationSearch[int], frozen=True, kw_only=True):
    """How many applications pass every filter given."""

    limit: int | None = None
    """Stop counting here. This bounds the cost on a long history."""

    def steps(self, view: QueryContext) -> Steps[int]:
        limits.require_range(self.limit, "The limit", 1, FOREVER)
        wanted, store, limit = self._filter(view), view.cluster.finished_store, self.limit or FOREVER
        # All three sources are read in one step, so an application that finishes meanwhile is counted once.
        in_memory, archived = list(view.cluster.applications.values()), 0
        if wanted.can_match_retired:
            in_memory += store.recent_applications()
            archived = store.count_archived_applications(wanted, limit)
        counts = yield from scan_in_steps(lambda apps: [sum(map(wanted.matches, apps))], in_memory)
        return min(archived + sum(counts), limit)


class GetAttempt(Query[AttemptReport], frozen=True):
    """One attempt."""

    attempt_id: str
    roles = USERS_AND_JOBS

    def answer(self, view: QueryContext) -> AttemptReport:
        return _attempt_report(view, *viewable_attempt(view, self.attempt_id))


class ListAttempts(Query[list[AttemptReport]], frozen=True):
    """An application's attempts, oldest first."""

    application_id: str
    roles = USERS_AND_JOBS

    def answer(self, view: QueryContext) -> list[AttemptReport]:
        app = viewable(view, self.application_id)
        return [_attempt_report(view, app, attempt) for attempt in app.attempts]


def viewable(view: QueryContext, application_id: str) -> Application:
    app = view.cluster.application(application_id)
    require_view(view.cluster, view.caller, app)
    return app


def viewable_attempt(view: QueryContext, attempt_id: str) -> tuple[Application, Attempt]:
    parsed = AttemptId(attempt_id)
    app = viewable(view, parsed.application_id)
    for attempt in app.attempts:
        if attempt.id == parsed:
            return app, attempt
    raise AttemptNotFoundError(f"There is no {attempt_id}. `clew app attempts {app.id}` shows which exist.")


def report(view: QueryContext, app: Application) -> ApplicationReport:
    spec = app.spec
    public = ApplicationReport(
        application_id=app.id,
        name=app.name,
        user=app.user,
        queue=app.queue,
        application_type=spec.application_type,
        kind=spec.kind,
        tags=spec.tags,
        priority=app.priority,
        state=app.state,
        final_status=app.final_status,
        start_time=app.start_time,
        launch_time=app.launch_time,
        finish_time=app.finish_time,
        deadline=app.deadline,
        time_limit_ms=app.time_limit_ms,
        tasks=app.task_count,
        reservation_id=spec.reservation_id,
        run_ms=run_times.of_span(app, app.run, view.now),
        waiting_since=app.waiting_since,
        wait_ms=app.wait_ms(view.now),
        unmet_dependencies=app.unmet_dependencies,
        array=spec.array,
        keep_going=spec.independent,
        max_parallel=spec.max_parallel,
        rerun_of=app.rerun_of,
        schedule_id=app.schedule_id,
        scheduled_time=app.scheduled_time,
    )
    if not may_view(view.cluster, view.caller, app):
        return public
    attempt = app.attempts[-1] if app.attempts else None
    consumed = app.consumption(view.now)
    url = attempt.tracking_url if attempt else ""
    leader = view.cluster.leader
    return replace(
        public,
        diagnostics=app.diagnostics,
        exit_status=app.exit_status,
        progress=_progress(view, app),
        command=spec.launch.command,
        image=spec.launch.image,
        labels=spec.labels,
        signal=spec.signal,
        kill_grace_ms=spec.kill_grace_ms,
        tasks_per_node=spec.tasks_per_node,
        nodes=spec.nodes,
        avoid_nodes=spec.avoid_nodes,
        containers=len(app.containers),
        used=app.used,
        pending=app.pending,
        usage=Usage(
            consumed.memory_mb / SECOND, consumed.vcores / SECOND, {name: n / SECOND for name, n in consumed.named}
        ),
        preempted=app.preempted,
        preempted_containers=app.preempted_containers,
        preempted_masters=app.preempted_masters,
        current_attempt_id=attempt.id if attempt else None,
        host=(attempt.host or "") if attempt else "",
        rpc_port=attempt.rpc_port if attempt else -1,
        tracking_url=url or (f"{leader.url}/apps/{app.id}" if leader else ""),
        original_tracking_url=url,
        client_token=None,
        results=summary(view.cluster, app),
        outcome_container_id=None if app.live else app.outcome_container_id,
        task_counts=app.task_counts() if spec.kind is Kind.TASKS else None,
    )


def _progress(view: QueryContext, app: Application) -> float:
    if app.state is ApplicationState.FINISHED:
        return 1.0
    if app.spec.kind is Kind.TASKS:
        tasks = app.tasks
        ended = bit_sets.count(tasks.failed) + bit_sets.count(tasks.killed) if app.spec.independent else 0
        return (tasks.succeeded + ended) / app.task_count
    return view.volatile.progress.get(app.attempt.id, app.progress) if app.live and app.attempts else app.progress


def _attempt_report(view: QueryContext, app: Application, attempt: Attempt) -> AttemptReport:
    return AttemptReport(
        attempt_id=attempt.id,
        state=attempt.state,
        host=attempt.host or "",
        rpc_port=attempt.rpc_port,
        tracking_url=attempt.tracking_url,
        diagnostics=attempt.diagnostics,
        master_container_id=attempt.master_container_id,
        start_time=attempt.start_time,
        finish_time=attempt.finish_time,
        containers_granted=attempt.granted,
        run_ms=run_times.of_span(app, attempt.run, view.now),
    )


def _queue_path(view: QueryContext, name: str) -> str:
    """The full path of a queue, which may have been removed since its applications ran."""
    try:
        return view.cluster.queues.named(name).path
    except QueueNotFoundError:
        return full_path(name)


def _applications_on(view: QueryContext, node_name: str) -> frozenset[str]:
    """The ids of the applications that have a live container on the node."""
    node = view.cluster.nodes.get(node_name)
    return frozenset(view.cluster.containers[each].application_id for each in (node.containers if node else ()))
