"""Finds the nodes and masters whose heartbeats have timed out."""

from collections.abc import Iterator

from clew.core.applications.lifecycle import AttemptState
from clew.core.nodes.lifecycle import CONNECTED_STATES
from clew.core.state.cluster import Cluster
from clew.core.state.volatile import VolatileState
from clew.core.values.units import FOREVER, SECOND

_PAUSE_THRESHOLD = 3 * SECOND
"""A longer gap between two checks means that the leader was paused, and could not receive heartbeats."""


class LivenessMonitor:
    """Scans all nodes and masters only when one could be overdue: about once per timeout while all are healthy."""

    def __init__(self, cluster: Cluster, volatile: VolatileState, node_timeout: int, master_timeout: int) -> None:
        self._cluster, self._volatile = cluster, volatile
        self._node_timeout, self._master_timeout = node_timeout, master_timeout
        self._last_call: int | None = None
        self._last_scan, self._safe_until = FOREVER, -FOREVER

    def overdue(self, now: int) -> list[tuple[str, int]]:
        """Each node or master that has timed out, with the time since its last heartbeat. Call it about once a second.

        Time in which this leader could not receive heartbeats, before it led or while it was paused, is not counted.
        """
        gap, self._last_call = 0 if self._last_call is None else now - self._last_call, now
        if gap < 0:
            # The clock was set back, so the times of earlier heartbeats mean nothing. Start every timeout again.
            return self._scan(now, excused=FOREVER)
        if gap > _PAUSE_THRESHOLD:
            return self._scan(now, excused=gap)
        return self._scan(now, excused=0) if now > self._safe_until else []

    def _scan(self, now: int, excused: int) -> list[tuple[str, int]]:
        volatile, heartbeats, overdue = self._volatile, {}, []
        safe_until = now + min(self._node_timeout, self._master_timeout)
        for subject, since, timeout in self._monitored():
            if self._last_scan <= since <= now:
                last = max(since, volatile.last_heartbeat.get(subject, since))
            else:
                last = volatile.last_heartbeat.get(subject, now)
            last = heartbeats[subject] = min(last + excused, now)
            if now - last > timeout:
                overdue.append((subject, now - last))
            else:
                safe_until = min(safe_until, last + timeout)
        volatile.last_heartbeat, self._last_scan, self._safe_until = heartbeats, now, safe_until
        volatile.progress = {key: value for key, value in volatile.progress.items() if key in heartbeats}
        return overdue

    def _monitored(self) -> Iterator[tuple[str, int, int]]:
        """Each node or master that should send heartbeats, the time from which it should, and its timeout."""
        for node in self._cluster.nodes.values():
            if node.state in CONNECTED_STATES:
                yield node.timer, node.since, self._node_timeout
        launched = AttemptState.LAUNCHED
        for app in self._cluster.applications.values():
            attempt = app.attempts[-1]
            is_monitored = attempt.host is not None or (not app.containers and attempt.state is launched)
            if is_monitored and not attempt.finish_time:
                yield attempt.id, attempt.start_time, self._master_timeout
