"""Works out how much more the nodes would need for an ask to fit. Only explanations use it."""

import heapq
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from clew.core.resources import ZERO, Resource
from clew.core.scheduling.tasks_per_node import blocks_of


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


def shortage_in_blocks(size: Resource, wanted: int, block: int, offers: Iterable[Offer], listed: int = 1) -> Shortage:
    """For a gang that runs `block` containers on each node, and the remainder on one more."""
    fit, short, unused = 0, ZERO, list(offers)
    nearest: list[Offer] = []
    for count, nodes in blocks_of(wanted, block):
        lacks = {offer: (size * count).shortfall(offer.available) for offer in unused if offer.most >= count}
        ranked = sorted(lacks, key=lambda offer: (lacks[offer].share_of(size), repr(lacks[offer]), offer.node))
        chosen = set(ranked[:nodes])
        fit += count * sum(not lacks[offer] for offer in chosen)
        short += Resource.total(lacks[offer] for offer in chosen)
        nearest += [offer for offer in ranked[: nodes + listed] if lacks[offer]]
        unused = [offer for offer in unused if offer not in chosen]
    return Shortage(fit, short, nearest)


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
