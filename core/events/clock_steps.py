"""The event for a forward step of the leader's wall clock, which the cluster's time follows though no time elapsed."""

from msgspec.structs import replace

from clew.core.containers.state import Charge, Container
from clew.core.events.base import Event
from clew.core.resources import ZERO
from clew.core.state.cluster import Cluster
from clew.core.values.ranking import Ranking


class ClockStepped(Event, frozen=True):
    """The cluster's time jumped forward to this event's time, to follow a corrected clock.

    The skipped time is not charged, and does not count against time limits, lifetimes, or the timeouts of drains,
    launches and resizes. Other times, such as those of reservations and token expiries, do not move.
    """

    cluster_id: str
    step_ms: int

    def apply(self, cluster: Cluster) -> None:
        step, timers = self.step_ms, {subject: key[0] for key, subject in cluster.timers.order}
        due: dict[str, int | None] = {}
        for container in cluster.containers.values():
            _skip_time(container, step, cluster.time)
            due[container.id] = container.due
        for app in cluster.applications.values():
            app.skipped_ms += step
            if app.launch_time:
                app.skipped_running_ms += step
            if app.containers:
                app.consumed_until += step
            if app.live and app.deadline:
                due[app.id] = app.deadline = app.deadline + step
        for node in cluster.nodes.values():
            if node.drain_deadline:
                node.drain_deadline += step
                due[node.timer] = node.due
        # Adding timers in order takes linear time, and moving each one would take quadratic time.
        cluster.timers = Ranking()
        for time, subject in sorted((time, subject) for subject, time in (timers | due).items() if time is not None):
            cluster.set_timer(subject, time)


def _skip_time(container: Container, step: int, now: int) -> None:
    container.deadline = container.deadline and container.deadline + step
    container.drain_at = container.drain_at and container.drain_at + step
    container.expires = container.expires and container.expires + step
    if container.stop:
        container.stop = replace(container.stop, kill_at=container.stop.kill_at + step)
    if container.resize and container.resize.expires:
        container.resize = replace(container.resize, expires=container.resize.expires + step)
    if container.charges:
        queue = container.charges[-1].queue
        container.charges += Charge(now - step, queue, ZERO), Charge(now, queue, container.resource)
