"""Queries about containers, and the reports that they return."""

import heapq
from itertools import islice
from operator import attrgetter

from msgspec import Struct

from clew.core.access.caller import USERS_AND_JOBS
from clew.core.access.decisions import may_view
from clew.core.applications.asks import Purpose
from clew.core.applications.reports import MAX_PAGE, PAGE, ApplicationReport, GetApplication, viewable, viewable_attempt
from clew.core.applications.state import Application
from clew.core.applications.warning_signal import WarningCause
from clew.core.containers.lifecycle import COMPLETE, ContainerPhase, ContainerState
from clew.core.containers.state import Container
from clew.core.formats.versions import level_of
from clew.core.queries.base import LongQuery, Query, QueryContext, Watch
from clew.core.resources import Resource
from clew.core.results.decisions import results_of
from clew.core.results.outcomes import Results
from clew.core.state import run_times
from clew.core.values import limits
from clew.core.values.steps import Steps, map_in_steps, scan_in_steps
from clew.core.values.units import FOREVER

CHANGES_PAGE = 5_000
"""The default number of containers in a page of changes."""
_PAGE_DIAGNOSTICS = 2**22
"""A page of changes ends early once its containers' diagnostics total this many characters."""
_changed = attrgetter("changed")


class ContainerReport(Struct, frozen=True, kw_only=True, gc=False):
    container_id: str
    application_id: str
    attempt_id: str
    purpose: Purpose
    key: str
    """The key of the ask that it was granted for."""
    task: int | None
    state: ContainerState
    phase: ContainerPhase
    allocated_resource: Resource
    """During a resize, the larger of its two sizes."""
    assigned_node: str | None
    host: str | None
    priority: int
    start_time: int
    finish_time: int
    exit_status: int | None
    diagnostics: str
    log_url: str
    memory_mb: int
    """The memory that it is using now."""
    peak_memory_mb: int
    version: int
    """Incremented by each change of size."""
    resizing_to: Resource | None
    """The size of a resize that is waiting for free capacity, or for the node to confirm it."""
    resize_problem: str
    """Why the last resize did not happen."""
    preempt_at: int | None
    """When it will be preempted."""
    cpu_ms: int | None = None
    """The CPU time that its whole process tree has used. Null if it was not measured."""
    node_fault: bool = False
    """It could not be started because of a fault in its node."""
    run_ms: int | None = None
    """How long its processes ran, or have run so far. Null if it has not started."""
    ordinal: int = 0
    """Its index among all its application's containers: the `skip` at which `ListContainers` returns it."""
    results: Results | None = None
    """Whether its output and kept files are in the store. Null until it ends, and if there is no store."""
    restart_count: int = 0
    """How many times its task, gang or master was restarted before it."""
    time_limit_at: int | None = None
    """When it reaches its time limit. Null once it has ended."""
    warned_of: tuple[WarningCause, ...] = ()
    """The causes for which its application's signal was ordered."""


class GetContainer(Query[ContainerReport], frozen=True):
    """One container, live or finished."""

    container_id: str
    roles = USERS_AND_JOBS

    def answer(self, view: QueryContext) -> ContainerReport:
        container = view.cluster.container(self.container_id)
        return report(view, viewable(view, container.application_id), container)


class ListContainers(LongQuery[list[ContainerReport]], frozen=True):
    """The containers of an application or of one attempt, live and finished, oldest first.

    New containers are only appended, so `skip` is a stable cursor.
    """

    owner_id: str
    """An application id or an attempt id."""
    skip: int = 0
    limit: int = PAGE
    task: int | None = None
    """Only the containers of the task with this index."""
    roles = USERS_AND_JOBS

    def steps(self, view: QueryContext) -> Steps[list[ContainerReport]]:
        limits.require_range(self.skip, "The number to skip", 0, FOREVER)
        limits.require_range(self.limit, "The page's size", 1, MAX_PAGE)
        if self.owner_id.startswith("appattempt"):
            app, attempt = viewable_attempt(view, self.owner_id)
            earlier = sum(each.granted for each in app.attempts if each.number < attempt.number)
            numbers = range(earlier, earlier + attempt.granted)
        else:
            app = viewable(view, self.owner_id)
            numbers = range(sum(each.granted for each in app.attempts))
        store, page = view.cluster.finished_store, slice(self.skip, self.skip + self.limit)
        if self.task is None:
            containers = store.container_page(app, numbers[page])
        else:
            app.require_task(self.task)
            containers = iter([each for each in store.tries_of_task(app, self.task) if each.number in numbers][page])
        found = []
        for container in containers:
            found.append(report(view, app, container))
            yield
        return found


class ListLiveContainers(LongQuery[list[ContainerReport]], frozen=True):
    """The containers of an attempt that have not ended, oldest first."""

    attempt_id: str
    limit: int | None = None
    roles = USERS_AND_JOBS

    def steps(self, view: QueryContext) -> Steps[list[ContainerReport]]:
        app, attempt = viewable_attempt(view, self.attempt_id)
        containers = islice((each for each in app.containers.values() if each.attempt_id == attempt.id), self.limit)
        reports = yield from map_in_steps(lambda container: report(view, app, container), containers)
        return [each for each in reports if each.phase is not COMPLETE]


class ListNodeContainers(LongQuery[list[ContainerReport]], frozen=True):
    """The live containers on a node, oldest first. Those of applications that the caller may not view are left out."""

    node: str

    def steps(self, view: QueryContext) -> Steps[list[ContainerReport]]:
        cluster, found = view.cluster, []
        containers = [cluster.containers[each] for each in cluster.node(self.node).containers]
        for container, app in [(each, cluster.applications[each.application_id]) for each in containers]:
            if may_view(cluster, view.caller, app):
                found.append(report(view, app, container))
            yield
        return found


class ApplicationChanges(Struct, frozen=True):
    application: ApplicationReport
    containers: list[ContainerReport]
    """The containers that changed, as they are now."""
    position: int
    """Send this as `after` in the next call."""
    more: bool = False
    """Whether there were more changes than fit in this page, even if the application has ended."""


class WatchApplication(Watch[ApplicationChanges], LongQuery[ApplicationChanges], frozen=True):
    """An application, and those of its containers that changed after a position."""

    application_id: str
    after: int = 0
    limit: int | None = None
    """The page size, by default 5,000. A 0.1.0 caller that sets none is sent every change at once."""
    roles = USERS_AND_JOBS

    def awaits(self, view: QueryContext) -> str | None:
        app = viewable(view, self.application_id)
        return app.id if app.changed <= self.after and app.id in view.cluster.applications else None

    def steps(self, view: QueryContext) -> Steps[ApplicationChanges]:
        app, application = viewable(view, self.application_id), GetApplication(self.application_id).answer(view)
        page = yield from changed_since(view, app, self.after, self.limit)
        return ApplicationChanges(application, page.containers, page.position, page.more)


class ChangePage(Struct, frozen=True):
    containers: list[ContainerReport]
    """Oldest first."""
    position: int
    more: bool


def changed_since(view: QueryContext, app: Application, after: int, limit: int | None) -> Steps[ChangePage]:
    """The containers whose last change is after the position, up to the position of the page.

    A container that changes again while the page is being made is left for the next call, so none is returned twice.
    """
    limits.require_range(limit, "The page's size", 1, MAX_PAGE)
    # Callers of 0.1.0 stop at the first reply that shows a finished application, and assume that it is complete.
    limit = limit or (CHANGES_PAGE if level_of(view.caller.version) >= 2 else FOREVER)
    after, until = max(after, 0), view.cluster.position
    if app.changed <= after:
        return ChangePage([], until, more=False)
    ended = view.cluster.finished_store.containers(app.id, after)
    live = yield from scan_in_steps(
        lambda some: [c for c in some if after < c.changed <= until], app.containers.values()
    )
    live.sort(key=_changed)
    reports: dict[int, ContainerReport] = {}
    reached, text, more = after, 0, False
    for container in heapq.merge(ended, (each for each in live if each.changed <= until), key=_changed):
        if container.changed <= until:
            if more := container.changed > reached and (len(reports) >= limit or text >= _PAGE_DIAGNOSTICS):
                break
            reports[container.number], reached = report(view, app, container), container.changed
            text += len(container.diagnostics) if limit < FOREVER else 0
        yield
    return ChangePage([reports[number] for number in sorted(reports)], reached if more else until, more)


def report(view: QueryContext, app: Application, container: Container) -> ContainerReport:
    cluster, live = view.cluster, container.phase is not COMPLETE
    memory_mb, peak = view.volatile.memory_mb.get(container.id, (0, 0)) if live else (0, container.peak_memory_mb)
    node = cluster.nodes.get(container.node or "")
    resizing_to = container.resize.target if container.resize and live else None
    if waiting := app.asks.get(container.id):
        resizing_to = container.resource + waiting.demand.resource
    running = ContainerState.RUNNING if container.started else ContainerState.NEW
    return ContainerReport(
        container_id=container.id,
        application_id=container.application_id,
        attempt_id=container.attempt_id,
        purpose=container.purpose,
        key=container.key,
        task=container.task,
        state=running if live else ContainerState.COMPLETE,
        phase=container.phase,
        allocated_resource=container.resource,
        assigned_node=container.node,
        host=node.description.host if node else None,
        priority=container.priority,
        start_time=container.start_time,
        finish_time=container.finish_time,
        exit_status=container.exit_status,
        diagnostics=container.diagnostics,
        log_url=f"{cluster.leader.url}/v1/containers/{container.id}/log" if cluster.leader else "",
        memory_mb=memory_mb,
        peak_memory_mb=peak,
        version=container.version,
        resizing_to=resizing_to,
        resize_problem=container.resize_problem,
        preempt_at=container.preemption.stop_at if container.preemption and live else None,
        restart_count=container.restarts,
        time_limit_at=container.deadline if live else None,
        warned_of=tuple(container.warnings),
        cpu_ms=view.volatile.cpu_ms.get(container.id) if live else container.cpu_ms,
        node_fault=container.node_fault,
        run_ms=run_times.of_container(app, container, view.now),
        ordinal=container.number,
        results=results_of(cluster, app, container),
    )
