"""What happens to nodes."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from clew.core import accounting
from clew.core.event import Event
from clew.core.nodes.lifecycle import NODE, NodeState
from clew.core.nodes.protocol import NodeDescription
from clew.core.nodes.state import Node
from clew.core.resources import NOTHING

if TYPE_CHECKING:
    from clew.core.cluster import Cluster


class _NodeChanged(Event, frozen=True):
    node: str
    trigger: ClassVar[str]

    def apply(self, cluster: Cluster) -> None:
        node = cluster.nodes[self.node]
        before = node.capacity if node.state is NodeState.RUNNING else NOTHING
        node.state = cluster.step(NODE, node.state, self.trigger)
        node.since, node.changed, node.diagnostics, node.drain_deadline = cluster.time, cluster.position, "", None
        self.change(node)
        after = node.capacity if node.state is NodeState.RUNNING else NOTHING
        cluster.queues.resize(cluster.capacity - before + after)
        for ask in list(cluster.holds.get(node.name, ())):
            accounting.set_hold(cluster, cluster.applications[ask.application_id], ask, None)
        cluster.set_timer(node.timer, node.drain_deadline)
        cluster.vacancies.stale.add(node.name)
        cluster.touched[node.name] = None
        cluster.changes.nodes = cluster.changes.plans = True

    def change(self, node: Node) -> None:
        pass


class NodeRegistered(_NodeChanged, frozen=True):
    """An agent offered its machine: for the first time, on its return, or with other resources or labels."""

    description: NodeDescription
    trigger = "register"

    def apply(self, cluster: Cluster) -> None:
        if self.node not in cluster.nodes:
            cluster.nodes[self.node] = Node(self.node, self.description, NODE.initial, self.description.capacity)
        super().apply(cluster)

    def change(self, node: Node) -> None:
        node.free = self.description.capacity - node.used
        node.description = self.description


class NodeFellIll(_NodeChanged, frozen=True):
    """A node is UNHEALTHY. It gets no new containers, and those that it has run on."""

    problem: str
    trigger = "fall_ill"

    def change(self, node: Node) -> None:
        node.diagnostics = self.problem


class NodeRecovered(_NodeChanged, frozen=True):
    """A node is healthy again."""

    trigger = "recover"


class NodeDrainStarted(_NodeChanged, frozen=True):
    """A node is DECOMMISSIONING: it gets no new containers."""

    deadline: int | None = None
    """When the containers that it still has are stopped."""
    trigger = "drain"

    def change(self, node: Node) -> None:
        node.drained, node.drain_deadline = True, self.deadline


class NodeDrainTimedOut(_NodeChanged, frozen=True):
    """A draining node's deadline came, so the containers that it still has are stopped."""

    trigger = "drain"


class NodeDrained(_NodeChanged, frozen=True):
    """A draining node has no containers left, and is DECOMMISSIONED."""

    trigger = "finish_draining"


class NodeResumed(_NodeChanged, frozen=True):
    """A drained node is back in service."""

    trigger = "resume"

    def change(self, node: Node) -> None:
        node.drained = False


class NodeLost(_NodeChanged, frozen=True):
    """A node's agent stopped calling."""

    silent_ms: int
    trigger = "go_silent"


class NodeRebooted(_NodeChanged, frozen=True):
    """An agent came back knowing nothing of the node's containers."""

    trigger = "reboot"


class NodeShutDown(_NodeChanged, frozen=True):
    """An agent with no containers stopped in good order."""

    trigger = "shut_down"
