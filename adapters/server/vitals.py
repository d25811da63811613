"""What a server measures as it works."""

from prometheus_client import CollectorRegistry, Counter, Histogram

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5)


class Vitals:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self.commits = Histogram("clew_commit_seconds", "Time to append a group.", buckets=_SECONDS, registry=registry)
        self.passes = Histogram("clew_scheduling_seconds", "Time of a pass.", buckets=_SECONDS, registry=registry)
        self.events = Counter("clew_events", "Events committed by this server.", registry=registry)
        self.refusals = Counter("clew_refusals", "Requests refused, by error.", ["error"], registry=registry)
