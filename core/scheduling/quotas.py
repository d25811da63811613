"""The maxima that bind an application: its user's and its queue's, at each level of the tree."""

from collections.abc import Iterator

from msgspec import Struct

from clew.core.applications.ask_state import Hold
from clew.core.containers.state import Container
from clew.core.queues.state import Queue
from clew.core.resources import ZERO, Resource


class Quota(Struct, frozen=True, cache_hash=True):
    """A user's maximum in a queue (`user_max`), or with no user the whole queue's (`max`)."""

    queue: Queue
    user: str | None

    @property
    def limit(self) -> dict[str, int]:
        """It names only the resource types that are limited."""
        return self.queue.bounds.max if self.user is None else self.queue.bounds.user_max

    @property
    def used(self) -> Resource:
        return self.queue.used if self.user is None else self.queue.used_by.get(self.user, ZERO)

    def admits(self, need: Resource) -> bool:
        # This runs for every quota on every grant, so it reads the queue directly.
        queue = self.queue
        if self.user is None:
            return not need.would_exceed(queue.used, queue.bounds.max)
        return not need.would_exceed(queue.used_by.get(self.user, ZERO), queue.bounds.user_max)

    def shortfall(self, need: Resource, used: Resource) -> Resource:
        return shortfall_under(self.limit, used, need)

    def containers(self) -> Iterator[Container]:
        for leaf in self.queue.leaves():
            for app in leaf.applications.values():
                if self.user in (None, app.user):
                    yield from app.containers.values()

    def is_covered_by(self, hold: Hold, user: str) -> bool:
        """Whether a hold counts against this quota. The hold is in this queue or beneath it, and `user` owns it."""
        if self.user not in (None, user):
            return False
        if hold.queue == self.queue.path:
            return self.user is not None or not hold.user_only
        # Both queues are on the path from the holder's leaf to the root, so the shorter path is the ancestor's.
        return hold.queue is None or len(hold.queue) < len(self.queue.path)


def quotas_of(leaf: Queue, user: str | None) -> list[Quota]:
    """The quotas from the leaf up to the root, narrowest first. With no user, only those of whole queues."""
    found = []
    for queue in leaf.chain:
        bounds = queue.bounds
        if bounds.user_max and user is not None:
            found.append(Quota(queue, user))
        if bounds.max:
            found.append(Quota(queue, None))
    return found


def exceeded(limit: dict[str, int], used: Resource, need: Resource) -> list[str]:
    """The resource types in which `used` plus `need` is over the limit. Types that `need` has none of are ignored."""
    return [name for name, amount in limit.items() if (asked := need[name]) and used[name] + asked > amount]


def shortfall_under(limit: dict[str, int], used: Resource, need: Resource) -> Resource:
    """How much must be released before `need` can be added to `used`."""
    return Resource.of({name: used[name] + need[name] - limit[name] for name in exceeded(limit, used, need)})
