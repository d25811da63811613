"""What happens to the queue tree."""

from __future__ import annotations

from typing import TYPE_CHECKING

from clew.core import accounting
from clew.core.event import Event
from clew.core.queues.config import ROOT, SharingConfig
from clew.core.queues.tree import QueueTree

if TYPE_CHECKING:
    from clew.core.cluster import Cluster


class QueuesConfigured(Event, frozen=True):
    """The whole queue configuration was replaced. Room that was held under the old one is let go."""

    config: SharingConfig
    kept: tuple[str, ...] = ()
    """Queues that placement rules made, and that stay because they are in use."""

    @property
    def subject(self) -> str:
        return ROOT

    def apply(self, cluster: Cluster) -> None:
        for ask in list(cluster.queues.root.holds):
            accounting.set_hold(cluster, cluster.applications[ask.application_id], ask, None)
        cluster.queues = QueueTree(self.config, cluster.capacity, self.kept)
        accounting.recount_queues(cluster)


class QueueCreated(Event, frozen=True):
    """A placement rule made a leaf queue."""

    queue: str

    def apply(self, cluster: Cluster) -> None:
        cluster.queues.create(self.queue).follow_settings(cluster)
        cluster.changes.shares = cluster.changes.plans = True
