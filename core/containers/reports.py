"""What is told of containers."""

from msgspec import Struct

from clew.core import limits
from clew.core.access.caller import PEOPLE_AND_JOBS
from clew.core.applications.asks import Purpose
from clew.core.applications.reports import MAX_PAGE, PAGE, ApplicationReport, GetApplication, viewable, viewable_attempt
from clew.core.applications.state import Application
from clew.core.containers.lifecycle import COMPLETE, ContainerPhase, ContainerState
from clew.core.containers.state import Container
from clew.core.request import Query, Watch
from clew.core.resources import Resource
from clew.core.units import FOREVER
from clew.core.view import View


class ContainerReport(Struct, frozen=True, kw_only=True):
    container_id: str
    application_id: str
    attempt_id: str
    purpose: Purpose
    key: str
    """Of the ask that it was granted for."""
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
    """What it is using now."""
    peak_memory_mb: int
    version: int
    """Rises with each change of size."""
    resizing_to: Resource | None
    """A size that waits for room, or for the node to confirm it."""
    resize_problem: str
    """Why the last resize did not happen."""
    preempt_at: int | None
    """When it will be stopped to make room for other work."""
    cpu_ms: int | None = None
    """The CPU time that its whole process tree has used. Null if it was not measured."""


class GetContainer(Query[ContainerReport], frozen=True):
    """One container, live or finished."""

    container_id: str
    roles = PEOPLE_AND_JOBS

    def answer(self, view: View) -> ContainerReport:
        container = view.cluster.container(self.container_id)
        return report(view, viewable(view, container.application_id), container)


class ListContainers(Query[list[ContainerReport]], frozen=True):
    """The containers of an application or of one attempt, live and finished, oldest first.

    New ones come only at the end, so `skip` gives the same page however long after the last.
    """

    owner_id: str
    """An application id or an attempt id."""
    skip: int = 0
    limit: int = PAGE
    roles = PEOPLE_AND_JOBS

    def answer(self, view: View) -> list[ContainerReport]:
        limits.require_range(self.skip, "The number to skip", 0, FOREVER)
        limits.require_range(self.limit, "The page's size", 1, MAX_PAGE)
        if self.owner_id.startswith("appattempt"):
            app, attempt = viewable_attempt(view, self.owner_id)
            earlier = sum(each.granted for each in app.attempts if each.number < attempt.number)
            page = slice(earlier + self.skip, earlier + min(self.skip + self.limit, attempt.granted))
        else:
            app, page = viewable(view, self.owner_id), slice(self.skip, self.skip + self.limit)
        return [report(view, app, container) for container in view.cluster.past.container_page(app, page)]


class ApplicationChanges(Struct, frozen=True):
    application: ApplicationReport
    containers: list[ContainerReport]
    """Each that changed, as it is now."""
    position: int
    """What to name in the next call."""


class WatchApplication(Watch[ApplicationChanges], frozen=True):
    """An application, and those of its containers that changed after a position."""

    application_id: str
    after: int = 0
    roles = PEOPLE_AND_JOBS

    def awaits(self, view: View) -> str | None:
        app = viewable(view, self.application_id)
        return app.id if app.changed <= self.after and app.id in view.cluster.applications else None

    def answer(self, view: View) -> ApplicationChanges:
        containers = changed_since(view, viewable(view, self.application_id), self.after)
        return ApplicationChanges(GetApplication(self.application_id).answer(view), containers, view.cluster.position)


def changed_since(view: View, app: Application, position: int) -> list[ContainerReport]:
    if app.changed <= position:
        return []
    found = [container for container in app.containers.values() if container.changed > position]
    found += view.cluster.past.containers(app.id, position)
    return [report(view, app, container) for container in sorted(found, key=lambda container: container.position)]


def report(view: View, app: Application, container: Container) -> ContainerReport:
    cluster, live = view.cluster, container.phase is not COMPLETE
    memory_mb, peak = view.live.memory_mb.get(container.id, (0, 0)) if live else (0, container.peak_memory_mb)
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
        cpu_ms=view.live.cpu_ms.get(container.id) if live else container.cpu_ms,
    )
