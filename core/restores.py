"""The restoring of a log from an export.

The cluster may have gone on after the export was made. All that it handed out in that lost future, from tokens to
agents' records and clients' positions, is tied to its id. So a restored cluster takes a new one.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from clew.core.access.tokens import TokenCancelled
from clew.core.applications.lifecycle import ApplicationState
from clew.core.applications.outcomes import container_ended, end_application
from clew.core.cluster import Cluster
from clew.core.containers.exits import ExitStatus
from clew.core.event import Event
from clew.core.nodes.events import NodeLost
from clew.core.nodes.lifecycle import PRESENT
from clew.core.reservations.events import ReservationDropped
from clew.core.units import format_time


class ClusterRestored(Event, frozen=True):
    """The events before this one were copied from an export. The rest of this decision ends all that was live."""

    cluster_id: str
    """A new UUID."""
    former_id: str

    def apply(self, cluster: Cluster) -> None:
        cluster.identity = cluster.identity and replace(cluster.identity, cluster_id=self.cluster_id)
        # Nothing that was sealed is needed again, so the next leader may start at once, and with any key.
        cluster.leader, cluster.resigned = cluster.leader and replace(cluster.leader, key_id=""), True


def restore(cluster: Cluster, new_id: str, now: int) -> Iterator[Event]:
    """Whatever was live may have run to its end since, so none of it runs again unless someone submits it again."""
    exported = cluster.time
    why = f"The cluster was restored from an export that ends at {format_time(exported)}."
    yield ClusterRestored(new_id, cluster.id)
    for app in list(cluster.applications.values()):
        if app.live:
            unknown = f"{why} What became of this application after that is unknown. Submit it again if it is needed."
            yield from end_application(cluster, app, ApplicationState.KILLED, unknown, now)
        for container in list(app.containers.values()):
            yield from container_ended(cluster, container, ExitStatus.ABORTED, why, now)
    yield from [NodeLost(node.name, now - exported) for node in cluster.nodes.values() if node.state in PRESENT]
    yield from [ReservationDropped(each.id, why) for each in cluster.reservations.values() if each.live]
    yield from [TokenCancelled(token_id) for token_id in cluster.tokens]
