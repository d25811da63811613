"""The queue tree: the configuration resolved against the cluster's size, with what each queue uses now."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from clew.core.applications.ask_state import Ask, Hold
from clew.core.applications.state import Application
from clew.core.errors import InvalidRequestError
from clew.core.queues import placement
from clew.core.queues.config import DEFAULT_MAX_KILL_GRACE, ROOT, QueueConfig, QueueSettings, SharingConfig
from clew.core.queues.lifecycle import QUEUE
from clew.core.resources import ZERO, Resource

_INHERITED = (
    "max_master_share",
    "labels",
    "default_labels",
    "default_priority",
    "default_lifetime_ms",
    "max_lifetime_ms",
    "preempt_for_min_after_ms",
    "preempt_for_share_after_ms",
    "preempt_share_threshold",
    "max_priority",
    "default_time_limit_ms",
    "max_time_limit_ms",
    "max_kill_grace_ms",
)


class ResolvedBounds(NamedTuple):
    """A queue's bounds as amounts, for a cluster of size `capacity`. A maximum names only the types that it limits."""

    capacity: Resource
    min: Resource
    """A parent's minimum is at least the sum of its children's."""
    max: dict[str, int]
    user_max: dict[str, int]


class Queue:
    """One queue of the tree. `declared` is false if a placement rule created it."""

    def __init__(self, tree: QueueTree, config: QueueConfig, *, declared: bool) -> None:
        self.path = config.path
        self.is_parent = config.is_parent
        self.template = config.template
        self.declared = declared
        self.parent = tree[config.path.rpartition(".")[0]] if config.path != ROOT else None
        self.chain: tuple[Queue, ...] = (self, *self.parent.chain) if self.parent else (self,)
        """The queue itself, then its ancestors up to the root."""
        self.children: list[Queue] = []
        self.settings: QueueSettings = config.settings
        if self.parent:
            self.settings = _inherit(config.settings, self.parent.settings)
        self.state = QUEUE.initial
        self._tree = tree
        self._bounds: ResolvedBounds | None = None

        # Only accounting.py changes these. They include the descendants, except the last two, which only leaves keep.
        self.used = ZERO
        self.pending = ZERO
        self.used_by: dict[str, Resource] = {}
        self.live_apps = 0
        self.dependent_apps = 0
        """How many of the live applications await dependencies."""
        self.running_apps = 0
        self.holds: dict[Ask, Hold] = {}
        self.used_by_masters = ZERO
        self.applications: dict[str, Application] = {}

    @property
    def is_active(self) -> bool:
        """Whether it has an instantaneous fair share: it has an application that runs or may ask for resources."""
        return self.live_apps > self.dependent_apps

    @property
    def bounds(self) -> ResolvedBounds:
        capacity, settings = self._tree.capacity, self.settings
        if self._bounds is None or self._bounds.capacity is not capacity:
            most = settings.max.resolve(capacity)
            least = Resource.of(settings.min.resolve(capacity))
            least = least.max(Resource.total(child.bounds.min for child in self.children))
            least = Resource.of({name: min(n, most.get(name, n)) for name, n in least.as_dict().items()})
            self._bounds = ResolvedBounds(capacity, least, most, settings.user_max.resolve(capacity))
        return self._bounds

    @property
    def max_kill_grace_ms(self) -> int:
        return self.settings.max_kill_grace_ms or DEFAULT_MAX_KILL_GRACE

    def max_container(self) -> dict[str, int]:
        """The largest container allowed: for each limited type, the lowest limit from here up to the root."""
        largest: dict[str, int] = {}
        for queue in self.chain:
            bound = queue.settings.max_container
            if bound.amounts or bound.percents:
                for name, amount in bound.resolve(self._tree.capacity).items():
                    largest[name] = min(amount, largest.get(name, amount))
        return largest

    def may_use(self, labels: Iterable[str]) -> bool:
        allowed = self.settings.labels
        return allowed is None or all(label in allowed for label in labels)

    def leaves(self) -> Iterable[Queue]:
        return [leaf for child in self.children for leaf in child.leaves()] if self.is_parent else [self]


def _inherit(own: QueueSettings, parent: QueueSettings) -> QueueSettings:
    inherited = {name: getattr(parent, name) for name in _INHERITED if getattr(own, name) is None}
    return replace(
        own, stopped=own.stopped or parent.stopped, preemptable=own.preemptable and parent.preemptable, **inherited
    )


class QueueTree(dict[str, Queue]):
    """Every queue by its path, parents first."""

    def __init__(self, config: SharingConfig, capacity: Resource, created: Iterable[str] = ()) -> None:
        super().__init__()
        self.config = config
        self.staged: SharingConfig | None = None
        """The parts of the next configuration that have been applied. It is set only in the middle of a decision."""
        self.capacity = capacity
        self.is_parent: dict[str, bool] = {}
        self.version = 0
        """Rises whenever the capacity or the set of queues changes."""
        self.activity_version = 0
        """Rises whenever a queue gains its first live application or loses its last."""
        for declared in config.queues:
            self._add(Queue(self, declared, declared=True))
        for path in created:
            self.create(path)

    @property
    def root(self) -> Queue:
        return self[ROOT]

    def preview_leaf(self, path: str) -> Queue:
        """The leaf that `create` would add."""
        template = self[path.rpartition(".")[0]].template
        return Queue(self, QueueConfig(path, settings=template or QueueSettings()), declared=False)

    def create(self, path: str) -> Queue:
        queue = self._add(self.preview_leaf(path))
        # Cached bounds are tied to the capacity object, so a new but equal one makes its ancestors recompute theirs.
        self.resize(self.capacity + ZERO)
        return queue

    def _add(self, queue: Queue) -> Queue:
        self[queue.path] = queue
        self.is_parent[queue.path] = queue.is_parent
        if queue.parent:
            queue.parent.children.append(queue)
        return queue

    def resize(self, capacity: Resource) -> None:
        self.capacity = capacity
        self.version += 1

    def named(self, name: str) -> Queue:
        """The queue that a user means by `name`: a full path, a path without `root.`, or a leaf's unique name."""
        return self[placement.resolve(name, self.is_parent)]

    def leaf(self, name: str) -> Queue:
        queue = self.named(name)
        if queue.is_parent:
            example = next((f', such as "{leaf.path}"' for leaf in queue.leaves()), "")
            raise InvalidRequestError(f"{queue.path} is a parent queue. Name a leaf{example}.")
        return queue

    def nearest(self, path: str) -> Queue:
        """The queue at `path`, or its closest remaining ancestor if it has been removed."""
        while path and path not in self:
            path = path.rpartition(".")[0]
        return self[path or ROOT]
