"""The publisher's Prometheus metrics."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Gauge

from clew.adapters.publisher.publisher import PublisherStatus


def register_metrics(registry: CollectorRegistry, status: Callable[[], PublisherStatus]) -> None:
    position = Gauge("clew_publisher_position", "The last event that has been published.", registry=registry)
    position.set_function(lambda: status().position)
    lag = Gauge("clew_publisher_lag_seconds", "The age of the oldest event that is not published.", registry=registry)
    lag.set_function(lambda: status().lag_seconds())
