"""Measures how far the resources in use are from a fair division, with the metrics of Facebook's Corona scheduler.

Corona calls a leaf queue a pool. These metrics are only reported, and the scheduler does not use them. They divide the
total that is in use, not the cluster's capacity, so idle capacity never counts as unfair.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import force_setattr, replace

from clew.core.errors import InvalidRequestError, NotFoundError
from clew.core.queues.fair_shares import Schedulable, real_shares


class ResourceMetadata(Struct, frozen=True):
    """One pool's amounts of one resource type."""

    min: int
    max: int
    """`units.FOREVER` where there is no cap."""
    used: int
    desired: int
    """The whole demand, including what is used."""
    expected: int = 0
    """What the pool would hold if everything in use were divided fairly."""


class PoolMetadata(Struct, frozen=True):
    """A queue's name and its amounts of each resource type, in name order."""

    pool_name: str
    resources: dict[str, ResourceMetadata]

    def __post_init__(self) -> None:
        force_setattr(self, "resources", dict(sorted(self.resources.items())))

    @staticmethod
    def of(pool_name: str, resources: Iterable[tuple[str, ResourceMetadata]]) -> PoolMetadata:
        by_type: dict[str, ResourceMetadata] = {}
        for name, amounts in resources:
            if name in by_type:
                raise InvalidRequestError(f'Pool "{pool_name}" has resource type "{name}" twice. Give each type once.')
            by_type[name] = amounts
        return PoolMetadata(pool_name, by_type)

    def resource(self, name: str) -> ResourceMetadata:
        if name not in self.resources:
            known = ", ".join(self.resources) or "none"
            raise NotFoundError(f'Pool "{self.pool_name}" has no resource type "{name}". It has {known}.')
        return self.resources[name]


class FairnessMetrics(Struct, frozen=True):
    """The differences between what pools hold and what they should. 0 is perfectly fair."""

    total_used: int
    difference_count: int
    """The sum of the differences."""
    percent_unfair: float
    """The percentage of the resources in use that are in the wrong pool. It counts each misplaced unit once."""
    difference_per_pool: float
    unfair_std_dev: float
    """The root mean square of the differences."""


class Fairness(Struct, frozen=True):
    """Pools with `expected` filled in, and how far their use is from it."""

    pools: tuple[PoolMetadata, ...]
    by_type: dict[str, FairnessMetrics]
    overall: FairnessMetrics
    """Corona's `all` metrics. They add different resource types without scaling, so megabytes outweigh vcores."""


class PoolDemand(NamedTuple):
    """One pool's weight, limits and demand for one resource type."""

    weight: float
    min: int
    max: int
    demand: int


def assess(pools: Sequence[PoolMetadata]) -> Fairness:
    """Corona's metrics, in which every pool has the same weight. Ties for a spare unit go to the earlier name."""
    by_name = sorted(pools, key=lambda pool: pool.pool_name)
    shares: dict[str, dict[str, int]] = {pool.pool_name: {} for pool in pools}
    for name in _types(pools):
        holders = {pool.pool_name: pool.resources[name] for pool in by_name if name in pool.resources}
        demands = [PoolDemand(1, held.min, held.max, held.desired) for held in holders.values()]
        total = sum(held.used for held in holders.values())
        for pool_name, share in zip(holders, apportion(total, demands), strict=True):
            shares[pool_name][name] = share
    return weighted_distance(pools, shares)


def weighted_distance(pools: Sequence[PoolMetadata], shares: Mapping[str, Mapping[str, int]]) -> Fairness:
    """The metrics with `expected` taken from `shares[pool][type]`. A share that is left out is 0."""
    for name, count in Counter(pool.pool_name for pool in pools).items():
        if count > 1:
            raise InvalidRequestError(f'Pool "{name}" is given {count} times. Give each pool once.')
    filled = tuple(_with_expected(pool, shares.get(pool.pool_name, {})) for pool in pools)
    by_type = {
        name: _metrics([pool.resources[name] for pool in filled if name in pool.resources], len(pools))
        for name in _types(pools)
    }
    everything = [held for pool in filled for held in pool.resources.values()]
    return Fairness(filled, by_type, _metrics(everything, len(pools) * len(by_type)))


def apportion(total: int, demands: Sequence[PoolDemand]) -> list[int]:
    """Divide `total` by weight into integer shares. Their sum is exactly `total`, or all that is demanded if less.

    A minimum is a lower bound on the share, is not added to it, and counts only up to the demand. If the minima exceed
    `total`, they are themselves filled by weight. A pool of weight 0 is served after all others.
    """
    caps = [min(pool.max, pool.demand) for pool in demands]
    floors = [min(pool.min, cap) for pool, cap in zip(demands, caps, strict=True)]
    if sum(floors) > total:
        floors, caps = [0] * len(demands), floors
        # As in Corona, spare units go to the largest guarantees first.
        precedence = [-cap for cap in caps]
    else:
        precedence = [0] * len(demands)
    members = [Schedulable(pool.weight, floor, cap) for pool, floor, cap in zip(demands, floors, caps, strict=True)]
    if total > sum(cap if pool.weight else floor for pool, floor, cap in zip(demands, floors, caps, strict=True)):
        members = [Schedulable(1, caps[i] if pool.weight else floors[i], caps[i]) for i, pool in enumerate(demands)]

    real = real_shares(total, members)
    shares = [int(share) for share in real]
    spare = min(total, sum(caps)) - sum(shares)
    can_grow = [i for i, share in enumerate(shares) if share < caps[i]]
    for i in sorted(can_grow, key=lambda i: (shares[i] - real[i], precedence[i]))[:spare]:
        shares[i] += 1
    return shares


def _types(pools: Sequence[PoolMetadata]) -> list[str]:
    return sorted({name for pool in pools for name in pool.resources})


def _with_expected(pool: PoolMetadata, shares: Mapping[str, int]) -> PoolMetadata:
    resources = {name: replace(held, expected=shares.get(name, 0)) for name, held in pool.resources.items()}
    return PoolMetadata(pool.pool_name, resources)


def _metrics(holdings: Sequence[ResourceMetadata], count: int) -> FairnessMetrics:
    """`count` is the divisor of the means. Corona counts in it the pools that lack the type."""
    differences = [abs(held.expected - held.used) for held in holdings]
    used, difference = sum(held.used for held in holdings), sum(differences)
    return FairnessMetrics(
        total_used=used,
        difference_count=difference,
        percent_unfair=50 * difference / used if used else 0.0,
        difference_per_pool=difference / count if count else 0.0,
        unfair_std_dev=math.sqrt(sum(each * each for each in differences) / count) if count else 0.0,
    )
