"""What happens to nodes."""

from typing import ClassVar

from clew.core.events.base import Event
from clew.core.nodes.lifecycle import NODE, NodeState
from clew.core.nodes.protocol import NodeDescription
from clew.core.nodes.state import Node, Suspension
from clew.core.resources import ZERO
from clew.core.state import accounting
from clew.core.state.cluster import Cluster


class _NodeChanged(Event, frozen=True):
    node: str
    trigger: ClassVar[str]

    def apply(self, cluster: Cluster) -> None:
        node = cluster.nodes[self.node]
        before = node.capacity if node.state is NodeState.RUNNING else ZERO
        was, node.state = node.state, cluster.transition(NODE, node.name, node.state, self.trigger)
        old_deadline = node.drain_deadline
        self.change(node)
        if node.suspension and node.state is NodeState.RUNNING:
            node.state = cluster.transition(NODE, node.name, node.state, "mark_unhealthy")
        if node.state is not was or node.state in (NodeState.RUNNING, NodeState.DECOMMISSIONING):
            node.since = cluster.time
        if node.state is not NodeState.DECOMMISSIONING:
            node.drain_deadline = None
        if node.drain_deadline != old_deadline:
            _time_drain_warnings(cluster, node)
        node.changed = cluster.position
        after = node.capacity if node.state is NodeState.RUNNING else ZERO
        cluster.queues.resize(cluster.capacity - before + after)
        for ask in list(cluster.holds.get(node.name, ())):
            accounting.set_hold(cluster, cluster.applications[ask.application_id], ask, None)
        cluster.set_timer(node.timer, node.due)
        cluster.dirty_nodes.add(node.name)
        cluster.changed_subjects[node.name] = None
        cluster.changes.nodes = cluster.changes.plans = True

    def change(self, node: Node) -> None:
        pass


def _time_drain_warnings(cluster: Cluster, node: Node) -> None:
    for container in (cluster.containers[each] for each in node.containers):
        if container.lead_ms is not None:
            container.expect_drain(node.drain_deadline, cluster.time)
            cluster.set_timer(container.id, container.due)


class NodeRegistered(_NodeChanged, frozen=True):
    """An agent registered its machine: for the first time, on its return, or with other resources or labels."""

    description: NodeDescription
    trigger = "register"

    def apply(self, cluster: Cluster) -> None:
        if self.node not in cluster.nodes:
            cluster.nodes[self.node] = Node(self.node, self.description, NODE.initial, self.description.capacity)
        super().apply(cluster)

    def change(self, node: Node) -> None:
        node.free = self.description.capacity - node.used
        node.description, node.problem = self.description, None


class NodeFellIll(_NodeChanged, frozen=True):
    """A node is UNHEALTHY, unless it is drained. It gets no new containers, and its existing ones keep running."""

    problem: str
    trigger = "mark_unhealthy"

    def change(self, node: Node) -> None:
        node.problem = self.problem


class NodeRecovered(_NodeChanged, frozen=True):
    """A node is healthy again."""

    trigger = "recover"

    def change(self, node: Node) -> None:
        node.problem = None


class NodeSuspended(_NodeChanged, frozen=True):
    """A node kept failing to start containers that then started elsewhere. It is UNHEALTHY for a while."""

    until: int
    reason: str
    only_user: str | None = None
    """Set if all those containers were one user's. The suspension then ends as soon as another user has to wait."""
    trigger = "mark_unhealthy"

    def apply(self, cluster: Cluster) -> None:
        super().apply(cluster)
        cluster.nodes[self.node].strikes_from = cluster.position
        cluster.suspended.add(self.node)

    def change(self, node: Node) -> None:
        node.suspension, node.strikes = Suspension(self.until, self.reason, self.only_user), None
        node.suspensions += 1


class NodeSuspensionEnded(Event, frozen=True):
    """A node's failed starts no longer keep it out of service. If nothing else does, NodeRecovered follows."""

    node: str

    def apply(self, cluster: Cluster) -> None:
        node = cluster.nodes[self.node]
        node.suspension = None
        cluster.suspended.remove(node.name)
        cluster.set_timer(node.timer, node.due)


class NodeDrainStarted(_NodeChanged, frozen=True):
    """A node is DECOMMISSIONING: it gets no new containers. One whose agent is gone will get none when it returns."""

    deadline: int | None = None
    """When the containers that it still has are stopped."""
    reason: str = ""
    """The reason that the operator gave."""
    trigger = "drain"

    def change(self, node: Node) -> None:
        node.drained, node.drain_deadline, node.drain_reason = True, self.deadline, self.reason


class NodeDrainTimedOut(_NodeChanged, frozen=True):
    """A draining node's deadline came, so the containers that it still has are stopped."""

    trigger = "drain"

    def change(self, node: Node) -> None:
        node.drain_deadline = None


class NodeDrained(_NodeChanged, frozen=True):
    """A draining node has no containers left, and is DECOMMISSIONED."""

    trigger = "finish_draining"


class NodeResumed(_NodeChanged, frozen=True):
    """A drained node is back in service."""

    trigger = "resume"

    def change(self, node: Node) -> None:
        node.drained, node.drain_reason = False, ""
        if node.state is NodeState.RUNNING:
            node.problem = None


class NodeLost(_NodeChanged, frozen=True):
    """A node's heartbeat timed out."""

    silent_ms: int
    trigger = "expire"


class NodeRebooted(_NodeChanged, frozen=True):
    """An agent registered with a new work directory, so it knows nothing of the node's containers."""

    trigger = "reboot"


class NodeShutDown(_NodeChanged, frozen=True):
    """An agent with no containers shut down cleanly."""

    trigger = "shut_down"


class NodeRemoved(Event, frozen=True):
    """A node whose agent is gone was removed. An agent that registers under its name creates a new node."""

    node: str

    def apply(self, cluster: Cluster) -> None:
        node = cluster.nodes.pop(self.node)
        cluster.note_removal(NODE, node.name, node.state)
        cluster.suspended.discard(node.name)
        cluster.set_timer(node.timer, None)
        cluster.dirty_nodes.add(node.name)
        cluster.changes.freed_nodes.pop(node.name, None)
