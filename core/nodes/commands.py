"""What agents and operators do to nodes."""

from collections.abc import Iterator

from clew.core import limits, resources
from clew.core.access.caller import PEOPLE_AND_AGENTS, Caller
from clew.core.access.rules import require_admin, require_agent
from clew.core.applications.outcomes import container_ended, container_started
from clew.core.cluster import Cluster
from clew.core.containers import resizing
from clew.core.containers.exits import ExitStatus
from clew.core.containers.lifecycle import GRANTED
from clew.core.errors import ConflictError, NodeNotFoundError
from clew.core.event import Event
from clew.core.nodes.events import (
    NodeDrained,
    NodeDrainStarted,
    NodeFellIll,
    NodeRebooted,
    NodeRecovered,
    NodeRegistered,
    NodeResumed,
    NodeShutDown,
)
from clew.core.nodes.lifecycle import PRESENT, NodeState
from clew.core.nodes.protocol import NodeDescription, NodeStatus
from clew.core.nodes.state import Node
from clew.core.request import Instruction


class RegisterNode(Instruction, frozen=True):
    """An agent offers its machine."""

    description: NodeDescription
    session: str = ""
    """Tells this agent from one on a copy of its work directory. It is not logged."""
    roles = PEOPLE_AND_AGENTS

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        offer = self.description
        require_agent(caller, offer.name)
        limits.require_word(offer.name, "The node's name")
        limits.require_names((offer.instance, offer.host, offer.rack), "node's instance, host and rack")
        limits.require_names(offer.labels, "labels")
        for label in offer.labels:
            limits.require_word(label, "A label")
        resources.require_valid(offer.capacity, "The node's capacity")
        node = cluster.nodes.get(offer.name)
        if node and node.state in PRESENT:
            if node.description == offer:
                return
            if node.description.instance != offer.instance:
                yield NodeRebooted(node.name)
                yield from abandon(cluster, node, f"The agent of {node.name} came back without it.", now)
        yield NodeRegistered(offer.name, offer)
        if node and node.drained:
            yield from _drain(node, None)


class ReportNode(Instruction, frozen=True):
    """An agent says how its node and containers are."""

    node: str
    instance: str
    status: NodeStatus
    roles = PEOPLE_AND_AGENTS

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        node = served_node(cluster, caller, self.node, self.instance)
        for status in self.status.containers:
            limits.require_range(status.exit_status, "An exit status", -(2**31), 2**31 - 1)
            limits.require_range(status.port, "A port", 0, 65535)
            limits.require_range(status.peak_memory_mb, "A container's memory", 0, resources.MAX_AMOUNT)
            limits.require_range(status.cpu_ms, "A container's CPU time", 0, limits.MAX_CPU_MS)
        if self.status.problem is not None and node.state is NodeState.RUNNING:
            yield NodeFellIll(node.name, limits.cut(self.status.problem))
        elif self.status.problem is None and node.state is NodeState.UNHEALTHY:
            yield NodeRecovered(node.name)
        for status in self.status.containers:
            container = cluster.containers.get(status.container_id)
            if container is None or container.node != node.name or container.phase is GRANTED:
                continue
            if not container.started and (status.started or status.exit_status == 0):
                yield from container_started(cluster, container, status.port)
            if status.exit_status is None:
                yield from resizing.settle(container, status)
            else:
                yield from container_ended(
                    cluster,
                    container,
                    status.exit_status,
                    status.diagnostics,
                    now,
                    status.peak_memory_mb,
                    status.cpu_ms,
                )


class LeaveCluster(Instruction, frozen=True):
    """An agent is stopping. A node that still has containers keeps its place, since they outlive the agent."""

    node: str
    instance: str
    roles = PEOPLE_AND_AGENTS

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        require_agent(caller, self.node)
        if cluster.node(self.node).state is NodeState.SHUTDOWN:
            return
        node = served_node(cluster, caller, self.node, self.instance)
        if not node.containers:
            yield NodeShutDown(node.name)


class DrainNode(Instruction, frozen=True):
    """Give a node no new containers, and take it out of service once those that it has are gone."""

    node: str
    timeout_ms: int | None = None
    """After this long its containers are stopped, and their tasks run elsewhere. With none it waits for them."""

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        require_admin(caller, "drain a node")
        limits.require_range(self.timeout_ms, "The timeout in milliseconds", 0, limits.MAX_DURATION)
        node = _present(cluster, self.node)
        if not node.drained or (node.containers and self.timeout_ms is not None):
            yield from _drain(node, None if self.timeout_ms is None else now + self.timeout_ms)


class ResumeNode(Instruction, frozen=True):
    """Put a drained node back in service."""

    node: str

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        require_admin(caller, "resume a node")
        if _present(cluster, self.node).drained:
            yield NodeResumed(self.node)


def served_node(cluster: Cluster, caller: Caller, name: str, instance: str) -> Node:
    """The node, if the caller is its present agent."""
    require_agent(caller, name)
    node = cluster.node(name)
    if node.state not in PRESENT:
        raise NodeNotFoundError(f"{name} is {node.state}. Its agent must register again.")
    if node.description.instance != instance:
        raise ConflictError(f'Another agent serves as "{name}". Give this one a name of its own with --name.')
    return node


def abandon(cluster: Cluster, node: Node, diagnostics: str, now: int) -> Iterator[Event]:
    """Give up the containers of a node that is gone."""
    for container_id in list(node.containers):
        if container := cluster.containers.get(container_id):
            yield from container_ended(cluster, container, ExitStatus.ABORTED, diagnostics, now)


def _drain(node: Node, deadline: int | None) -> Iterator[Event]:
    yield NodeDrainStarted(node.name, deadline)
    if not node.containers:
        yield NodeDrained(node.name)


def _present(cluster: Cluster, name: str) -> Node:
    node = cluster.node(name)
    if node.state not in PRESENT:
        raise ConflictError(f"{name} is {node.state}. Start its agent first.")
    return node
