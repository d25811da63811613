"""Weighted fair shares of one resource type, as Hadoop's fair scheduler defines them."""

import heapq
import math
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

# Levels this close are one level, so that weights of 0.1 and 0.3 divide as 1 and 3 do.
_SAME_LEVEL = 1 + 1e-14


class Schedulable(NamedTuple):
    """A queue or other party that gets a share. If `min` is above `max`, `max` wins."""

    weight: float
    min: int
    max: int | None


def divide(total: int, members: Sequence[Schedulable]) -> list[int]:
    """Each member's weight times a common level, rounded down and held between its minimum and maximum.

    The level is the lowest at which the shares reach `total`. Hadoop bisects for it, and this solves for it.
    Equals get equal shares and minima are never scaled down, so the shares may add up to more than `total`.
    """
    shares = [int(share) for share in real_shares(total, members)]
    missing = total - sum(shares)
    if missing <= 0:
        return shares

    # Rounding down lost less than one unit for each member. Raise the level, one whole unit at a time, to make it up.
    steps = [
        ((share + 1) / weight, index)
        for index, (share, (weight, _, most)) in enumerate(zip(shares, members, strict=True))
        if weight and (most is None or share < most)
    ]
    heapq.heapify(steps)
    level = 0.0
    while steps and (missing > 0 or steps[0][0] <= level * _SAME_LEVEL):
        step, index = heapq.heappop(steps)
        if missing > 0:
            level = step
        missing -= 1
        shares[index] += 1
        if shares[index] != members[index].max:
            heapq.heappush(steps, ((shares[index] + 1) / members[index].weight, index))
    return shares


def real_shares(total: int, members: Sequence[Schedulable]) -> list[float]:
    """The shares before rounding. They add up to `total`, unless the minima exceed it or the maxima fall short."""
    bounded = [
        (weight, least, math.inf) if most is None else (weight, min(least, most), most)
        for weight, least, most in members
    ]

    def shares_at(level: float) -> list[float]:
        return [
            least if (share := weight * level) <= least else most if share >= most else share
            for weight, least, most in bounded
        ]

    # The sum of the shares grows with the level, in a straight line between the levels at which a bound is met.
    bends = sorted({bound / weight for weight, *bounds in bounded if weight for bound in bounds} - {math.inf} | {0.0})
    passed = bisect_left(bends, float(total), key=lambda level: math.fsum(shares_at(level)))
    if not passed:
        return shares_at(0.0)
    bend = bends[passed - 1]
    slope = sum(weight for weight, least, most in bounded if weight and least / weight <= bend < most / weight)
    return shares_at(bend + (total - math.fsum(shares_at(bend))) / slope if slope else bend)
