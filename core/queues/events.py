"""The events that change the queue tree."""

from msgspec.structs import replace

from clew.core.events.base import Event
from clew.core.queues.config import ROOT, PlacementRule, QueueConfig, SharingConfig
from clew.core.queues.lifecycle import QUEUE
from clew.core.queues.state import QueueTree
from clew.core.state import accounting
from clew.core.state.cluster import Cluster


class QueueConfigPart(Event, frozen=True):
    """Part of a configuration that is too large for one event. `QueuesConfigured` follows in the same decision."""

    queues: tuple[QueueConfig, ...]
    placement: tuple[PlacementRule, ...]
    user_max_running_apps: dict[str, int]

    @property
    def subject(self) -> str:
        return ROOT

    def added_to(self, staged: SharingConfig | None) -> SharingConfig:
        staged = staged or SharingConfig(queues=(), placement=())
        return SharingConfig(
            queues=staged.queues + self.queues,
            placement=staged.placement + self.placement,
            user_max_running_apps=staged.user_max_running_apps | self.user_max_running_apps,
        )

    def apply(self, cluster: Cluster) -> None:
        cluster.queues.staged = self.added_to(cluster.queues.staged)


class QueuesConfigured(Event, frozen=True):
    """The whole queue configuration was replaced. Holds that were made under the old one are released."""

    config: SharingConfig
    kept: tuple[str, ...] = ()
    """Queues that placement rules created, and that are kept because they have applications."""
    parts: int = 0
    """How many `QueueConfigPart` events came just before. If any did, they hold its queues, rules and user limits."""

    @property
    def subject(self) -> str:
        return ROOT

    def whole_config(self, staged: SharingConfig | None) -> SharingConfig:
        if not self.parts or staged is None:
            return self.config
        return replace(
            self.config,
            queues=staged.queues,
            placement=staged.placement,
            user_max_running_apps=staged.user_max_running_apps,
        )

    def apply(self, cluster: Cluster) -> None:
        config = self.whole_config(cluster.queues.staged)
        accounting.replace_queues(cluster, QueueTree(config, cluster.capacity, self.kept))


class QueueCreated(Event, frozen=True):
    """A placement rule created a leaf queue."""

    queue: str

    def apply(self, cluster: Cluster) -> None:
        cluster.note_creation(QUEUE, self.queue)
        accounting.update_queue_state(cluster, cluster.queues.create(self.queue))
        cluster.changes.shares = cluster.changes.plans = True
