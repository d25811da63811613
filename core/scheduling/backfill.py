"""Backfill: work may use resources that are held for another ask whenever that cannot delay the holder."""

from collections.abc import Callable, Iterable, Sequence

from clew.core.applications.ask_state import Hold
from clew.core.containers.state import Container
from clew.core.resources import ZERO, Resource
from clew.core.values.units import FOREVER

HeldAmount = tuple[Hold, Resource]
Shortfall = Callable[[Resource, Resource], Resource]
"""Takes an amount to add and an amount that is freed first, and gives how much is still missing."""


def total_held(held: Iterable[HeldAmount]) -> Resource:
    return Resource.total(amount for _, amount in held)


def delayed_hold(
    need: Resource,
    ends_by: int,
    held: Sequence[HeldAmount],
    shortfall: Shortfall,
    containers: Callable[[], Iterable[Container]],
) -> Hold | None:
    """The first hold that would be delayed if `need`, which fits now, were taken until `ends_by`."""
    kept = ZERO
    for hold, amount in sorted(held, key=lambda each: each[0].rank):
        kept += amount
        if ends_by < FOREVER and ends_by <= hold.expected_start:
            continue
        missing = _in_types_of(need, shortfall(kept + need, ZERO))
        if not missing:
            continue
        if hold.expected_start < FOREVER:
            harmless = time_when_free(missing, containers()) <= hold.expected_start
        else:
            harmless = _any_release_is_enough(hold, kept, missing, shortfall, containers())
        if not harmless:
            return hold
    return None


def _any_release_is_enough(
    hold: Hold, kept: Resource, missing: Resource, shortfall: Shortfall, containers: Iterable[Container]
) -> bool:
    """Whether backfill cannot delay a hold that has no expected start.

    That is so if the holder must in any case wait for a container that is older than the hold, and the end of any one
    such container would free enough for both the holder and the backfilled work.
    """
    newer, waits = ZERO, False
    for container in containers:
        if container.position > hold.position:
            newer += container.resource
        elif missing.fits_in(container.resource):
            waits = True
        else:
            return False
    return waits and bool(shortfall(kept, newer))


def time_when_free(missing: Resource, containers: Iterable[Container]) -> int:
    """When enough of the containers are sure to have ended to free `missing`. 0 if nothing is missing."""
    if not missing:
        return 0
    bounded = ((ends_by, each.position, each.resource) for each in containers if (ends_by := each.ends_by) < FOREVER)
    for ends_by, _, resource in sorted(bounded):
        missing = missing.shortfall(resource)
        if not missing:
            return ends_by
    return FOREVER


def _in_types_of(need: Resource, amounts: Resource) -> Resource:
    if not amounts:
        return amounts
    return Resource.of({name: amount for name, amount in amounts.as_dict().items() if need[name]})
