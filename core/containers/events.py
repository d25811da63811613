"""What happens to containers."""

from msgspec.structs import replace

from clew.core.applications.ask_state import Ask
from clew.core.applications.asks import Demand, Purpose
from clew.core.applications.lifecycle import ATTEMPT
from clew.core.applications.spec import Launch
from clew.core.applications.warning_signal import WarningCause
from clew.core.containers.exits import ExitStatus
from clew.core.containers.lifecycle import CONTAINER, GRANTED
from clew.core.containers.state import Container, Preemption, Resize, Stop
from clew.core.events.base import Event
from clew.core.formats.versions import Ignorable
from clew.core.resources import Resource
from clew.core.state import accounting, failures, run_times
from clew.core.state.cluster import Cluster


class ContainerGranted(Event, frozen=True):
    """The scheduler granted a container on a node to an ask."""

    container_id: str
    application_id: str
    key: str
    """The key of the ask."""
    node: str | None
    """Null only in imported history."""
    resource: Resource
    task: int | None = None
    expires: int | None = None
    """When the grant expires if the container has not been launched."""
    deadline: int | None = None
    """When its time limit ends."""

    def apply(self, cluster: Cluster) -> None:
        # The first grant also makes the application count as running.
        has_run = cluster.applications[self.application_id].launch_time > 0
        app = cluster.app_for_update(self.application_id, containers_only=has_run)
        ask, attempt = app.asks[self.key], app.attempt
        container = Container(
            self.container_id,
            app.id,
            attempt.id,
            ask.key,
            ask.purpose,
            self.task,
            self.node,
            self.resource,
            ask.demand.priority,
            GRANTED,
            cluster.position,
            cluster.time,
            self.expires,
            self.deadline,
            [],
            cluster.position,
            sum(each.granted for each in app.attempts),
            grace_ms=app.spec.grace_ms,
            lead_ms=app.spec.signal.lead_ms if app.spec.signal else None,
        )
        cluster.note_creation(CONTAINER, container.id)
        attempt.granted += 1
        if self.task is not None:
            app.tasks.grant(app.spec.task_indexes, self.task)
            container.restarts = attempt.number - 1 if app.spec.gang else app.tasks.restarts.get(self.task, 0)
        elif ask.purpose is Purpose.MASTER:
            attempt.state = cluster.transition(ATTEMPT, attempt.id, attempt.state, "allocate")
            attempt.master_container_id = container.id
            container.restarts = attempt.number - 1
        accounting.record_grant(cluster, app, ask, self.node)
        accounting.add_container(cluster, app, container)
        if self.expires or self.deadline:
            cluster.set_timer(container.id, container.due)


class _ContainerChanged(Event, frozen=True):
    container_id: str

    def apply(self, cluster: Cluster) -> None:
        container = cluster.containers[self.container_id]
        due = container.due
        self.change(cluster, container)
        cluster.note_change(container)
        if container.due != due:
            cluster.set_timer(container.id, container.due)

    def change(self, cluster: Cluster, container: Container) -> None:
        raise NotImplementedError


class ContainerLaunched(_ContainerChanged, frozen=True):
    """A container's node was ordered to start its process."""

    launch: Launch | None = None
    """Null for tasks and masters, which run what was submitted."""
    sealed_env: bytes = b""

    def change(self, cluster: Cluster, container: Container) -> None:
        container.phase = cluster.transition(CONTAINER, container.id, container.phase, "launch")
        if self.launch:
            accounting.add_launch(cluster, container, self.launch, self.sealed_env)
        if container.purpose is Purpose.MASTER:
            attempt = cluster.applications[container.application_id].attempt
            attempt.state = cluster.transition(ATTEMPT, attempt.id, attempt.state, "launch")


class ContainerStarted(_ContainerChanged, frozen=True):
    """The node reported that a container's process is running."""

    port: int | None = None
    """For task 0 of a gang, the free port that the others are told."""
    late_ms: Ignorable[int] = 0
    """How long before this event the process started. It is large if the leader or the agent was down."""

    def change(self, cluster: Cluster, container: Container) -> None:
        container.phase = cluster.transition(CONTAINER, container.id, container.phase, "start")
        run_times.record_start(cluster, container, self.late_ms)
        if container.node is not None:
            app, node = cluster.applications[container.application_id], cluster.nodes[container.node]
            failures.note_start(cluster, app, container, node)
            if self.port is not None:
                app.attempt.gang_address = node.description.host, self.port


class ContainerStartIgnored(_ContainerChanged, frozen=True):
    """The node reported a start after the container had been told to stop. The order to stop still stands."""

    late_ms: Ignorable[int] = 0
    """How long before this event the process started."""

    def change(self, cluster: Cluster, container: Container) -> None:
        run_times.record_start(cluster, container, self.late_ms)


class ContainerStopOrdered(_ContainerChanged, frozen=True):
    """A container's node was ordered to stop it. Its resources stay in use until its processes are gone."""

    exit_status: int
    """The status that it will end with, however its process exits."""
    diagnostics: str
    grace_ms: int
    """The time between TERM and KILL."""

    def change(self, cluster: Cluster, container: Container) -> None:
        container.phase = cluster.transition(CONTAINER, container.id, container.phase, "stop")
        container.stop = Stop(self.exit_status, self.diagnostics, self.grace_ms, cluster.time + self.grace_ms)
        _withdraw_increase(cluster, container)
        accounting.expect_release(cluster, container)


class GraceShortened(_ContainerChanged, frozen=True):
    """A container that is being stopped must be gone sooner, because a reservation needs its place."""

    grace_ms: int
    """The time from this event until KILL."""
    for_application: str

    def change(self, cluster: Cluster, container: Container) -> None:
        assert container.stop
        container.stop = replace(container.stop, grace_ms=self.grace_ms, kill_at=cluster.time + self.grace_ms)
        accounting.expect_release(cluster, container)


class ContainerWarned(_ContainerChanged, frozen=True):
    """A container's node was ordered to send it, once, the signal that its application asked to be warned with."""

    cause: WarningCause
    stop_at: int
    """When it is to get TERM."""
    signal: str

    def change(self, cluster: Cluster, container: Container) -> None:
        container.warnings[self.cause] = self.stop_at + container.grace_ms
        container.standing_warnings[self.cause] = cluster.position


class PreemptionWarned(_ContainerChanged, frozen=True):
    """A container will be stopped to free resources for another application, unless that finds others first."""

    preemption: Preemption

    def change(self, cluster: Cluster, container: Container) -> None:
        container.preemption = self.preemption
        cluster.preempting[container.id] = container
        accounting.expect_release(cluster, container)


class PreemptionWithdrawn(_ContainerChanged, frozen=True):
    """A container that was warned of preemption will not be preempted after all."""

    def change(self, cluster: Cluster, container: Container) -> None:
        container.preemption = None
        container.standing_warnings.pop(WarningCause.PREEMPTION, None)
        del cluster.preempting[container.id]


class IncreaseRequested(_ContainerChanged, frozen=True):
    """A container waits for free resources on its node in order to grow. This replaces any earlier increase."""

    target: Resource

    def change(self, cluster: Cluster, container: Container) -> None:
        _withdraw_increase(cluster, container)
        app = cluster.applications[container.application_id]
        demand = Demand(resource=self.target - container.resource, priority=container.priority)
        ask = app.asks[container.id] = Ask(
            app.id, container.id, Purpose.INCREASE, demand, cluster.position, cluster.time
        )
        accounting.set_ask_counts(cluster, app, ask, 1, 0)
        container.resize_problem = ""


class IncreaseWithdrawn(_ContainerChanged, frozen=True):
    """A container no longer waits to grow."""

    def change(self, cluster: Cluster, container: Container) -> None:
        _withdraw_increase(cluster, container)


class ResizeOrdered(_ContainerChanged, frozen=True):
    """A container's node was ordered to resize it. An increase is charged now, and a decrease once it is confirmed."""

    target: Resource
    version: int
    force: bool = False
    expires: int | None = None
    """When an increase rolls back if it has not been confirmed."""

    def change(self, cluster: Cluster, container: Container) -> None:
        _withdraw_increase(cluster, container)
        confirmed = container.resize.confirmed if container.resize else container.resource
        container.resize = Resize(self.target, confirmed, self.force, self.expires)
        container.version, container.resize_problem = self.version, ""
        accounting.charge(cluster, container, container.resource.max(self.target))


class ContainerResized(_ContainerChanged, frozen=True):
    """The node confirmed a container's new size."""

    resource: Resource

    def change(self, cluster: Cluster, container: Container) -> None:
        container.resize = None
        accounting.charge(cluster, container, self.resource)


class ResizeRolledBack(_ContainerChanged, frozen=True):
    """A resize was refused by the node or not confirmed in time. The container runs on at its last confirmed size."""

    resource: Resource
    version: int
    reason: str

    def change(self, cluster: Cluster, container: Container) -> None:
        container.resize, container.version, container.resize_problem = None, self.version, self.reason
        accounting.charge(cluster, container, self.resource)


class ContainerFinished(Event, frozen=True):
    """A container's processes are gone, or its node is. Its resources are free."""

    container_id: str
    exit_status: int
    diagnostics: str = ""
    peak_memory_mb: int = 0
    cpu_ms: Ignorable[int | None] = None
    """The CPU time that its whole process tree used. Null if it was not measured."""
    node_fault: Ignorable[bool] = False
    """Whether its agent failed to set it up because of a fault of the node."""
    run_ms: Ignorable[int | None] = None
    """From its process's start until its last process exited, as its node measured it. Null if it was not measured."""

    def apply(self, cluster: Cluster) -> None:
        container = cluster.containers[self.container_id]
        app = cluster.applications[container.application_id]
        if container.due:
            cluster.set_timer(container.id, None)
        cluster.note_change(container)
        launched = container.phase is not GRANTED
        container.phase = cluster.transition(CONTAINER, container.id, container.phase, "finish")
        container.finish_time, container.exit_status = cluster.time, self.exit_status
        container.diagnostics, container.peak_memory_mb = self.diagnostics, self.peak_memory_mb
        container.cpu_ms, container.node_fault = self.cpu_ms, self.node_fault
        run_times.record_end(cluster, app, container, self.run_ms)
        if app.live:
            app.outcome_container_id = container.id
        if self.exit_status or app.retries:
            failures.note_end(cluster, app, container, launched=launched)
        if container.task is not None:
            indexes = app.spec.task_indexes
            app.tasks.container_ended(indexes, container.task, self.exit_status, application_ended=not app.live)
        if self.exit_status == ExitStatus.PREEMPTED:
            app.preempted += container.resource
            if container.purpose is Purpose.MASTER:
                app.preempted_masters += 1
            else:
                app.preempted_containers += 1
        if container.preemption:
            del cluster.preempting[container.id]
        _withdraw_increase(cluster, container)
        accounting.remove_container(cluster, app, container)
        cluster.finished_store.keep_container(container)
        accounting.retire_if_finished(cluster, app)


def _withdraw_increase(cluster: Cluster, container: Container) -> None:
    app = cluster.applications[container.application_id]
    ask = app.asks.get(container.id)
    if ask is not None:
        accounting.drop_ask(cluster, app, ask)
