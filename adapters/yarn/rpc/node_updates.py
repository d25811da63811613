"""Tells a master when a node on which it has had containers leaves service, or returns to it.

MapReduce then runs the node's maps again, without waiting for its reducers to fail. Spark moves its data off a node
that is being drained.
"""

from collections.abc import Mapping
from typing import NamedTuple

from clew.adapters.yarn.rpc.calls import RpcCall
from clew.adapters.yarn.rpc.messages import cluster as wire
from clew.adapters.yarn.rpc.nodes import node_report
from clew.core.access.caller import MASTERS
from clew.core.nodes.lifecycle import NodeState
from clew.core.nodes.reports import GetNode, NodeReport
from clew.core.queries.base import LongQuery, QueryContext
from clew.core.values.steps import Steps
from clew.core.values.units import SECOND

_UPDATE_TYPES = {
    NodeState.RUNNING: wire.NodeUpdateType.NODE_USABLE,
    NodeState.DECOMMISSIONING: wire.NodeUpdateType.NODE_DECOMMISSIONING,
}


class KnownNode(NamedTuple):
    """What a master was last told of a node."""

    state: NodeState
    instance: str


class GetChangedNodes(LongQuery[list[tuple[NodeReport, KnownNode]]], frozen=True):
    """The caller's nodes that are not as it knows them.

    One whose agent has lost its files is LOST at first. MapReduce would take no notice of REBOOTED.
    """

    known: Mapping[str, KnownNode]
    roles = MASTERS

    def steps(self, view: QueryContext) -> Steps[list[tuple[NodeReport, KnownNode]]]:
        changed, nodes = [], view.cluster.nodes
        for name in list(view.cluster.application(view.caller.application_id or "").nodes):
            yield
            if node := nodes.get(name):
                now, before = KnownNode(node.state, node.description.instance), self.known.get(name)
                if now != before:
                    is_replaced = before and before.instance != now.instance
                    now = now._replace(state=NodeState.LOST) if is_replaced else now
                    changed.append((GetNode(name).answer(view), now))
        return changed


class NodeUpdates:
    def __init__(self) -> None:
        self._known: dict[str, KnownNode] = {}

    def updates(self, call: RpcCall, changed: list[tuple[NodeReport, KnownNode]]) -> Steps[list[wire.NodeReport]]:
        """A master takes a node to be running until it is told otherwise."""
        reports, now = [], call.now
        for node, known in changed:
            if node.name in self._known or known.state is not NodeState.RUNNING:
                reports.append(_update(call, node, known.state, now))
            self._known[node.name] = known
            yield
        return reports

    @property
    def query(self) -> GetChangedNodes:
        return GetChangedNodes(self._known)


def _update(call: RpcCall, node: NodeReport, state: NodeState, now: int) -> wire.NodeReport:
    report = node_report(call, node)
    # Masters compare this with the node id in their grants.
    report.node_id.CopyFrom(call.node_address(node.name))
    report.node_state = wire.NodeState[state]
    report.node_update_type = _UPDATE_TYPES.get(state, wire.NodeUpdateType.NODE_UNUSABLE)
    if node.drain_deadline:
        report.decommissioning_timeout = min(max(node.drain_deadline - now, 0) // SECOND, 2**31 - 1)
    return report
