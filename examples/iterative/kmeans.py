r"""k-means by Lloyd's algorithm. It halts when an update changes nothing.

A row is a point's coordinates, separated by commas or by |. `-D start="1,2;2,3"` gives the first centroids. Without it,
iteration 1 takes the first k distinct points of the input (`-D k=2`).

clew iterate --worker examples/iterative/kmeans.py:Worker --master examples/iterative/kmeans.py:Master \
    --input examples/iterative/data/points -D k=3
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from clew.iterative import Combinable, Context, LoadingWorker, MasterComputable, MasterContext, WorkerContext

Array = NDArray[np.float64]
Candidates = list[tuple[float, ...]]


@dataclass
class Clusters:
    centroids: Array
    sizes: NDArray[np.intp] | None = None
    inertia: float | None = None
    """The sum of the points' squared distances from their centroids, before the last update."""


@dataclass
class ClusterSums(Combinable):
    sums: Array
    sizes: NDArray[np.intp]
    inertia: float

    def combine(self, other: Self) -> None:
        self.sums += other.sums
        self.sizes += other.sizes
        self.inertia += other.inertia


def centroids(context: Context[Clusters]) -> Array | None:
    if context.last_master_result:
        return context.last_master_result.centroids
    start = context.props.get("start")
    return np.loadtxt(start.split(";"), delimiter=",", ndmin=2) if start else None


class Worker(LoadingWorker[Clusters, ClusterSums | Candidates]):
    def load(self, context: WorkerContext[Clusters]) -> None:
        rows = (line.replace("|", ",") for line in context.lines())
        self.points = np.asarray_chkfinite(np.loadtxt(rows, delimiter=",", quotechar='"', comments=None, ndmin=2))

    def compute(self, context: WorkerContext[Clusters]) -> ClusterSums | Candidates:
        if (centres := centroids(context)) is None:
            return list(dict.fromkeys(map(tuple, self.points.tolist())))[: int(context.props.get("k", "2"))]
        distances = np.stack([((self.points - centre) ** 2).sum(axis=1) for centre in centres], axis=1)
        nearest, sums = distances.argmin(axis=1), np.zeros_like(centres)
        np.add.at(sums, nearest, self.points)
        return ClusterSums(sums, np.bincount(nearest, minlength=len(centres)), float(distances.min(axis=1).sum()))


class Master(MasterComputable[Clusters, Any]):
    def compute(self, context: MasterContext[Clusters, Any]) -> Clusters:
        if (old := centroids(context)) is None:
            k = int(context.props.get("k", "2"))
            points = list(dict.fromkeys(point for candidates in context.worker_results for point in candidates))
            if not 1 <= k <= len(points):
                raise ValueError(f"k is {k}. Give a number from 1 to the number of distinct points.")
            return Clusters(np.array(points[:k]))
        (totals,) = context.worker_results
        sizes = totals.sizes[:, None]
        # A cluster that has no points stays where it is.
        new = np.where(sizes > 0, totals.sums / np.maximum(sizes, 1), old)
        if np.array_equal(new, old):
            context.halt()
        return Clusters(new, totals.sizes, totals.inertia)
