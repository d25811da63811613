"""The queries of an application master.

A master reads the current state of whatever changed since a position, not a stream of changes, so a lost or repeated
reply does no harm.
"""

from msgspec import Struct
from msgspec.structs import replace

from clew.core.access.caller import MASTERS, Caller
from clew.core.applications.asks import Purpose
from clew.core.applications.state import Application
from clew.core.containers import reports
from clew.core.containers.reports import ContainerReport
from clew.core.errors import AttemptNotFoundError
from clew.core.nodes.protocol import ShippedFile
from clew.core.queries.base import LongQuery, QueryContext, Watch
from clew.core.resources import ZERO, Resource
from clew.core.scheduling.node_index import node_index
from clew.core.state.cluster import Cluster
from clew.core.values.steps import Steps, map_in_steps, run_to_completion


class AskCount(Struct, frozen=True):
    count: int
    granted: int


class Registration(Struct, frozen=True, kw_only=True):
    """What a master is told when it registers."""

    application_id: str
    attempt_id: str
    user: str
    queue: str
    max_container: Resource
    """The largest container allowed: the queue's limit or, for a type that it does not limit, the most on any node."""
    containers: list[ContainerReport]
    """Its live containers, such as those kept from an earlier attempt."""
    asks: dict[str, AskCount]
    files: tuple[ShippedFile, ...]
    """The files that were shipped with the application. A launch can pass them on to a worker."""
    checkpoint: str | None
    position: int
    image: str | None = None
    """The image that the master runs in. A launch can pass it on to a worker."""


class MasterChanges(Struct, frozen=True, kw_only=True):
    containers: list[ContainerReport]
    """Each of the master's containers that changed, as it is now."""
    asks: dict[str, AskCount]
    master_preempt_at: int | None
    headroom: Resource
    nodes: int
    position: int
    """The position to pass as `after` in the next call."""
    more: bool = False
    """Whether more changes follow this page. If so, `asks` already counts the grants in the later pages."""


class GetChanges(Watch[MasterChanges], LongQuery[MasterChanges], frozen=True):
    """The master's containers that have changed since a position. The call is also the master's heartbeat."""

    after: int
    limit: int | None = None
    """The page size. The default is 5,000, but a caller of version 0.1.0 is sent every change at once."""
    roles = MASTERS

    def awaits(self, view: QueryContext) -> str | None:
        app = require_active_master(view.cluster, view.caller)
        return app.id if app.changed <= self.after else None

    def steps(self, view: QueryContext) -> Steps[MasterChanges]:
        cluster = view.cluster
        app = require_active_master(cluster, view.caller)
        master = app.containers.get(app.attempt.master_container_id or "")
        headroom = cluster.capacity - cluster.queues.root.used
        for queue in cluster.queues[app.queue].chain:
            for most, used in (queue.bounds.max, queue.used), (queue.bounds.user_max, queue.used_by.get(app.user)):
                left = {name: amount - (used or ZERO)[name] for name, amount in most.items()}
                headroom = headroom.min(Resource.of(headroom.as_dict() | left))
        asks, nodes = self._ask_counts(app), node_index(cluster).count()
        master_preempt_at = master.preemption.stop_at if master and master.preemption else None
        page = yield from reports.changed_since(view, app, self.after, self.limit)
        return MasterChanges(
            containers=[each for each in page.containers if each.purpose is Purpose.WORKER],
            asks=asks,
            master_preempt_at=master_preempt_at,
            headroom=headroom.max(ZERO),
            nodes=nodes,
            position=page.position,
            more=page.more,
        )

    def _ask_counts(self, app: Application) -> dict[str, AskCount]:
        return _asks(app)


class GetChangesWithoutAsks(GetChanges, frozen=True):
    """Leaves out `asks`, for a Hadoop master, which counts its own grants and may use a key for each container."""

    def _ask_counts(self, app: Application) -> dict[str, AskCount]:
        return {}


def require_active_master(cluster: Cluster, caller: Caller) -> Application:
    """The caller's application. Raises unless the caller is the master of its current, active attempt."""
    app = cluster.application(caller.application_id or "")
    if app.attempt.id != caller.subject or not app.attempt.is_active:
        raise AttemptNotFoundError(f"{caller.subject} has ended, so its master should exit. {app.diagnostics}".strip())
    return app


def registration(view: QueryContext) -> Registration:
    return run_to_completion(registration_in_steps(view))


def registration_in_steps(view: QueryContext) -> Steps[Registration]:
    """A container that changes meanwhile may be shown as it is after the registration's position."""
    cluster = view.cluster
    app = require_active_master(cluster, view.caller)
    workers = [container for container in app.containers.values() if container.purpose is Purpose.WORKER]
    summary = Registration(
        application_id=app.id,
        attempt_id=app.attempt.id,
        user=app.user,
        queue=app.queue,
        max_container=Resource.of(node_index(cluster).largest().as_dict() | cluster.queues[app.queue].max_container()),
        containers=[],
        asks=_asks(app),
        files=app.spec.launch.files,
        image=app.spec.launch.image,
        checkpoint=app.checkpoint,
        position=cluster.position,
    )
    return replace(summary, containers=(yield from map_in_steps(lambda each: reports.report(view, app, each), workers)))


def _asks(app: Application) -> dict[str, AskCount]:
    return {key: AskCount(ask.count, ask.granted) for key, ask in app.asks.items() if ask.purpose is Purpose.WORKER}
