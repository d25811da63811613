"""How far a publisher has come, and the Prometheus metrics that show it."""

from collections.abc import Callable
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Gauge

from clew.adapters.api_contract import timestamps


class PublisherStatus(NamedTuple):
    position: int = 0
    behind_since: int | None = None
    """The time of the oldest event that is not published yet."""

    def lag_seconds(self) -> float:
        return max(timestamps.now() - self.behind_since, 0) / 1000 if self.behind_since else 0.0


def register_metrics(registry: CollectorRegistry, status: Callable[[], PublisherStatus]) -> None:
    position = Gauge("clew_publisher_position", "The last event that has been published.", registry=registry)
    position.set_function(lambda: status().position)
    lag = Gauge("clew_publisher_lag_seconds", "The age of the oldest event that is not published.", registry=registry)
    lag.set_function(lambda: status().lag_seconds())
