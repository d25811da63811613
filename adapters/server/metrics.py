"""The Prometheus metrics that a server records as it works. Those about the state are computed at each scrape."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from clew.core.state.cluster import Cluster
from clew.core.values.units import SECOND

_LATENCY_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5)
_WAIT_BUCKETS = (0.01, 0.1, 1, 10, 60, 300, 1_800, 3_600, 4 * 3_600, 24 * 3_600)


class ServerMetrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self.commits = Histogram(
            "clew_commit_seconds", "Time to commit a group.", buckets=_LATENCY_BUCKETS, registry=registry
        )
        self.passes = Histogram(
            "clew_scheduling_seconds", "Time of a scheduling step.", buckets=_LATENCY_BUCKETS, registry=registry
        )
        self.events = Counter("clew_events", "Events committed by this server.", registry=registry)
        self.refusals = Counter("clew_refusals", "Requests refused, by error.", ["error"], registry=registry)
        self.lag = Gauge(
            "clew_standby_lag_seconds",
            "Age of the last event applied by a standby, while it has more to read.",
            registry=registry,
        )
        self.store_down = Gauge(
            "clew_store_down", "1 if the leader's last check of the store failed.", registry=registry
        )
        self._waits = Histogram(
            "clew_queue_wait_seconds",
            "Time from an application's submission to its first container.",
            ["queue"],
            buckets=_WAIT_BUCKETS,
            registry=registry,
        )

    def observe_queue_waits(self, cluster: Cluster, after: int) -> None:
        """Record the wait of each application that was granted its first container after the position."""
        for subject in cluster.changed_subjects:
            if (app := cluster.applications.get(subject)) and app.containers:
                oldest = next(iter(app.containers.values()))
                if oldest.position > after and oldest.start_time == app.launch_time:
                    self._waits.labels(app.queue).observe((app.launch_time - app.start_time) / SECOND)
