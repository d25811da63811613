"""Works out how much more the nodes would need for an ask to fit. Only explanations use it."""

import heapq
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from clew.core.resources import ZERO, Resource


class Offer(NamedTuple):
    """What one node has for an ask."""

    node: str
    available: Resource
    most: int
    """How many of the containers the node could take if it had the resources."""


class Shortage(NamedTuple):
    fit: int
    """How many of the containers fit now."""
    short: Resource
    """The total that the remaining containers lack, if each goes to the node where it lacks least."""
    nearest: list[Offer]
    """The nodes that are short, those that lack least first."""


def shortage(size: Resource, wanted: int, offers: Iterable[Offer], listed: int = 1) -> Shortage:
    """For `wanted` containers of one size. At least `listed` nodes are in `nearest`, if so many are short.

    The amounts do not depend on the order of the offers, so every replay of a log finds the same.
    """

    @cache
    def next_container(available: Resource, placed: int | None) -> tuple[float, str, Resource, int]:
        """What one more container lacks after `placed` of them, or after those that fit, in an order to sort by."""
        if placed is None:
            placed = size.count_that_fit(available) if size.fits_in(available) else 0
        lacks = (size * (placed + 1)).shortfall(available)
        if placed:
            lacks -= (size * placed).shortfall(available)
        return lacks.share_of(size), repr(lacks), lacks, placed

    fit, heap = 0, []
    for offer in offers:
        share, amounts, lacks, placed = next_container(offer.available, None)
        fit += min(placed, offer.most)
        if placed < offer.most:
            heap.append((share, amounts, offer.node, placed, lacks, offer))
    heapq.heapify(heap)
    short, nearest = ZERO, {}
    for _ in range(wanted - fit):
        if not heap:
            break
        _, _, name, placed, lacks, offer = heapq.heappop(heap)
        short, nearest[name] = short + lacks, offer
        if placed + 1 < offer.most:
            share, amounts, lacks, placed = next_container(offer.available, placed + 1)
            heapq.heappush(heap, (share, amounts, name, placed, lacks, offer))
    for *_, offer in heapq.nsmallest(listed, heap):
        nearest.setdefault(offer.node, offer)
    return Shortage(fit, short, list(nearest.values()))
