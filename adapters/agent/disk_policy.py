"""Choose what to remove, or which containers to stop, when the disk is nearly full. There is no I/O here.

Amounts are in one unit, bytes or inodes, and the goals are multiples of the reserve that must stay free.
"""

from collections.abc import Iterable, Mapping
from typing import Generic, NamedTuple, TypeVar

from clew.adapters.agent.disk_usage import Space

T = TypeVar("T")
K = TypeVar("K")


class Reading(NamedTuple, Generic[K]):
    """The free space at one moment, and what each live container then held."""

    free: int
    held: Mapping[K, int]


class Relief(NamedTuple, Generic[T, K]):
    remove: list[T]
    stop: list[K]


def relief(space: Space, kept: Iterable[tuple[T, int]], now: Reading[K], before: Reading[K]) -> Relief[T, K]:
    """`kept` is what could be removed, oldest first, with sizes. `before` is from when the disk last had ample room.

    Removing comes before stopping, if it makes ample room. Otherwise a container that writes without end would first
    cost every other job its small output, and then be stopped all the same. Nothing is done that would not help.
    """
    lacking = space.reserve - space.free
    oldest = _first_reaching(kept, lacking + 2 * space.reserve)
    total = sum(size for _, size in oldest)
    for goal in (lacking + 2 * space.reserve, lacking + space.reserve):
        if total >= goal:
            return Relief(_fewest(oldest, goal), [])
    if culprits := _culprits(now, before, space.reserve):
        return Relief([], culprits)
    return Relief(_fewest(oldest, lacking), [])


def _culprits(now: Reading[K], before: Reading[K], goal: int) -> list[K]:
    """Those that grew most, until they hold the goal. None if they grew little, or most growth was outside them.

    One that grew less than half as much as another is spared, however much it holds.
    """
    growth = {key: grown for key, size in now.held.items() if (grown := size - before.held.get(key, 0)) > 0}
    if not growth or sum(growth.values()) < max(goal, (before.free - now.free) / 2):
        return []
    ranked = sorted(growth, key=growth.__getitem__, reverse=True)
    suspects = ((key, now.held[key]) for key in ranked if 2 * growth[key] >= growth[ranked[0]])
    return [key for key, _ in _first_reaching(suspects, goal)]


def _first_reaching(items: Iterable[tuple[T, int]], goal: int) -> list[tuple[T, int]]:
    """The first items whose sizes reach the goal, or all of them. Later ones are not asked for."""
    taken = []
    for item, size in items:
        taken.append((item, size))
        if (goal := goal - size) <= 0:
            break
    return taken


def _fewest(items: Iterable[tuple[T, int]], goal: int) -> list[T]:
    """The first items whose sizes reach the goal, less those that it is reached without. Empty if it is not reached."""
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
