"""Turns commands and the passing of time into events, and applies each one as it is made."""

from collections.abc import Iterable
from typing import Any, Protocol

from clew.core.access.caller import CLEW, MASTERS, Caller, Role
from clew.core.applications.decisions import stop_remaining_containers
from clew.core.commands.base import Command
from clew.core.decisions import timers
from clew.core.decisions.liveness import LivenessMonitor
from clew.core.errors import AccessDeniedError
from clew.core.events.base import Event
from clew.core.scheduling.scheduler import Scheduler
from clew.core.state.cluster import Cluster
from clew.core.state.volatile import VolatileState
from clew.core.values.request import Request
from clew.core.values.units import FOREVER, MINUTE

NODE_TIMEOUT = MINUTE
MASTER_TIMEOUT = 10 * MINUTE


class Journal(Protocol):
    """Where events go on their way to the log."""

    def stage(self, event: Event) -> Event:
        """Take an event, and give it as the log will hold it, which is what is applied. Raising here refuses it."""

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
        self._vigil = LivenessMonitor(cluster, self.volatile, node_timeout, master_timeout)
        self._silent: dict[str, tuple[int, int]] = {}
        """For each node or master that is overdue, the length of its silence and the time that it was last heard."""

    @property
    def due(self) -> int:
        """When `advance` next has something to do."""
        order = self.cluster.timers.order
        if self.cluster.changes or self.cluster.pending_cleanup or self._silent:
            return 0
        return min(self._scheduler.due, order[0][0][0] if order else FOREVER)

    def execute(self, command: Command[Any], caller: Caller, now: int, request_id: str | None = None) -> None:
        """Decide a command, or raise its refusal having changed nothing."""
        require_role(command, caller)
        now = max(now, self.cluster.time)
        self.record(command.decide(self.cluster, caller, now), now, caller.actor, request_id)

    def record(self, events: Iterable[Event], now: int, actor: str = CLEW.actor, request_id: str | None = None) -> None:
        """Make the events one decision."""
        cluster, journal = self.cluster, self._journal
        now, before = max(now, cluster.time), cluster.position
        try:
            for event in events:
                cluster.apply(journal.stage(event), now)
        except Exception as error:
            if cluster.position > before:
                raise BrokenDecisionError(f"A decision of {actor}'s failed at position {cluster.position}.") from error
            raise
        if cluster.position > before:
            journal.close_decision(now, actor, request_id)

    def advance(self, now: int, most_events: int = FOREVER) -> None:
        """Act on deadlines that have come, and hand out room. A large pass is left unfinished, as `due` shows."""
        cluster = self.cluster
        now = max(now, cluster.time)
        if cluster.preempting and cluster.changes:
            # The claimant may have gone, or found room, just before its victims' time came.
            self.record(self._scheduler.run(now, most_events), now)
        order, last = cluster.timers.order, cluster.position + most_events
        self._give_up_on_silent(now, last)
        self._stop_leftovers(now, last)
        while order and order[0][0][0] <= now and cluster.position < last:
            self.record(timers.fire(cluster, order[0][1], now), now)
        if cluster.changes or self._scheduler.due <= now:
            self.record(self._scheduler.run(now, most_events), now)

    def check_liveness(self, now: int) -> None:
        """Find the nodes and masters that have been silent too long, for `advance`. Call it about once a second."""
        for subject, silent_ms in self._vigil.overdue(now):
            self._silent[subject] = silent_ms, self.volatile.last_heartbeat[subject]

    def reset_scheduler(self) -> None:
        """Call it when the time has stepped back. The scheduler would otherwise wait for the times that it had set."""
        self._scheduler = Scheduler(self.cluster)

    def _give_up_on_silent(self, now: int, last: int) -> None:
        while self._silent and self.cluster.position < last:
            subject = next(iter(self._silent))
            silent_ms, heard = self._silent.pop(subject)
            # It may have called while others were being given up.
            if self.volatile.last_heartbeat.get(subject) == heard:
                self.record(timers.heartbeat_expired(self.cluster, subject, silent_ms, now), now)

    def _stop_leftovers(self, now: int, last: int) -> None:
        cluster = self.cluster
        while cluster.pending_cleanup and cluster.position < last:
            app, before = cluster.applications[next(iter(cluster.pending_cleanup))], cluster.position
            # It goes to the back of the line, so that one large application does not keep the others waiting.
            del cluster.pending_cleanup[app.id]
            self.record(stop_remaining_containers(cluster, app, now), now)
            if cluster.position > before and app.id in cluster.applications:
                cluster.pending_cleanup[app.id] = None


def require_role(request: Request[Any], caller: Caller) -> None:
    if caller.role not in request.roles:
        allowed = " or ".join(sorted(request.roles))
        advice = " Submit the job with --master." if caller.role is Role.CONTAINER and request.roles == MASTERS else ""
        raise AccessDeniedError(f"{caller.actor} may not do this: it takes the token of a {allowed}.{advice}")
