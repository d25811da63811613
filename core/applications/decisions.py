"""What follows when a container starts or ends: a retry, the next attempt, or the end of the application."""

from collections.abc import Iterator
from itertools import islice

from clew.core import ids
from clew.core.applications.asks import MASTER_KEY, TASKS_KEY, Demand, Purpose
from clew.core.applications.events import (
    ApplicationFinished,
    ApplicationStarted,
    AskPlaced,
    AttemptFinished,
    AttemptStarted,
    TaskFailed,
    TaskRequeued,
)
from clew.core.applications.lifecycle import ApplicationState, AttemptState, FinalStatus
from clew.core.applications.retry_decisions import RetryVerdict, classify_failure, restrict_retry
from clew.core.applications.spec import Kind
from clew.core.applications.state import Application
from clew.core.containers.events import (
    ContainerFinished,
    ContainerLaunched,
    ContainerStarted,
    ContainerStartIgnored,
    ContainerStopOrdered,
)
from clew.core.containers.exits import ExitStatus
from clew.core.containers.lifecycle import GRANTED, LAUNCHING, RUNNING
from clew.core.containers.state import Container
from clew.core.containers.warning_decisions import exit_after_warning, grace_for_stop
from clew.core.events.base import Event
from clew.core.nodes.events import NodeDrained
from clew.core.nodes.lifecycle import NodeState
from clew.core.nodes.suspension_decisions import suspend_if_failing
from clew.core.queues.size_decisions import granted_size
from clew.core.state.cluster import Cluster
from clew.core.values import bit_sets, limits
from clew.core.values.units import plural

MAX_STOPS_PER_DECISION = 500
_SHORT_REASON_LENGTH = 200
_FINAL_STATUSES = {
    ApplicationState.FINISHED: FinalStatus.SUCCEEDED,
    ApplicationState.FAILED: FinalStatus.FAILED,
    ApplicationState.KILLED: FinalStatus.KILLED,
}


def begin_attempt(cluster: Cluster, app: Application) -> Iterator[Event]:
    """Start the next attempt. It asks for resources at once, unless the application awaits dependencies."""
    yield AttemptStarted(app.id, ids.attempt_id(app.id, len(app.attempts) + 1))
    if not app.awaits_dependencies:
        yield from place_ask(cluster, app)


def place_ask(cluster: Cluster, app: Application) -> Iterator[Event]:
    """Place the attempt's ask for its master or its remaining tasks."""
    spec, leaf = app.spec, cluster.queues[app.queue]
    labels = spec.labels or leaf.settings.default_labels or ()
    demand = Demand(resource=granted_size(cluster.queues, leaf, spec.resource), labels=labels, gang=spec.gang)
    if spec.kind is Kind.MASTER:
        yield AskPlaced(app.id, MASTER_KEY, Purpose.MASTER, demand, 1)
    elif spec.kind is Kind.TASKS:
        yield AskPlaced(app.id, TASKS_KEY, Purpose.TASK, demand, _tasks_that_may_start(app))
        if any(container.started for container in app.containers.values()):
            yield ApplicationStarted(app.id)


def container_started(
    cluster: Cluster, container: Container, port: int | None, now: int, late_ms: int = 0
) -> Iterator[Event]:
    """Handle a node's report of a start. The rest of a gang is launched once task 0 has started and has a port."""
    # It cannot have started before its grant. A node's monotonic clock can say so after a reboot.
    late_ms = min(late_ms, now - container.start_time)
    if container.phase is not LAUNCHING:
        yield ContainerStartIgnored(container.id, late_ms)
        return
    app = cluster.applications[container.application_id]
    leads_gang = app.spec.gang and container.task == 0
    suspects = {each.node for each in app.failures_of(container) if each.unproven} if app.retries else ()
    yield ContainerStarted(container.id, (port or 0) if leads_gang else None, late_ms)
    for name in sorted(suspects):
        if name in cluster.nodes:
            yield from suspend_if_failing(cluster, cluster.nodes[name], now)
    if container.purpose is Purpose.TASK and app.state is ApplicationState.ACCEPTED:
        yield ApplicationStarted(app.id)
    if leads_gang and app.attempt.is_active:
        yield from [ContainerLaunched(other.id) for other in app.containers.values() if other.phase is GRANTED]


def stop_container(
    cluster: Cluster, container: Container, exit_status: int, diagnostics: str, now: int
) -> Iterator[Event]:
    """Order the node to stop a container. One that was never launched ends at once."""
    if container.phase is GRANTED:
        yield from container_ended(cluster, container, exit_status, diagnostics, now)
    elif container.phase in (LAUNCHING, RUNNING):
        grace_ms = grace_for_stop(cluster, container, now)
        yield ContainerStopOrdered(container.id, int(exit_status), limits.truncate(diagnostics), grace_ms)


def container_ended(
    cluster: Cluster,
    container: Container,
    exit_status: int,
    diagnostics: str,
    now: int,
    peak_memory_mb: int = 0,
    cpu_ms: int | None = None,
    *,
    node_fault: bool = False,
    run_ms: int | None = None,
) -> Iterator[Event]:
    """End a container, and then retry it, fail its attempt or finish its application, as its exit status requires."""
    app = cluster.applications[container.application_id]
    if container.stop:
        exit_status, diagnostics = container.stop.exit_status, container.stop.diagnostics
    elif interrupted := exit_after_warning(container, exit_status, now):
        exit_status, diagnostics = interrupted
    node_fault = node_fault and not container.stop and not container.started
    yield ContainerFinished(
        container.id, int(exit_status), limits.truncate(diagnostics), peak_memory_mb, cpu_ms, node_fault, run_ms
    )
    node = cluster.nodes.get(container.node or "")
    if node and node.state is NodeState.DECOMMISSIONING and not node.containers:
        yield NodeDrained(node.name)
    if container.id == app.attempt.master_container_id:
        yield from _master_ended(cluster, app, container, now, node_fault)
    elif container.task is not None and app.live:
        yield from _task_ended(cluster, app, container, container.task, now, node_fault)
    elif exit_status and app.retries and container.purpose is Purpose.WORKER:
        yield from restrict_retry(cluster, app, container, _describe_exit("A worker", container), now)


def _master_ended(cluster: Cluster, app: Application, master: Container, now: int, node_fault: bool) -> Iterator[Event]:
    attempt = app.attempt
    if attempt.state is AttemptState.FINISHING:
        yield AttemptFinished(app.id, attempt.id, AttemptState.FINISHED)
    elif attempt.state is AttemptState.LAUNCHED and master.exit_status == 0:
        yield from end_application(cluster, app, ApplicationState.FINISHED, "", now, exit_status=0)
    elif attempt.is_active:
        unfinished = " It had registered, so it should have called finish first." if master.exit_status == 0 else ""
        yield from fail_attempt(
            cluster, app, _describe_exit("The master", master) + unfinished, now, master, node_fault
        )


def _task_ended(
    cluster: Cluster, app: Application, container: Container, task: int, now: int, node_fault: bool
) -> Iterator[Event]:
    status = container.exit_status or 0
    if not app.attempt.is_active:
        yield from _retry(cluster, app)
    elif not status or bit_sets.has(app.tasks.killed, app.spec.task_indexes.ordinal(task)):
        yield from continue_tasks(cluster, app, now)
    elif app.spec.gang:
        yield from fail_attempt(cluster, app, _describe_exit(f"Task {task}", container), now, container, node_fault)
    else:
        yield from _retry_or_fail_task(cluster, app, container, task, now, node_fault)


def _retry_or_fail_task(
    cluster: Cluster, app: Application, container: Container, task: int, now: int, node_fault: bool
) -> Iterator[Event]:
    """Independent tasks are retried within one attempt. Otherwise there are as many attempts as a task has tries."""
    status, independent = container.exit_status or 0, app.spec.independent
    counted, note = classify_failure(cluster, app, container, now, node_fault=node_fault)
    diagnostics = _describe_exit(f"Task {task}", container)
    failures = app.tasks.failures.get(task, 0) + counted
    reached_time_limit = status == ExitStatus.KILLED_BY_RESOURCEMANAGER
    if independent and (failures >= app.max_attempts or reached_time_limit):
        yield TaskFailed(app.id, task, container.id, status)
    elif failures >= app.max_attempts:
        yield from end_application(cluster, app, ApplicationState.FAILED, diagnostics + note, now, exit_status=status)
        return
    else:
        yield TaskRequeued(app.id, task, counted)
        yield from restrict_retry(cluster, app, container, diagnostics, now)
        if failures >= len(app.attempts) and not independent:
            yield AttemptFinished(app.id, app.attempt.id, AttemptState.FAILED, diagnostics, counted=True)
            yield from begin_attempt(cluster, app)
    yield from continue_tasks(cluster, app, now)


def continue_tasks(cluster: Cluster, app: Application, now: int) -> Iterator[Event]:
    """After a task has ended or been requeued, ask for those that may now start, or end the application."""
    counts = app.task_counts()
    if counts.waiting or counts.running:
        ask = app.asks.get(TASKS_KEY)
        if ask and (wanted := _tasks_that_may_start(app)) != ask.pending:
            yield AskPlaced(app.id, ask.key, ask.purpose, ask.demand, ask.granted + wanted)
    elif app.tasks.first_failure:
        task, container_id, status = app.tasks.first_failure
        how = "reached its time limit" if status == ExitStatus.KILLED_BY_RESOURCEMANAGER else _how_it_ended(status)
        first = f"{'It' if counts.failed == 1 else 'The first'} was task {task} ({container_id}), which {how}."
        diagnostics = f"{counts.failed:,} of {plural(counts.ended, 'task')} failed. {first}"
        yield from end_application(cluster, app, ApplicationState.FAILED, diagnostics, now, exit_status=status)
    elif counts.killed:
        diagnostics = f"Of its {plural(counts.ended, 'task')}, {counts}."
        yield from end_application(cluster, app, ApplicationState.KILLED, diagnostics, now)
    else:
        yield from end_application(cluster, app, ApplicationState.FINISHED, "", now, exit_status=0)


def _tasks_that_may_start(app: Application) -> int:
    """Only these are asked for, so fair shares, holds and preemption count no task that `max_parallel` keeps back."""
    counts, cap = app.task_counts(), app.spec.max_parallel
    return counts.waiting if cap is None else min(counts.waiting, cap - counts.running)


def fail_attempt(
    cluster: Cluster,
    app: Application,
    diagnostics: str,
    now: int,
    cause: Container | None = None,
    node_fault: bool = False,
) -> Iterator[Event]:
    """Fail the attempt of a master or a gang, and retry if attempts remain. `cause` is the container that failed."""
    counted, note = (
        classify_failure(cluster, app, cause, now, node_fault=node_fault) if cause else RetryVerdict(counted=True)
    )
    window = app.spec.failure_window_ms or now
    failures = counted + sum(each.counted and each.finish_time >= now - window for each in app.attempts)
    if app.spec.kind is Kind.UNMANAGED or failures >= app.max_attempts:
        status = cause.exit_status if cause else None
        yield from end_application(cluster, app, ApplicationState.FAILED, diagnostics + note, now, exit_status=status)
        return
    if cause:
        yield from restrict_retry(cluster, app, cause, diagnostics, now)
    yield AttemptFinished(app.id, app.attempt.id, AttemptState.FAILED, diagnostics, counted)
    yield from stop_remaining_containers(cluster, app, now)


def _retry(cluster: Cluster, app: Application) -> Iterator[Event]:
    # A gang waits until its old members are gone, so that two of one rank never run together.
    if not app.attempt.is_active and not (app.containers if app.spec.gang else any(containers_to_stop(app))):
        yield from begin_attempt(cluster, app)


def end_application(
    cluster: Cluster,
    app: Application,
    state: ApplicationState,
    diagnostics: str,
    now: int,
    *,
    exit_status: int | None = None,
) -> Iterator[Event]:
    diagnostics = limits.truncate(diagnostics)
    if app.attempt.is_active:
        counted = state is ApplicationState.FAILED
        yield AttemptFinished(app.id, app.attempt.id, AttemptState(state), diagnostics, counted)
    yield ApplicationFinished(app.id, state, _FINAL_STATUSES[state], diagnostics, exit_status)
    yield from stop_remaining_containers(cluster, app, now)


def stop_remaining_containers(cluster: Cluster, app: Application, now: int) -> Iterator[Event]:
    """Stop the containers of an attempt or application that has ended, and begin the next attempt if one is due.

    One decision stops at most `MAX_STOPS_PER_DECISION`, or a large application would block the leader for seconds. The
    engine calls this again for the rest. Format level 1 has no such limit, because a 0.1.0 server that took over would
    not stop the rest.
    """
    if app.live:
        status, why = ExitStatus.ABORTED, f"{app.attempt.id} failed."
    elif app.state is ApplicationState.KILLED:
        status, why = ExitStatus.KILLED_BY_RESOURCEMANAGER, app.diagnostics
    else:
        status, why = ExitStatus.KILLED_AFTER_APP_COMPLETION, f"Its application is {app.state}."
    if len(app.containers) > MAX_STOPS_PER_DECISION:
        # Each event repeats the reason, so a long one would fill the log.
        why = why[:_SHORT_REASON_LENGTH]
    for container in list(
        islice(containers_to_stop(app), MAX_STOPS_PER_DECISION if is_stopped_in_batches(cluster, app) else None)
    ):
        yield from stop_container(cluster, container, status, why, now)
    if app.live:
        yield from _retry(cluster, app)


def is_stopped_in_batches(cluster: Cluster, app: Application) -> bool:
    """Whether the application is so large that its containers may be stopped over several decisions."""
    return cluster.format_level > 1 and sum(attempt.granted for attempt in app.attempts) > MAX_STOPS_PER_DECISION


def containers_to_stop(app: Application) -> Iterator[Container]:
    """The containers that should be told to stop, and have not been."""
    if app.attempt.is_active:
        return iter(())
    not_stopping = (each for each in app.containers.values() if each.stop is None)
    if app.live and app.spec.keep_containers:
        return (each for each in not_stopping if each.purpose is not Purpose.WORKER or each.phase is GRANTED)
    # A master that has unregistered is left to exit by itself.
    finishing_master = app.attempt.master_container_id if app.attempt.state is AttemptState.FINISHING else None
    return (each for each in not_stopping if each.id != finishing_master)


def _describe_exit(who: str, container: Container) -> str:
    how = _how_it_ended(container.exit_status or 0)
    return limits.truncate(f"{who} ({container.id} on {container.node}) {how}. {container.diagnostics}".rstrip())


def _how_it_ended(status: int) -> str:
    return f"exited with code {status}" if status >= 0 else f"ended with status {status}"
