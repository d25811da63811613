"""Which containers ended because of their node.

The exit status alone does not say. ABORTED is also given to the rest of a failed gang, and to a container that its
master never launched, and those can be on healthy nodes.
"""

from collections.abc import Iterable

from clew.core.containers.exits import ExitStatus
from clew.core.containers.state import Container
from clew.core.events.base import Event
from clew.core.nodes.events import NodeRebooted
from clew.core.nodes.lifecycle import NodeState
from clew.core.state.cluster import Cluster


def is_node_loss(cluster: Cluster, container: Container, decision: Iterable[Event]) -> bool:
    """Call it just after applying the decision in which the container finished."""
    if container.node_fault or container.exit_status == ExitStatus.DISKS_FAILED:
        return True
    node = cluster.nodes.get(container.node or "")
    if container.exit_status != ExitStatus.ABORTED or node is None:
        return False
    reported_by_agent = container.started and container.stop is None
    if reported_by_agent or node.state is NodeState.LOST or node.drained:
        return True
    # A node that rebooted has registered again by the end of the same decision.
    return any(type(event) is NodeRebooted and event.node == node.name for event in decision)
