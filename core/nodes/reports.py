"""Queries about nodes, and the report that they return."""

from msgspec import Struct

from clew.core.nodes.lifecycle import NodeState
from clew.core.nodes.state import Node
from clew.core.queries.base import LongQuery, Query, QueryContext
from clew.core.resources import Resource
from clew.core.values.steps import Steps, map_in_steps

_ABSENCES = {
    NodeState.LOST: "Its agent stopped sending heartbeats.",
    NodeState.SHUTDOWN: "Its agent was shut down.",
}


class NodeReport(Struct, frozen=True, kw_only=True):
    node_id: str
    name: str
    host: str
    state: NodeState
    capacity: Resource
    used: Resource
    containers: int
    labels: tuple[str, ...]
    rack: str
    since: int
    """When it entered this state."""
    diagnostics: str
    last_heard: int | None
    """The time of its last heartbeat. Only the leader knows it."""
    version: str | None = None
    """The release of Clew that its agent runs. At format level 1, only the leader knows it."""
    drained: bool = False
    """An operator has drained it. A LOST or SHUTDOWN node that is drained takes no work when it returns."""
    drain_reason: str = ""
    drain_deadline: int | None = None
    """When the drain stops the containers that are still running."""
    suspended_until: int | None = None
    """Set while it is out of service for failing to start containers."""
    reason: str = ""
    """Every reason why it takes no new work, in words. Empty while it is RUNNING."""
    features: tuple[str, ...] = ()
    """What it can do that not every node can, such as `images`."""
    shuffle_port: int | None = None
    """The port on `host` at which it serves MapReduce's map output, if it does."""


class GetNode(Query[NodeReport], frozen=True):
    """One node."""

    node: str

    def answer(self, view: QueryContext) -> NodeReport:
        return _report(view, view.cluster.node(self.node))


class ListNodes(LongQuery[list[NodeReport]], frozen=True):
    """The nodes in any of these states, or all of them, in name order."""

    states: tuple[NodeState, ...] = ()

    def steps(self, view: QueryContext) -> Steps[list[NodeReport]]:
        nodes = [node for node in view.cluster.nodes.values() if not self.states or node.state in self.states]
        return map_in_steps(lambda node: _report(view, node), sorted(nodes, key=lambda node: node.name))


def _report(view: QueryContext, node: Node) -> NodeReport:
    description = node.description
    return NodeReport(
        node_id=node.name,
        name=node.name,
        host=description.host,
        state=node.state,
        capacity=node.capacity,
        used=node.used,
        containers=len(node.containers),
        labels=description.labels,
        rack=description.rack,
        since=node.since,
        diagnostics=node.diagnostics,
        last_heard=view.volatile.last_heartbeat.get(node.timer),
        version=view.volatile.agent_versions.get(node.name, description.version),
        drained=node.drained,
        drain_reason=node.drain_reason,
        drain_deadline=node.drain_deadline,
        suspended_until=node.suspension.until if node.suspension else None,
        reason=_reason(node),
        features=description.features,
        shuffle_port=description.shuffle_port,
    )


def _reason(node: Node) -> str:
    drain = f"Drained: {node.drain_reason}" if node.drain_reason else "Drained by an administrator."
    return " ".join(filter(None, (_ABSENCES.get(node.state), node.diagnostics, drain if node.drained else None)))
