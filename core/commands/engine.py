"""The engine, which turns commands and the passing of time into events.

A server calls `execute` for each command, `advance` whenever `due` comes, and `check_liveness` about once a second.
Each of the first two makes decisions: runs of events that readers see all together or not at all. The engine passes
each event to the journal and applies it at once, so the rest of the decision sees its effects. Committing the journal
to the log is the server's job.
"""

from collections.abc import Iterable
from typing import Any, Protocol

from clew.core.access.caller import CLEW, MASTERS, Caller, Role
from clew.core.applications.decisions import stop_remaining_containers
from clew.core.applications.dependency_decisions import settle_dependents
from clew.core.commands.base import Command
from clew.core.decisions import timers
from clew.core.decisions.liveness import LivenessMonitor
from clew.core.errors import AccessDeniedError
from clew.core.events.base import Event
from clew.core.nodes.commands import ReportNode
from clew.core.scheduling.scheduler import Scheduler
from clew.core.state.cluster import Cluster
from clew.core.state.volatile import VolatileState
from clew.core.values.request import Request
from clew.core.values.units import FOREVER, MINUTE, SECOND

NODE_TIMEOUT = MINUTE
MASTER_TIMEOUT = 10 * MINUTE
FIRST_REPORT_TIMEOUT = 5 * SECOND
"""How long a new leader delays its timers for nodes that have containers and have not yet reported to it."""


class Journal(Protocol):
    """Buffers events until they are appended to the log."""

    def stage(self, event: Event) -> Event:
        """Buffer an event, and return it as the log will hold it, which is what is applied. Raise to refuse it."""

    def close_decision(self, time: int, actor: str, request_id: str | None) -> None: ...


class BrokenDecisionError(Exception):
    """A decision failed after it had changed the state, which can no longer be trusted."""


class Engine:
    def __init__(
        self,
        cluster: Cluster,
        journal: Journal,
        *,
        node_timeout: int = NODE_TIMEOUT,
        master_timeout: int = MASTER_TIMEOUT,
    ) -> None:
        self.cluster = cluster
        self.volatile = VolatileState()
        self._journal = journal
        self._scheduler = Scheduler(cluster)
        self._liveness = LivenessMonitor(cluster, self.volatile, node_timeout, master_timeout)
        self._overdue: dict[str, tuple[int, int]] = {}
        """For each node or master that has timed out, the length of its silence and the time of its last heartbeat."""
        self._unreported = {node.name for node in cluster.nodes.values() if node.containers}
        self._first_decision_time: int | None = None

    @property
    def due(self) -> int:
        """When `advance` next has something to do."""
        if self.cluster.changes or self.cluster.pending_cleanup or self.cluster.dependents.due or self._overdue:
            return 0
        return min(self._scheduler.due, self._next_timer)

    @property
    def timers_start(self) -> int:
        """No timer fires before this time.

        A job may have finished within its time limit while there was no leader. A new leader therefore waits for the
        nodes' reports before it acts on a limit, a preemption or a drain that has come due meanwhile.
        """
        if self._unreported and self._first_decision_time is not None:
            return self._first_decision_time + FIRST_REPORT_TIMEOUT
        return 0

    @property
    def _next_timer(self) -> int:
        order = self.cluster.timers.order
        return max(order[0][0][0], self.timers_start) if order else FOREVER

    def execute(self, command: Command[Any], caller: Caller, now: int, request_id: str | None = None) -> None:
        """Run a command as one decision. If it is refused, this raises the error and nothing has changed."""
        require_role(command, caller)
        now = max(now, self.cluster.time)
        self.record(command.decide(self.cluster, caller, now), now, caller.actor, request_id)
        if isinstance(command, ReportNode):
            self._unreported.discard(command.node)

    def record(self, events: Iterable[Event], now: int, actor: str = CLEW.actor, request_id: str | None = None) -> None:
        """Stage and apply the events as one decision."""
        cluster, journal = self.cluster, self._journal
        now, before = max(now, cluster.time), cluster.position
        if self._first_decision_time is None:
            self._first_decision_time = now
        try:
            for event in events:
                cluster.apply(journal.stage(event), now)
        except Exception as error:
            if cluster.position > before:
                raise BrokenDecisionError(f"A decision of {actor}'s failed at position {cluster.position}.") from error
            raise
        if cluster.position > before:
            journal.close_decision(now, actor, request_id)

    def advance(self, now: int, max_events: int = FOREVER) -> None:
        """Act on the deadlines that have come, and run the scheduler.

        It stops after about `max_events` events, and `due` then shows that there is more to do.
        """
        cluster = self.cluster
        now = max(now, cluster.time)
        if cluster.preempting and cluster.changes:
            # Schedule first, so that a preemption that is no longer needed is withdrawn before its timer fires.
            self.record(self._scheduler.run(now, max_events), now)
        order, last = cluster.timers.order, cluster.position + max_events
        self._expire_overdue(now, last)
        self._stop_remaining_containers(now, last)
        while order and self._next_timer <= now and cluster.position < last:
            self.record(timers.fire(cluster, order[0][1], now), now)
        self._settle_dependents(now, last)
        if cluster.changes or self._scheduler.due <= now:
            self.record(self._scheduler.run(now, max_events), now)

    def check_liveness(self, now: int) -> None:
        """Find the nodes and masters that have timed out, for `advance` to expire. Call it about once a second."""
        for subject, silent_ms in self._liveness.overdue(now):
            self._overdue[subject] = silent_ms, self.volatile.last_heartbeat[subject]

    def reset_scheduler(self) -> None:
        """Call this after the time has stepped back, or the scheduler would wait too long for its next wake-up."""
        self._scheduler = Scheduler(self.cluster)

    def _expire_overdue(self, now: int, last: int) -> None:
        while self._overdue and self.cluster.position < last:
            subject = next(iter(self._overdue))
            silent_ms, heartbeat = self._overdue.pop(subject)
            # It may have sent a heartbeat while others were being expired.
            if self.volatile.last_heartbeat.get(subject) == heartbeat:
                self.record(timers.heartbeat_expired(self.cluster, subject, silent_ms, now), now)

    def _stop_remaining_containers(self, now: int, last: int) -> None:
        cluster = self.cluster
        while cluster.pending_cleanup and cluster.position < last:
            app, before = cluster.applications[next(iter(cluster.pending_cleanup))], cluster.position
            # Take applications in turn, so that a large one does not keep the others waiting.
            del cluster.pending_cleanup[app.id]
            self.record(stop_remaining_containers(cluster, app, now), now)
            if cluster.position > before and app.id in cluster.applications:
                cluster.pending_cleanup[app.id] = None

    def _settle_dependents(self, now: int, last: int) -> None:
        cluster, due = self.cluster, self.cluster.dependents.due
        while due and cluster.position < last:
            ended_id = next(iter(due))
            # Take applications in turn, so that one with many dependents does not keep the others waiting.
            due[ended_id] = due.pop(ended_id)
            self.record(settle_dependents(cluster, ended_id, now), now)


def require_role(request: Request[Any], caller: Caller) -> None:
    if caller.role not in request.roles:
        allowed = " or ".join(sorted(request.roles))
        advice = " Submit the job with --master." if caller.role is Role.CONTAINER and request.roles == MASTERS else ""
        raise AccessDeniedError(f"{caller.actor} may not do this: it needs the token of a {allowed}.{advice}")
