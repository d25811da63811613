"""Node labels: YARN's label expressions, and which nodes count when the cluster's labels are listed."""

from collections.abc import Iterable

from clew.adapters.yarn.calls import YarnCall
from clew.core.nodes.lifecycle import NodeState
from clew.core.nodes.reports import ListNodes

IN_SERVICE = (NodeState.RUNNING, NodeState.UNHEALTHY, NodeState.DECOMMISSIONING)
"""The states of a node that is still part of the cluster, as YARN counts them."""
_AND = "&&"


def parse_label_expression(expression: str) -> tuple[str, ...]:
    """`ssd&&gpu` asks for a node that has both labels."""
    return tuple(label for part in expression.split(_AND) if (label := part.strip()))


def label_expression(labels: Iterable[str]) -> str:
    return _AND.join(labels)


async def node_names_by_label(call: YarnCall) -> dict[str, list[str]]:
    """The cluster's labels. One that only lost or retired nodes have is left out."""
    names: dict[str, list[str]] = {}
    for node in await call.send(ListNodes(IN_SERVICE)):
        for label in node.labels:
            names.setdefault(label, []).append(node.name)
    return names
