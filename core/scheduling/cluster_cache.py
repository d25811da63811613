"""Caches one of the scheduler's indexes for each `Cluster`, so that the logged state need not hold it."""

from collections.abc import Callable
from typing import TypeVar
from weakref import WeakKeyDictionary

from clew.core.state.cluster import Cluster

T = TypeVar("T")


def per_cluster(build: Callable[[Cluster], T]) -> Callable[[Cluster], T]:
    """Make `build` run once for each cluster, on first use. A replay that asks no questions never pays for an index.

    The result is freed with the cluster, provided that it holds no reference to the `Cluster` object itself.
    """
    built: WeakKeyDictionary[Cluster, T] = WeakKeyDictionary()

    def get(cluster: Cluster) -> T:
        found = built.get(cluster)
        if found is None:
            found = built[cluster] = build(cluster)
        return found

    return get
