"""`/metrics` takes the console's sessions too, so its tests use the console's cluster and HTTP clients."""

from tests.adapters.console.conftest import cluster, running_cluster, visitor

__all__ = ["cluster", "running_cluster", "visitor"]
