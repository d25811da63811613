"""How long containers, attempts and applications really ran.

An event is dated when the leader learns of it, which is late if the leader or the agent was down. So the node measures
two durations on its monotonic clock: how late a start is reported, and how long the processes ran. Where it did not,
as with an agent of 0.1.0 or a lost node, the times of the events are used instead.

The times kept here are on the application's clock. That is the cluster's time, less any that `ClockStepped` skipped.
"""

from clew.core.applications.asks import Purpose
from clew.core.applications.state import Application, RunSpan
from clew.core.containers.state import Container
from clew.core.state.cluster import Cluster


def record_start(cluster: Cluster, container: Container, late_ms: int) -> None:
    app = cluster.applications[container.application_id]
    start = cluster.time - app.skipped_ms - late_ms
    container.started, container.run_start = True, start
    for span in _spans(app, container):
        span.start = start if span.start is None else min(span.start, start)
        span.running += 1


def record_end(cluster: Cluster, app: Application, container: Container, measured_ms: int | None) -> None:
    if container.run_start is None:
        return
    now = cluster.time - app.skipped_ms
    container.run_ms = now - container.run_start if measured_ms is None else measured_ms
    # If the report of its start was delayed on the way, it started earlier than was thought.
    start = container.run_start = min(container.run_start, now - container.run_ms)
    for span in _spans(app, container):
        span.start = start if span.start is None else min(span.start, start)
        span.end = max(span.end, start + container.run_ms)
        span.running -= 1


def of_container(app: Application, container: Container, now: int) -> int | None:
    """None if it has not started."""
    if container.run_start is None or container.run_ms is not None:
        return container.run_ms
    return max(now - app.skipped_ms - container.run_start, 0)


def of_span(app: Application, span: RunSpan, now: int) -> int | None:
    """None if none of its containers has started."""
    if span.start is None:
        return None
    return max((now - app.skipped_ms if span.running else span.end) - span.start, 0)


def _spans(app: Application, container: Container) -> tuple[RunSpan, ...]:
    if container.purpose is Purpose.WORKER:
        return (app.run,)
    return app.run, next(each.run for each in reversed(app.attempts) if each.id == container.attempt_id)
