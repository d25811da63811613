"""Choose which files to remove, or which containers to stop, when the disk is nearly full. This module does no I/O.

All the amounts in a call have one unit, bytes or inodes. Goals are multiples of the reserve, which is the amount that
must stay free.
"""

from collections.abc import Iterable, Mapping
from typing import Generic, NamedTuple, TypeVar

from clew.adapters.agent.disk_usage import DiskSpace

T = TypeVar("T")
K = TypeVar("K")


class DiskSnapshot(NamedTuple, Generic[K]):
    """The free space at one moment, and how much each live container was using."""

    free: int
    used: Mapping[K, int]


class CleanupPlan(NamedTuple, Generic[T, K]):
    remove: list[T]
    stop: list[K]


def plan_cleanup(
    space: DiskSpace, retained: Iterable[tuple[T, int]], now: DiskSnapshot[K], before: DiskSnapshot[K]
) -> CleanupPlan[T, K]:
    """Plan how to free space. The plan is empty if nothing would help.

    `retained` lists what could be removed, oldest first, with sizes. `before` is from the last time that the disk had
    plenty of free space.

    Removing files is preferred to stopping containers, but only if it frees plenty. Otherwise a container that never
    stops writing would cost every other job its small output, and would then have to be stopped anyway.
    """
    shortfall = space.reserve - space.free
    oldest = _first_reaching(retained, shortfall + 2 * space.reserve)
    total = sum(size for _, size in oldest)
    for goal in (shortfall + 2 * space.reserve, shortfall + space.reserve):
        if total >= goal:
            return CleanupPlan(_fewest(oldest, goal), [])
    if growing := _fastest_growing(now, before, space.reserve):
        return CleanupPlan([], growing)
    return CleanupPlan(_fewest(oldest, shortfall), [])


def _fastest_growing(now: DiskSnapshot[K], before: DiskSnapshot[K], goal: int) -> list[K]:
    """The containers that grew most, until their sizes add up to the goal.

    Empty if they grew little, or if most of the growth was outside containers. A container that grew less than half as
    much as another is never chosen, however large it is.
    """
    growth = {key: grown for key, size in now.used.items() if (grown := size - before.used.get(key, 0)) > 0}
    if not growth or sum(growth.values()) < max(goal, (before.free - now.free) / 2):
        return []
    ranked = sorted(growth, key=growth.__getitem__, reverse=True)
    candidates = ((key, now.used[key]) for key in ranked if 2 * growth[key] >= growth[ranked[0]])
    return [key for key, _ in _first_reaching(candidates, goal)]


def _first_reaching(items: Iterable[tuple[T, int]], goal: int) -> list[tuple[T, int]]:
    """The first items whose sizes add up to the goal, or all of them. Later items are not consumed."""
    taken = []
    for item, size in items:
        taken.append((item, size))
        if (goal := goal - size) <= 0:
            break
    return taken


def _fewest(items: Iterable[tuple[T, int]], goal: int) -> list[T]:
    """Like `_first_reaching`, but without items that are not needed for the goal. Empty if it cannot be reached."""
    taken = _first_reaching(items, goal)
    excess, needed = sum(size for _, size in taken) - goal, []
    if excess < 0:
        return []
    for item, size in reversed(taken):
        if size <= excess:
            excess -= size
        else:
            needed.append(item)
    return needed[::-1]
