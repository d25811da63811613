"""Commands that submit, kill, move and reprioritise applications, and change their deadlines."""

from collections.abc import Iterator

from msgspec.structs import replace

from clew.core.access.caller import Caller
from clew.core.access.decisions import require_modify, require_submit
from clew.core.applications.decisions import begin_attempt, end_application
from clew.core.applications.dependency_decisions import already_met, deadline_for, meet_dependencies
from clew.core.applications.events import (
    ApplicationAccepted,
    ApplicationMoved,
    ApplicationSubmitted,
    DeadlineChanged,
    PriorityChanged,
)
from clew.core.applications.lifecycle import ApplicationState
from clew.core.applications.spec import ApplicationSpec, Kind
from clew.core.applications.state import Application
from clew.core.commands.base import Command
from clew.core.errors import ConflictError, InvalidRequestError
from clew.core.events.base import Event
from clew.core.queries.base import QueryContext
from clew.core.queues.events import QueueCreated
from clew.core.queues.job_limit_decisions import (
    allowed_priority,
    default_time_limit,
    require_allowed_times,
    time_limit_after_move,
)
from clew.core.queues.placement import place
from clew.core.queues.size_decisions import counts_vcores, granted_size, require_grantable
from clew.core.queues.state import Queue
from clew.core.reservations.commands import require_own_reservation
from clew.core.resources import ZERO, format_amount
from clew.core.scheduling.quotas import exceeded
from clew.core.state.cluster import Cluster
from clew.core.values import limits
from clew.core.values.units import format_time, plural

DEFAULT_MASTER_ATTEMPTS = 2


class SubmitApplication(Command[str], frozen=True):
    """Submit an application. The server has already given it an id and encrypted its environment."""

    application_id: str
    spec: ApplicationSpec
    sealed_env: bytes = b""
    request_key: str | None = None
    digest: str = ""
    id_is_new: bool = False
    """Whether the id was issued for this very command, in which case the archive need not be searched for it."""
    folders: tuple[str, ...] = ()
    """The names of shipped folders. Their blobs contain timestamps, so retries are compared by `folders_digest`."""
    folders_digest: str = ""
    """A digest of those folders' contents."""
    rerun_of: str | None = None
    omitted: bytes = b""
    """The tasks that a rerun leaves out."""

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        spec, digest = self.spec, self.digest + self.folders_digest
        if earlier := self.earlier(cluster, caller):
            # A submission that 0.1.0 sent or accepted has no digest of its folders.
            if earlier.user != caller.user or earlier.digest not in (digest, self.digest) or not self._repeats(earlier):
                key = earlier.id if earlier.id == self.application_id else f'The request id "{self.request_key}"'
                raise ConflictError(f"{key} was already used for a different submission. Use a new one.")
            return
        spec.require_valid()
        limits.require_length(self.request_key or "", "The request id")
        for name in spec.nodes + spec.avoid_nodes:
            cluster.node(name)
        path = queue_for(cluster, caller, spec)
        queue = cluster.queues.get(path) or cluster.queues.preview_leaf(path)
        require_submit(caller, queue)
        _require_open(queue)
        if spec.kind is not Kind.UNMANAGED:
            _require_grantable(cluster, queue, spec)
        require_allowed_times(queue, spec)
        priority = allowed_priority(queue, spec.priority)
        time_limit = None if spec.time_limit_ms else default_time_limit(queue)
        attempts = spec.attempts or (DEFAULT_MASTER_ATTEMPTS if spec.kind is Kind.MASTER else 1)
        met = already_met(cluster, spec) if spec.has_dependencies else {}
        deadline = None if spec.has_dependencies else deadline_for(spec, queue, now)

        rerun = self.rerun_of, self.omitted
        yield ApplicationSubmitted(
            self.application_id, caller.user, spec, self.sealed_env, self.request_key, digest, *rerun
        )
        if path not in cluster.queues:
            yield QueueCreated(path)
        yield ApplicationAccepted(self.application_id, path, priority, attempts, deadline, time_limit)
        app = cluster.applications[self.application_id]
        yield from begin_attempt(cluster, app)
        if met:
            yield from meet_dependencies(cluster, app, met, now)

    def reply(self, view: QueryContext) -> str:
        return (self.earlier(view.cluster, view.caller) or view.cluster.application(self.application_id)).id

    def submitted_id(self, cluster: Cluster, caller: Caller) -> str:
        """The id that the application will have, which for a retry is the earlier one's."""
        earlier = self.earlier(cluster, caller)
        return earlier.id if earlier else self.application_id

    def earlier(self, cluster: Cluster, caller: Caller) -> Application | None:
        """The application of which this may be a retry."""
        by_key = cluster.find_by_request_id(caller.user, self.request_key) if self.request_key is not None else None
        by_id = cluster.applications.get if self.id_is_new else cluster.find_application
        return by_key or by_id(self.application_id)

    def _repeats(self, earlier: Application) -> bool:
        if self.rerun_of or earlier.rerun_of:
            # The specs may differ, since a rerun loses its reservation once that has ended.
            return (earlier.rerun_of, earlier.tasks.omitted) == (self.rerun_of, self.omitted)
        return self._comparable(earlier.spec) == self._comparable(self.spec)

    def _comparable(self, spec: ApplicationSpec) -> ApplicationSpec:
        """The spec without what may differ in a retry: the dates in shipped folders, and how "no queue" is written."""
        files = tuple(replace(file, digest="") if file.name in self.folders else file for file in spec.launch.files)
        # 0.1.0 logged a REST submission without a queue as None, and its retry now says "default".
        return replace(spec, launch=replace(spec.launch, files=files), queue=spec.queue or "default")


class KillApplication(Command[None], frozen=True):
    """End an application and stop its containers. One that has already ended keeps its outcome."""

    application_id: str
    reason: str = ""

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        app = cluster.application(self.application_id)
        require_modify(cluster, caller, app)
        if app.live:
            diagnostics = f"Killed by {caller.actor}" + (f": {self.reason}" if self.reason else ".")
            yield from end_application(cluster, app, ApplicationState.KILLED, diagnostics, now)


class MoveApplication(Command[None], frozen=True):
    """Move an application to another queue. Its containers keep running, and are charged to that queue from now on."""

    application_id: str
    queue: str

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        app = _modifiable(cluster, caller, self.application_id)
        source, target = cluster.queues[app.queue], cluster.queues.leaf(self.queue)
        require_submit(caller, target)
        if target is source:
            return
        _require_open(target, leaving=source)
        if app.awaits_dependencies or (app.spec.max_parallel and app.task_counts().waiting):
            # It will ask for containers that it does not ask for now.
            _require_grantable(cluster, target, app.spec)
        for ask in app.asks.values():
            if ask.pending:
                require_grantable(target, ask.demand.resource, ask.demand.labels, ask.batch)
        if counts_vcores(cluster.queues, target) and not counts_vcores(cluster.queues, source):
            _require_vcores(target, app)
        for queue in target.chain:
            if queue not in source.chain:
                _require_within_limits(queue, app)
        yield ApplicationMoved(app.id, source.path, target.path, time_limit_after_move(target, app))
        if (priority := allowed_priority(target, app.priority)) != app.priority:
            yield PriorityChanged(app.id, priority)


class SetPriority(Command[None], frozen=True):
    """Change an application's priority. Within a queue, the higher goes first. The queue's maximum caps it."""

    application_id: str
    priority: int

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        app = _modifiable(cluster, caller, self.application_id)
        limits.require_range(self.priority, "The priority", -limits.MAX_PRIORITY, limits.MAX_PRIORITY)
        if (priority := allowed_priority(cluster.queues[app.queue], self.priority)) != app.priority:
            yield PriorityChanged(app.id, priority)


class SetDeadline(Command[None], frozen=True):
    """Set the time at which an application is killed if it has not ended. The queue's maximum lifetime caps it."""

    application_id: str
    deadline: int

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        app = _modifiable(cluster, caller, self.application_id)
        if self.deadline <= now:
            raise InvalidRequestError(f"That deadline has passed: it is now {format_time(now)}. Give a later one.")
        longest = cluster.queues[app.queue].settings.max_lifetime_ms or limits.MAX_DURATION
        start = now if app.awaits_dependencies else app.lifetime_start
        if (deadline := min(self.deadline, start + longest)) != app.deadline:
            yield DeadlineChanged(app.id, deadline)


def _modifiable(cluster: Cluster, caller: Caller, application_id: str) -> Application:
    require_modify(cluster, caller, cluster.application(application_id))
    return cluster.live_application(application_id)


def queue_for(cluster: Cluster, caller: Caller, spec: ApplicationSpec) -> str:
    """The path of the queue in which a submission is placed. That queue may not exist yet."""
    queues = cluster.queues
    if spec.reservation_id is None:
        return place(queues.config.placement, spec.queue, caller.user, caller.groups, queues.is_parent)
    reservation = require_own_reservation(cluster, caller, spec.reservation_id)
    if reservation.id != spec.reservation_id:
        raise InvalidRequestError(f"Write the reservation's id in full: {reservation.id}.")
    if spec.queue not in (None, "", "default") and queues.named(spec.queue or "").path != reservation.queue:
        raise InvalidRequestError(f"{reservation.id} is in {reservation.queue}. Name that queue, or none.")
    return reservation.queue


def _require_grantable(cluster: Cluster, leaf: Queue, spec: ApplicationSpec) -> None:
    size = granted_size(cluster.queues, leaf, spec.resource)
    require_grantable(leaf, size, spec.labels, spec.tasks if spec.gang else 1)


def _require_open(leaf: Queue, leaving: Queue | None = None) -> None:
    if leaf.settings.stopped:
        raise ConflictError(f"{leaf.path} is stopped, and takes no applications. Choose another queue.")
    for queue in leaf.chain:
        limit = queue.settings.max_apps
        if limit is not None and queue.live_apps >= limit and not (leaving and queue in leaving.chain):
            raise ConflictError(f"{queue.path} is at its limit of {plural(limit, 'application')}. Try again later.")


def _require_vcores(target: Queue, app: Application) -> None:
    for container in app.containers.values():
        if not container.resource.vcores:
            raise ConflictError(
                f"{target.path} limits vcores, so every container there needs one, and {container.id} has none. "
                "Resize it to 1 vcore first."
            )


def _require_within_limits(queue: Queue, app: Application) -> None:
    limit = queue.settings.max_running_apps
    if app.launch_time and limit is not None and queue.running_apps >= limit:
        raise ConflictError(
            f"{queue.path} is at its limit of {plural(limit, 'running application')}. Wait for one to end."
        )
    for name in exceeded(queue.bounds.max, queue.used, app.used):
        raise ConflictError(
            f"{queue.path} may use {format_amount(name, queue.bounds.max[name])}, "
            f"{format_amount(name, queue.used[name])} is in use, and {app.id} would bring "
            f"{format_amount(name, app.used[name])}. Wait, or raise the maximum."
        )
    used = queue.used_by.get(app.user, ZERO)
    for name in exceeded(queue.bounds.user_max, used, app.used):
        raise ConflictError(
            f"{app.user} may use {format_amount(name, queue.bounds.user_max[name])} in {queue.path}, "
            f"has {format_amount(name, used[name])} in use, and {app.id} would bring "
            f"{format_amount(name, app.used[name])}. Wait, or raise user_max."
        )
