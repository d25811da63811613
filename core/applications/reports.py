"""What is told of applications and their attempts."""

from bisect import bisect_left
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from clew.core.access.caller import PEOPLE_AND_JOBS
from clew.core.access.decisions import may_view, require_view
from clew.core.applications.lifecycle import LIVE_STATES, ApplicationState, AttemptState, FinalStatus
from clew.core.applications.spec import Kind
from clew.core.applications.state import Application, Attempt
from clew.core.errors import AttemptNotFoundError, QueueNotFoundError
from clew.core.ids import AttemptId
from clew.core.queries.base import LongQuery, Query, QueryContext, Watch
from clew.core.queues.validation import full_path
from clew.core.resources import ZERO, Resource
from clew.core.state.application_filter import ApplicationFilter
from clew.core.values import limits
from clew.core.values.steps import Steps, mapped
from clew.core.values.units import FOREVER, SECOND

HIDDEN = "N/A"
PAGE = 1_000
MAX_PAGE = 10_000
_SEARCHED_AT_ONCE = 200
_position = attrgetter("position")


class Usage(Struct, frozen=True):
    """What an application has consumed so far."""

    memory_mb_seconds: float
    vcore_seconds: float
    named_seconds: dict[str, float] = {}
    """For GPUs and other named resources."""


class ApplicationReport(Struct, frozen=True, kw_only=True):
    """For a caller who may not view the application, texts are `N/A` and amounts are -1. A time not yet come is 0."""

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
    """Of the task or master that settled the outcome."""
    progress: float = 0.0
    command: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    containers: int = -1
    """How many are live."""
    used: Resource = Resource(-1, -1)
    pending: Resource = Resource(-1, -1)
    usage: Usage = Usage(-1, -1)
    preempted: Resource = ZERO
    """The sum of the containers that it has lost to preemption. Nothing, like the two counts, if it is hidden."""
    preempted_containers: int = 0
    """How many of those were not its masters."""
    preempted_masters: int = 0
    current_attempt_id: str | None = None
    host: str = HIDDEN
    rpc_port: int = -1
    tracking_url: str = HIDDEN
    original_tracking_url: str = HIDDEN
    client_token: str | None = HIDDEN
    """None for those who may view: Clew issues no tokens for calls from clients to masters."""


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


class GetApplication(Query[ApplicationReport], frozen=True):
    """One application, live or finished."""

    application_id: str
    roles = PEOPLE_AND_JOBS

    def answer(self, view: QueryContext) -> ApplicationReport:
        app = view.cluster.application(self.application_id)
        if view.caller.application_id:
            require_view(view.cluster, view.caller, app)
        return report(view, app)


class WaitForApplication(Watch[ApplicationReport], frozen=True):
    """One application, as soon as it has ended."""

    application_id: str
    roles = PEOPLE_AND_JOBS

    def awaits(self, view: QueryContext) -> str | None:
        app = view.cluster.application(self.application_id)
        return app.id if app.live else None

    def answer(self, view: QueryContext) -> ApplicationReport:
        return GetApplication(self.application_id).answer(view)


class ListApplications(LongQuery[list[ApplicationReport]], frozen=True, kw_only=True):
    """The applications that pass every filter given, newest first. For the next page, name the last one in `before`."""

    states: tuple[ApplicationState, ...] = ()
    final_statuses: tuple[FinalStatus, ...] = ()
    types: tuple[str, ...] = ()
    users: tuple[str, ...] = ()
    queues: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    node: str | None = None
    search: str | None = None
    """Part of the name or the id, in any case."""
    since: int | None = None
    until: int | None = None
    """With `since`, a span of time during some part of which the application existed."""
    before: str | None = None
    limit: int = PAGE

    def steps(self, view: QueryContext) -> Steps[list[ApplicationReport]]:
        cluster = view.cluster
        limits.require_range(self.limit, "The page's size", 1, MAX_PAGE)
        for time in (self.since, self.until):
            limits.require_range(time, "A time in milliseconds", -FOREVER, FOREVER)
        for names in (self.types, self.users, self.queues, self.tags):
            limits.require_count(names, "values in a filter", 100)
        before = cluster.application(self.before).position if self.before else FOREVER
        wanted = self._filter(view)
        recent, live = cluster.finished_store.recent_applications(), list(cluster.applications.values())
        del live[bisect_left(live, before, key=_position) :]
        found: dict[str, Application] = {}
        while live and len(found) < self.limit:
            found |= {app.id: app for app in live[-_SEARCHED_AT_ONCE:] if wanted.matches(app)}
            del live[-_SEARCHED_AT_ONCE:]
            yield
        if not self.states or not LIVE_STATES.issuperset(self.states):
            found |= {app.id: app for app in recent if app.position < before and wanted.matches(app)}
            for app in cluster.finished_store.archived_applications(wanted, before, self.limit):
                found[app.id] = app
                yield
        newest = sorted(found.values(), key=_position, reverse=True)[: self.limit]
        return (yield from mapped(lambda app: report(view, app), newest))

    def _filter(self, view: QueryContext) -> ApplicationFilter:
        return ApplicationFilter(
            states=self.states,
            final_statuses=self.final_statuses,
            types=tuple(each.lower() for each in self.types),
            users=self.users,
            queues=tuple(_path(view, name) for name in self.queues),
            tags=tuple(tag.lower() for tag in self.tags),
            node=self.node,
            search=self.search.lower() if self.search else None,
            since=self.since,
            until=self.until,
        )


class GetAttempt(Query[AttemptReport], frozen=True):
    """One attempt."""

    attempt_id: str
    roles = PEOPLE_AND_JOBS

    def answer(self, view: QueryContext) -> AttemptReport:
        return _attempt_report(viewable_attempt(view, self.attempt_id)[1])


class ListAttempts(Query[list[AttemptReport]], frozen=True):
    """An application's attempts, oldest first."""

    application_id: str
    roles = PEOPLE_AND_JOBS

    def answer(self, view: QueryContext) -> list[AttemptReport]:
        return [_attempt_report(attempt) for attempt in viewable(view, self.application_id).attempts]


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
        tasks=spec.tasks,
        reservation_id=spec.reservation_id,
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
        labels=spec.labels,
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
    )


def _progress(view: QueryContext, app: Application) -> float:
    if app.state is ApplicationState.FINISHED:
        return 1.0
    if app.spec.kind is Kind.TASKS:
        return app.tasks.succeeded / app.spec.tasks
    return view.volatile.progress.get(app.attempt.id, app.progress) if app.live and app.attempts else app.progress


def _attempt_report(attempt: Attempt) -> AttemptReport:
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
    )


def _path(view: QueryContext, name: str) -> str:
    """History may hold queues that are gone."""
    try:
        return view.cluster.queues.named(name).path
    except QueueNotFoundError:
        return full_path(name)
