"""Finds the nodes and masters that have been silent for too long."""

from collections.abc import Iterator

from clew.core.applications.lifecycle import AttemptState
from clew.core.nodes.lifecycle import CONNECTED_STATES
from clew.core.state.cluster import Cluster
from clew.core.state.volatile import VolatileState
from clew.core.values.units import FOREVER, SECOND

_LONGEST_ATTENTION_GAP = 3 * SECOND


class LivenessMonitor:
    """It goes through them all only when one could be overdue, which is about once in a timeout while all is well."""

    def __init__(self, cluster: Cluster, live: VolatileState, node_timeout: int, master_timeout: int) -> None:
        self._cluster, self._live = cluster, live
        self._node_timeout, self._master_timeout = node_timeout, master_timeout
        self._asked: int | None = None
        self._last_round, self._safe_until = FOREVER, -FOREVER

    def overdue(self, now: int) -> list[tuple[str, int]]:
        """Each with the length of its silence. Ask about once a second.

        Time in which this leader was not listening, before it led or while it was paused, counts against no one.
        """
        gap, self._asked = 0 if self._asked is None else now - self._asked, now
        if gap < 0:
            # The clock was set back, and there is no telling by which of its times each was last heard.
            return self._go_round(now, excused=FOREVER)
        if gap > _LONGEST_ATTENTION_GAP:
            return self._go_round(now, excused=gap)
        return self._go_round(now, excused=0) if now > self._safe_until else []

    def _go_round(self, now: int, excused: int) -> list[tuple[str, int]]:
        live, heard, overdue = self._live, {}, []
        safe_until = now + min(self._node_timeout, self._master_timeout)
        for subject, since, timeout in self._expected():
            if self._last_round <= since <= now:
                last = max(since, live.last_heartbeat.get(subject, since))
            else:
                last = live.last_heartbeat.get(subject, now)
            last = heard[subject] = min(last + excused, now)
            if now - last > timeout:
                overdue.append((subject, now - last))
            else:
                safe_until = min(safe_until, last + timeout)
        live.last_heartbeat, self._last_round, self._safe_until = heard, now, safe_until
        live.progress = {attempt: part for attempt, part in live.progress.items() if attempt in heard}
        return overdue

    def _expected(self) -> Iterator[tuple[str, int, int]]:
        """Each that should be calling, the time from which a newcomer's silence counts, and how long it may last."""
        for node in self._cluster.nodes.values():
            if node.state in CONNECTED_STATES:
                yield node.timer, node.since, self._node_timeout
        launched = AttemptState.LAUNCHED
        for app in self._cluster.applications.values():
            attempt = app.attempts[-1]
            awaited = attempt.host is not None or (not app.containers and attempt.state is launched)
            if awaited and not attempt.finish_time:
                yield attempt.id, attempt.start_time, self._master_timeout
