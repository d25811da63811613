"""The event that marks a log as restored from a backup."""

from msgspec.structs import replace

from clew.core.events.base import Event
from clew.core.state.cluster import Cluster


class ClusterRestored(Event, frozen=True):
    """The log was restored from a backup. The decision before this one ended all work that was live in the backup."""

    cluster_id: str
    """A new UUID after an import. After `clew restore`, the original UUID's digits and a new suffix."""
    former_id: str

    def apply(self, cluster: Cluster) -> None:
        cluster.identity = cluster.identity and replace(cluster.identity, cluster_id=self.cluster_id)
        # No encrypted value is needed again, so the next leader may start at once, and with any key.
        cluster.leader, cluster.resigned = cluster.leader and replace(cluster.leader, key_id=""), True
