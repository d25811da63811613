"""The maxima that bind an application: its user's and its queue's, at each level of the tree."""

from collections.abc import Iterator

from clew.core.applications.ask_state import Hold
from clew.core.containers.state import Container
from clew.core.queues.state import Queue, QueueTree
from clew.core.resources import ZERO, Resource


class Ceiling:
    """The maximum of a user in a queue, or with no user that of the whole queue, on a cluster of one size."""

    __slots__ = ("most", "queue", "scope", "user")

    def __init__(self, queue: Queue, user: str | None) -> None:
        self.queue, self.user = queue, user
        self.scope = queue, user
        """The same whatever the cluster's size."""
        self.most = queue.bounds.max if user is None else queue.bounds.user_max

    @property
    def used(self) -> Resource:
        return self.queue.used if self.user is None else self.queue.used_by.get(self.user, ZERO)

    def admits(self, need: Resource) -> bool:
        return not need.would_exceed(self.used, self.most)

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


def ceilings(queues: QueueTree, queue: Queue, user: str | None) -> list[Ceiling]:
    """Narrowest first. With no user, only those of whole queues."""
    found = queues.ceilings.get((queue, user))
    if found is None:
        own = [Ceiling(queue, user)]
        if user is not None:
            own += [each for each in ceilings(queues, queue, None) if each.queue is queue]
        above = ceilings(queues, queue.parent, user) if queue.parent else []
        found = queues.ceilings[queue, user] = [each for each in own if each.most] + above
    return found


def exceeded(most: dict[str, int], used: Resource, need: Resource) -> list[str]:
    """The types in which adding `need` would pass the limit. One that is not asked for never stands in the way."""
    return [name for name, amount in most.items() if (asked := need[name]) and used[name] + asked > amount]
