"""What happens to applications, their attempts and their asks."""

from clew.core.applications.ask_state import Ask, Hold
from clew.core.applications.asks import Demand, HoldKind, Purpose
from clew.core.applications.dependency_state import Dependencies
from clew.core.applications.lifecycle import (
    APPLICATION,
    ATTEMPT,
    END_TRIGGERS,
    ApplicationState,
    AttemptState,
    FinalStatus,
)
from clew.core.applications.retry_state import Restriction, Retries
from clew.core.applications.spec import ApplicationSpec, Kind
from clew.core.applications.state import Application, Attempt
from clew.core.applications.task_state import Tasks
from clew.core.events.base import Event
from clew.core.state import accounting
from clew.core.state.cluster import Cluster
from clew.core.values.units import FOREVER


class ApplicationSubmitted(Event, frozen=True):
    """A user submitted an application."""

    application_id: str
    user: str
    spec: ApplicationSpec
    sealed_env: bytes = b""
    """The environment, encrypted under a key that the log does not hold."""
    request_key: str | None = None
    """The request id. A later submission by this user with the same id is a retry."""
    digest: str = ""
    """A keyed hash of the submission, which distinguishes a retry from a different submission."""
    rerun_of: str | None = None
    """The application that this runs again."""
    omitted: bytes = b""
    """The tasks that a rerun leaves out. Bit N % 8 of byte N / 8 stands for the Nth task of the spec, from 0."""

    def apply(self, cluster: Cluster) -> None:
        state = cluster.transition(APPLICATION, self.application_id, APPLICATION.initial, "submit")
        app = Application(
            self.application_id,
            self.user,
            self.spec,
            self.sealed_env,
            self.request_key,
            self.digest,
            state,
            cluster.position,
            cluster.time,
            Tasks(omitted=self.omitted),
            rerun_of=self.rerun_of,
        )
        app.tasks.advance_to(0)
        if self.spec.has_dependencies:
            app.dependencies = Dependencies(self.spec.dependencies)
        accounting.add_application(cluster, app)
        if self.request_key is not None:
            cluster.requests[self.user, self.request_key] = self.application_id


class ApplicationAccepted(Event, frozen=True):
    """An application was placed in a queue, with this priority and these limits."""

    application_id: str
    queue: str
    priority: int
    max_attempts: int
    deadline: int | None = None
    """When its lifetime ends."""
    default_time_limit_ms: int | None = None
    """The time limit that the queue gave it, if it asked for none."""

    def apply(self, cluster: Cluster) -> None:
        app = cluster.app_for_update(self.application_id)
        app.state = cluster.transition(APPLICATION, app.id, app.state, "accept")
        app.queue, app.priority, app.max_attempts = self.queue, self.priority, self.max_attempts
        app.deadline = self.deadline
        app.time_limit_ms = app.spec.time_limit_ms or self.default_time_limit_ms
        accounting.enter_queue(cluster, app)
        cluster.set_timer(app.id, app.deadline)


class AttemptStarted(Event, frozen=True):
    """An application began its next attempt, and is ACCEPTED until that runs."""

    application_id: str
    attempt_id: str

    def apply(self, cluster: Cluster) -> None:
        app = cluster.app_for_update(self.application_id)
        app.state = cluster.transition(APPLICATION, app.id, app.state, "start_attempt")
        state = cluster.transition(
            ATTEMPT, self.attempt_id, ATTEMPT.initial, "launch" if app.spec.kind is Kind.UNMANAGED else "schedule"
        )
        app.attempts.append(Attempt(self.attempt_id, len(app.attempts) + 1, state, cluster.time))
        if app.spec.gang:
            app.tasks = Tasks()


class ApplicationStarted(Event, frozen=True):
    """An application and its attempt are RUNNING: a task has started, or the master has registered."""

    application_id: str

    def apply(self, cluster: Cluster) -> None:
        app = cluster.app_for_update(self.application_id)
        app.state = cluster.transition(APPLICATION, app.id, app.state, "run")
        app.attempt.state = cluster.transition(ATTEMPT, app.attempt.id, app.attempt.state, "run")


class MasterRegistered(Event, frozen=True):
    """The master of the current attempt said where it can be reached."""

    application_id: str
    host: str
    rpc_port: int
    tracking_url: str

    def apply(self, cluster: Cluster) -> None:
        attempt = cluster.app_for_update(self.application_id).attempt
        attempt.host, attempt.rpc_port, attempt.tracking_url = self.host, self.rpc_port, self.tracking_url


class MasterUnregistered(Event, frozen=True):
    """The master reported its final status. Its attempt is FINISHING until its container ends."""

    application_id: str
    tracking_url: str

    def apply(self, cluster: Cluster) -> None:
        attempt = cluster.app_for_update(self.application_id).attempt
        attempt.state = cluster.transition(ATTEMPT, attempt.id, attempt.state, "unregister")
        attempt.tracking_url = self.tracking_url


class ProgressReported(Event, frozen=True):
    """A master reported its progress. Only some of its reports are logged."""

    application_id: str
    progress: float
    note: str = ""

    def apply(self, cluster: Cluster) -> None:
        cluster.app_for_update(self.application_id).progress = self.progress


class CheckpointSaved(Event, frozen=True):
    """A master stored a blob from which a later attempt can resume."""

    application_id: str
    digest: str
    note: str = ""

    def apply(self, cluster: Cluster) -> None:
        cluster.app_for_update(self.application_id).checkpoint = self.digest


class AskPlaced(Event, frozen=True):
    """An application asked for containers, or changed how many it wants or of what kind."""

    application_id: str
    key: str
    purpose: Purpose
    demand: Demand
    count: int
    """The cumulative count for this key in this attempt, including containers already granted."""

    def apply(self, cluster: Cluster) -> None:
        app = cluster.app_for_update(self.application_id)
        ask = app.asks.get(self.key)
        if ask is None:
            ask = Ask(app.id, self.key, self.purpose, self.demand, cluster.position, cluster.time)
            accounting.add_ask(cluster, app, ask)
        elif not ask.pending:
            ask.since = cluster.time
        if ask.demand != self.demand:
            accounting.change_demand(cluster, app, ask, self.demand)
        accounting.set_ask_counts(cluster, app, ask, self.count, ask.granted)
        if ask.hold and (ask.hold.count > ask.pending or ask.demand.gang):
            accounting.set_hold(cluster, app, ask, None)


class BlacklistChanged(Event, frozen=True):
    """A master named the nodes, hosts and racks on which it wants no more containers."""

    application_id: str
    blacklist: tuple[str, ...]

    def apply(self, cluster: Cluster) -> None:
        app = cluster.app_for_update(self.application_id)
        app.blacklist = self.blacklist
        accounting.drop_holds(cluster, app)


class RoomHeld(Event, frozen=True):
    """Resources are set aside for an ask as they become free. This replaces the ask's earlier hold."""

    application_id: str
    key: str
    kind: HoldKind
    count: int
    nodes: dict[str, int]
    """How many of the containers each node is to take. Empty if the ask waits only under a queue's limit."""
    expected_start: int | None
    """Work that is sure to end by then may use the held resources. Null if the work in the way has no time limit."""
    renewed: bool = True
    """False if this only updates the hold's forecast, and the ask waits in the same place as before."""
    queue: str | None = None
    """If `nodes` is empty, the hold counts against the limits of queues up to this one. Otherwise, of all queues."""
    user_only: bool = False
    """Whether, in that queue, resources are held only under the per-user limit."""
    awaited: tuple[str, ...] = ()
    """Applications with masters that are in the way. They may use the held resources, or they might never end."""

    def apply(self, cluster: Cluster) -> None:
        app = cluster.app_for_update(self.application_id)
        ask = app.asks[self.key]
        old = ask.hold if ask.hold and ask.hold.kind is self.kind else None
        position = old.position if old else cluster.position
        since = old.since if old and not self.renewed else cluster.time
        expected = FOREVER if self.expected_start is None else self.expected_start
        terms = self.queue, self.user_only, self.awaited
        hold = Hold(self.kind, self.count, dict(self.nodes), expected, position, since, *terms)
        accounting.set_hold(cluster, app, ask, hold)


class HoldEnded(Event, frozen=True):
    """Resources are no longer held for an ask that still waits."""

    application_id: str
    key: str

    def apply(self, cluster: Cluster) -> None:
        app = cluster.app_for_update(self.application_id)
        accounting.set_hold(cluster, app, app.asks[self.key], None)


class TaskRequeued(Event, frozen=True):
    """A task that did not succeed will run again."""

    application_id: str
    task: int
    counted: bool
    """Whether the failure used up one of its attempts."""

    def apply(self, cluster: Cluster) -> None:
        app = cluster.app_for_update(self.application_id)
        app.tasks.requeue(app.spec.task_indexes, self.task, counted=self.counted)


class TaskFailed(Event, frozen=True):
    """A task used up its attempts or reached its time limit. The application's other tasks go on."""

    application_id: str
    task: int
    container_id: str
    """Its last container, whose end says why."""
    exit_status: int

    def apply(self, cluster: Cluster) -> None:
        app = cluster.app_for_update(self.application_id, containers_only=True)
        app.forget_failures(self.task)
        if app.tasks.first_failure is None:
            app.tasks.first_failure = self.task, self.container_id, self.exit_status


class TaskKilled(Event, frozen=True):
    """A user killed one task. It will not start again, and its container, if it has one, is being stopped."""

    application_id: str
    task: int
    diagnostics: str

    def apply(self, cluster: Cluster) -> None:
        app = cluster.app_for_update(self.application_id)
        if app.container_of_task(self.task):
            app.tasks.being_killed += (self.task,)
        else:
            app.tasks.kill_waiting(app.spec.task_indexes, self.task)
        app.forget_failures(self.task)


class _RetriesChanged(Event, frozen=True):
    application_id: str

    def apply(self, cluster: Cluster) -> None:
        app = cluster.app_for_update(self.application_id)
        app.retries = app.retries or Retries()
        self.change(cluster, app, app.retries)
        cluster.set_timer(app.retry_timer, app.retries.due)

    def change(self, cluster: Cluster, app: Application, retries: Retries) -> None:
        raise NotImplementedError


class RetryDelayed(_RetriesChanged, frozen=True):
    """An application's containers keep being interrupted, so it is granted none for a while."""

    until: int
    reason: str

    def change(self, cluster: Cluster, app: Application, retries: Retries) -> None:
        retries.delay = Restriction(self.until, self.reason)
        accounting.drop_holds(cluster, app)


class RetryDelayEnded(_RetriesChanged, frozen=True):
    """An application may be granted containers again."""

    def change(self, cluster: Cluster, app: Application, retries: Retries) -> None:
        retries.delay = None


class NodeAvoided(_RetriesChanged, frozen=True):
    """A node failed to set up an application's container, and is not used for it while other nodes would do."""

    node: str
    until: int
    reason: str

    def change(self, cluster: Cluster, app: Application, retries: Retries) -> None:
        retries.avoided[self.node] = Restriction(self.until, self.reason)
        accounting.drop_holds(cluster, app)


class NodeAvoidanceEnded(_RetriesChanged, frozen=True):
    """An application may be granted containers on a node again."""

    node: str

    def change(self, cluster: Cluster, app: Application, retries: Retries) -> None:
        del retries.avoided[self.node]


class ApplicationMoved(Event, frozen=True):
    """An application, with all that it uses and asks for, went to another queue."""

    application_id: str
    source: str
    target: str
    time_limit_ms: int | None = None
    """Its new time limit, if the target allows less than it had."""

    def apply(self, cluster: Cluster) -> None:
        app = cluster.app_for_update(self.application_id)
        app.time_limit_ms = self.time_limit_ms or app.time_limit_ms
        accounting.move(cluster, app, self.target)


class PriorityChanged(Event, frozen=True):
    """An application was given another priority within its queue."""

    application_id: str
    priority: int

    def apply(self, cluster: Cluster) -> None:
        cluster.app_for_update(self.application_id).priority = self.priority


class DeadlineChanged(Event, frozen=True):
    """The time at which an application's lifetime ends was changed."""

    application_id: str
    deadline: int

    def apply(self, cluster: Cluster) -> None:
        cluster.app_for_update(self.application_id).deadline = self.deadline
        cluster.set_timer(self.application_id, self.deadline)


class AttemptFinished(Event, frozen=True):
    """The current attempt ended, and its asks with it."""

    application_id: str
    attempt_id: str
    state: AttemptState
    diagnostics: str = ""
    counted: bool = False
    """Whether this failure uses up one of the application's attempts."""

    def apply(self, cluster: Cluster) -> None:
        app = cluster.app_for_update(self.application_id)
        attempt = app.attempt
        attempt.state = cluster.transition(ATTEMPT, attempt.id, attempt.state, END_TRIGGERS[self.state])
        attempt.finish_time, attempt.diagnostics, attempt.counted = cluster.time, self.diagnostics, self.counted
        app.blacklist = ()
        if app.containers:
            cluster.pending_cleanup[app.id] = None
        for ask in list(app.asks.values()):
            # A container that outlives the attempt goes on waiting to grow.
            if ask.purpose is not Purpose.INCREASE:
                accounting.drop_ask(cluster, app, ask)
        accounting.retire_if_finished(cluster, app)


class ApplicationFinished(Event, frozen=True):
    """An application ended. Containers that it still has are being stopped."""

    application_id: str
    state: ApplicationState
    final_status: FinalStatus
    diagnostics: str = ""
    exit_status: int | None = None
    """The exit status of the task or master that decided the outcome."""

    def apply(self, cluster: Cluster) -> None:
        app = cluster.app_for_update(self.application_id)
        for ask in list(app.asks.values()):
            accounting.drop_ask(cluster, app, ask)
        accounting.count_finish(cluster, app)
        if app.containers:
            cluster.pending_cleanup[app.id] = None
        app.state = cluster.transition(APPLICATION, app.id, app.state, END_TRIGGERS[self.state])
        app.final_status, app.diagnostics, app.exit_status = self.final_status, self.diagnostics, self.exit_status
        app.finish_time = cluster.time
        if app.attempts and app.spec.kind is not Kind.TASKS:
            app.outcome_container_id = app.attempt.master_container_id
        elif self.state is ApplicationState.FAILED and app.tasks.first_failure:
            app.outcome_container_id = app.tasks.first_failure[1]
        elif self.exit_status is None:
            # It was killed. Its tasks share one time limit, so the oldest running task is the one that reached it.
            running = (each.id for each in app.containers.values() if each.stop is None)
            app.outcome_container_id = next(running, app.outcome_container_id)
        accounting.count_outcome(cluster, app)
        cluster.set_timer(app.id, None)
        if app.retries:
            app.retries = None
            cluster.set_timer(app.retry_timer, None)
        accounting.retire_if_finished(cluster, app)


class CleaningOrdered(Event, frozen=True):
    """The nodes were told to remove a finished application's output and files."""

    application_id: str
