"""The query behind `clew status`: a summary of the whole cluster."""

from collections import Counter

from msgspec import Struct

from clew.core.applications.lifecycle import ApplicationState
from clew.core.nodes.lifecycle import NodeState
from clew.core.queries.base import Query, QueryContext
from clew.core.resources import Resource
from clew.core.state.leadership import Origin


class ClusterMetrics(Struct, frozen=True, kw_only=True):
    cluster_id: str
    origin: Origin | None
    leader: str | None
    """The leader's URL."""
    epoch: int
    id_timestamp: int
    """The timestamp in the ids that the leader issues. It is about when it became leader."""
    position: int
    time: int
    """The time of the last event."""
    nodes: dict[NodeState, int]
    applications: dict[ApplicationState, int]
    containers: int
    capacity: Resource
    """The total of the nodes that accept new containers."""
    used: Resource
    pending: Resource
    format_level: int = 1
    """Chooses the schemas that the leader writes. `clew upgrade` raises it."""
    clock_offset_ms: int = 0
    """How far the answering server's clock is ahead of the cluster's time. Negative if behind, and 0 if they agree."""


class GetClusterMetrics(Query[ClusterMetrics], frozen=True):
    """Counts of nodes and applications by state, the resources used and pending, and the leader."""

    def answer(self, view: QueryContext) -> ClusterMetrics:
        cluster = view.cluster
        nodes = Counter(node.state for node in cluster.nodes.values())
        applications = Counter(app.state for app in cluster.applications.values() if app.live)
        applications.update(cluster.finished_counts)
        return ClusterMetrics(
            cluster_id=cluster.id,
            origin=cluster.identity.origin if cluster.identity else None,
            leader=cluster.leader.url if cluster.leader else None,
            epoch=cluster.epoch,
            id_timestamp=cluster.leader.id_timestamp if cluster.leader else 0,
            position=cluster.position,
            time=cluster.time,
            nodes={state: nodes[state] for state in NodeState},
            applications={state: applications[state] for state in ApplicationState},
            containers=len(cluster.containers),
            capacity=cluster.capacity,
            used=cluster.queues.root.used,
            pending=cluster.queues.root.pending,
            format_level=cluster.format_level,
        )
