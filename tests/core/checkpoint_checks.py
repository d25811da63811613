"""What must hold of warnings, graces, restart counts and queues' limits on jobs. It trusts only what was submitted."""

from collections import Counter

from clew.core.applications.asks import HoldKind, Purpose
from clew.core.applications.events import (
    ApplicationAccepted,
    ApplicationMoved,
    AttemptStarted,
    PriorityChanged,
    RoomHeld,
)
from clew.core.containers.events import (
    ContainerGranted,
    ContainerStopOrdered,
    ContainerWarned,
    GraceShortened,
    PreemptionWarned,
)
from clew.core.resources import Resource
from clew.core.values.units import FOREVER, MINUTE, SECOND

DEFAULT_GRACE = 5 * SECOND


class CheckpointChecks:
    """Sees each event just before it is applied, and the end of each decision."""

    def __init__(self, cluster):
        self.cluster, self.placed, self.hold = cluster, {}, None

    def before(self, event):
        cluster = self.cluster
        if not isinstance(event, PreemptionWarned | ContainerWarned | GraceShortened):
            self._check_hold()
        match event:
            case RoomHeld(kind=HoldKind.RESERVATION):
                self.hold = event
            case ApplicationAccepted() | ApplicationMoved():
                self.placed[event.application_id] = True
            case PriorityChanged():
                self.placed.setdefault(event.application_id, False)
            case ContainerStopOrdered():
                container = cluster.containers[event.container_id]
                asked = _grace(cluster, container)
                preemptor = container.preemption and cluster.application(container.preemption.for_application)
                may_be_cut = preemptor and preemptor.spec.reservation_id
                assert event.grace_ms <= asked if may_be_cut else event.grace_ms == asked, "the wrong grace"

    def after_decision(self):
        self._check_hold()
        for application_id, entered_queue in self.placed.items():
            if app := self.cluster.applications.get(application_id):
                _check_limits(self.cluster.queues[app.queue], app, entered_queue)
        self.placed.clear()

    def _check_hold(self):
        """Once its victims are chosen, what a reservation holds is free in time even if each uses all its grace."""
        cluster, held, self.hold = self.cluster, self.hold, None
        if held:
            size = cluster.applications[held.application_id].asks[held.key].demand.resource
            in_time = max(held.expected_start, cluster.time) + DEFAULT_GRACE
            for name, count in held.nodes.items():
                there = [cluster.containers[each] for each in cluster.nodes[name].containers]
                freed = Resource.total(each.resource for each in there if _killed_at(cluster, each) <= in_time)
                assert not (size * count).shortfall(cluster.nodes[name].free + freed), "a reservation would start late"


def _grace(cluster, container):
    asked = cluster.applications[container.application_id].spec.kill_grace_ms
    return DEFAULT_GRACE if asked is None else asked


def _killed_at(cluster, container):
    if container.stop:
        return container.stop.kill_at
    warning = container.preemption
    preempted = warning.stop_at + warning.grace_ms if warning else FOREVER
    return min(preempted, (container.deadline or FOREVER) + _grace(cluster, container))


def _check_limits(queue, app, entered_queue):
    settings = queue.settings
    assert settings.max_priority is None or app.priority <= settings.max_priority, "too high a priority"
    if entered_queue:
        assert (app.time_limit_ms or FOREVER) <= (settings.max_time_limit_ms or FOREVER), "too long a time limit"
        assert (app.spec.kill_grace_ms or 0) <= (settings.max_kill_grace_ms or 5 * MINUTE), "too long a grace"


def check_none_is_left_unwarned(cluster, now):
    for container in cluster.containers.values():
        if (signal := cluster.applications[container.application_id].spec.signal) and not container.stop:
            is_near = container.deadline is not None and container.deadline - signal.lead_ms <= now
            assert is_near == ("TIME_LIMIT" in container.warnings), "warned of its time limit at the wrong time"
            assert bool(container.preemption) == ("PREEMPTION" in container.standing_warnings)
            is_near = (cluster.nodes[container.node].drain_deadline or FOREVER) - signal.lead_ms <= now
            assert is_near == ("DRAIN" in container.standing_warnings), "warned of a drain at the wrong time"


def check_warnings_and_restarts(events, cluster):
    """Over a whole log: each warning is signalled once, and a restart count is the number of earlier tries."""
    signals, preemptions, tries, attempts = Counter(), Counter(), Counter(), Counter()
    for event in events:
        match event:
            case PreemptionWarned():
                preemptions[event.container_id] += 1
            case ContainerWarned(cause="TIME_LIMIT" | "PREEMPTION"):
                signals[event.container_id, event.cause] += 1
                most = preemptions[event.container_id] if event.cause == "PREEMPTION" else 1
                assert signals[event.container_id, event.cause] <= most, "a warning was signalled twice"
            case AttemptStarted():
                attempts[event.application_id] += 1
            case ContainerGranted():
                container = cluster.container(event.container_id)
                if container.purpose is Purpose.MASTER:
                    assert container.restarts == attempts[event.application_id] - 1, "the wrong restart count"
                elif container.purpose is Purpose.TASK:
                    assert container.restarts == tries[event.application_id, event.task], "the wrong restart count"
                    tries[event.application_id, event.task] += 1
