"""Events about the log itself: its creation, its format level, its leaders and its checksums."""

from msgspec.structs import replace

from clew.core.events.base import Event
from clew.core.queues.lifecycle import QUEUE
from clew.core.state.cluster import Cluster
from clew.core.state.leadership import ClusterIdentity, LeaderTerm, Origin


class ClusterCreated(Event, frozen=True):
    """The first event of every log."""

    cluster_id: str
    """A UUID."""
    format_level: int
    origin: Origin

    def apply(self, cluster: Cluster) -> None:
        cluster.identity = ClusterIdentity(self.cluster_id, self.format_level, self.origin)
        for path in cluster.queues:
            cluster.note_creation(QUEUE, path)


class FormatLevelRaised(Event, frozen=True):
    """The cluster was upgraded. This event and all that follow use the schemas of the new level."""

    cluster_id: str
    format_level: int

    def apply(self, cluster: Cluster) -> None:
        cluster.identity = cluster.identity and replace(cluster.identity, format_level=self.format_level)


SETS_FORMAT_LEVEL = (ClusterCreated, FormatLevelRaised)


class LeaderElected(Event, frozen=True):
    """A server fenced the log, caught up with it, and now leads."""

    cluster_id: str
    leader_epoch: int
    url: str
    id_timestamp: int
    """The timestamp in the ids that this leader issues. It is above that of every earlier leader."""
    key_id: str
    """The id of the key with which this leader encrypts and signs. Later leaders must have it."""

    def apply(self, cluster: Cluster) -> None:
        cluster.leader = LeaderTerm(self.cluster_id, self.leader_epoch, self.url, self.id_timestamp, self.key_id)
        cluster.resigned = False


class LeaderResigned(Event, frozen=True):
    """The leader shut down cleanly, so another may take over at once."""

    cluster_id: str

    def apply(self, cluster: Cluster) -> None:
        cluster.resigned = True


class ChainMarked(Event, frozen=True):
    """A checksum of all the events before this one."""

    cluster_id: str
    chain: str
    """In hexadecimal. It starts as 32 zero bytes, and each event makes it SHA-256(previous value + stored bytes)."""
