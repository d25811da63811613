"""The maxima that bind an application: its user's and its queue's, at each level of the tree."""

from collections.abc import Iterator
from typing import NamedTuple

from clew.core.applications.asks import Hold
from clew.core.containers.state import Container
from clew.core.queues.tree import Queue
from clew.core.resources import NOTHING, Resource


class Ceiling(NamedTuple):
    queue: Queue
    user: str | None
    """None for the maximum of the whole queue."""

    @property
    def most(self) -> dict[str, int]:
        bounds = self.queue.bounds
        return bounds.max if self.user is None else bounds.user_max

    @property
    def used(self) -> Resource:
        return self.queue.used if self.user is None else self.queue.used_by.get(self.user, NOTHING)

    def admits(self, need: Resource) -> bool:
        return not exceeded(self.most, self.used, need)

    def shortfall(self, need: Resource, used: Resource) -> Resource:
        """What would have to be given back before `need` could be added to `used`."""
        most = self.most
        return Resource.of({name: used[name] + need[name] - most[name] for name in exceeded(most, used, need)})

    def containers(self) -> Iterator[Container]:
        for leaf in self.queue.leaves():
            for app in leaf.applications.values():
                if self.user in (None, app.user):
                    yield from app.containers.values()

    def is_kept_by(self, hold: Hold, user: str) -> bool:
        """Whether a hold, of this user's and somewhere beneath the queue, keeps room under this ceiling."""
        if self.user not in (None, user):
            return False
        if hold.queue == self.queue.path:
            return self.user is not None or not hold.user_only
        return hold.queue is None or len(hold.queue) < len(self.queue.path)


def ceilings(leaf: Queue, user: str | None) -> list[Ceiling]:
    """Narrowest first. With no user, only those of whole queues."""
    found = []
    for queue in leaf.chain:
        bounds = queue.bounds
        if bounds.user_max and user is not None:
            found.append(Ceiling(queue, user))
        if bounds.max:
            found.append(Ceiling(queue, None))
    return found


def exceeded(most: dict[str, int], used: Resource, need: Resource) -> list[str]:
    """The types in which adding `need` would pass the limit. One that is not asked for never stands in the way."""
    return [name for name, amount in most.items() if (asked := need[name]) and used[name] + asked > amount]
