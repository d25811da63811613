"""The commands that agents and operators send about nodes."""

from collections.abc import Iterator

from clew.core import resources
from clew.core.access.caller import USERS_AND_AGENTS, Caller
from clew.core.access.decisions import require_admin, require_agent
from clew.core.applications.decisions import container_ended, container_started
from clew.core.commands.base import Command
from clew.core.containers.decisions import complete_resize
from clew.core.containers.lifecycle import GRANTED
from clew.core.errors import ConflictError, NodeNotFoundError
from clew.core.events.base import Event
from clew.core.formats.versions import Ignorable
from clew.core.nodes.decisions import abort_node_containers
from clew.core.nodes.events import (
    NodeDrained,
    NodeDrainStarted,
    NodeFellIll,
    NodeRebooted,
    NodeRecovered,
    NodeRegistered,
    NodeRemoved,
    NodeResumed,
    NodeShutDown,
)
from clew.core.nodes.features import STORE
from clew.core.nodes.lifecycle import CONNECTED_STATES, NodeState
from clew.core.nodes.protocol import NodeDescription, NodeStatus
from clew.core.nodes.state import Node
from clew.core.nodes.suspension_decisions import end_suspension
from clew.core.results import decisions as results
from clew.core.state.cluster import Cluster
from clew.core.values import limits


class RegisterNode(Command[None], frozen=True):
    """An agent registers its machine."""

    description: NodeDescription
    session: Ignorable[str] = ""
    """Distinguishes this agent from one that runs on a copy of its work directory. It is not logged."""
    roles = USERS_AND_AGENTS

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        offer = self.description
        require_agent(caller, offer.name)
        limits.require_word(offer.name, "The node's name")
        limits.require_names((offer.instance, offer.host, offer.rack), "node's instance, host and rack")
        limits.require_names(offer.labels, "labels")
        limits.require_names(offer.features, "features")
        for port in (offer.rpc_port, offer.shuffle_port):
            limits.require_range(port, "A port", 1, 65535)
        for label in offer.labels:
            limits.require_word(label, "A label")
        resources.require_valid(offer.capacity, "The node's capacity")
        node = cluster.nodes.get(offer.name)
        if node and node.state in CONNECTED_STATES:
            if node.description == offer:
                return
            if node.description.instance != offer.instance:
                yield NodeRebooted(node.name)
                why = f"{node.name}'s agent restarted with a new work directory, so the container was lost."
                yield from abort_node_containers(cluster, node, why, now)
            elif node.unsaved and STORE.name not in offer.features:
                why = f"The agent of {node.name} restarted with no --store. They are saved if it is given one again."
                yield from results.lose_unsaved_results(cluster, node, why)
        if node:
            yield from _register_again(node, offer, node.problem)
        else:
            yield NodeRegistered(offer.name, offer)


class ReportNode(Command[None], frozen=True):
    """An agent reports its node's health and the status of its containers."""

    node: str
    instance: str
    status: NodeStatus
    roles = USERS_AND_AGENTS

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        node = require_current_agent(cluster, caller, self.node, self.instance)
        for status in self.status.containers:
            limits.require_range(status.exit_status, "An exit status", -(2**31), 2**31 - 1)
            limits.require_range(status.port, "A port", 0, 65535)
            limits.require_range(status.peak_memory_mb, "A container's memory", 0, resources.MAX_AMOUNT)
            limits.require_range(status.cpu_ms, "A container's CPU time", 0, limits.MAX_CPU_MS)
            limits.require_range(status.run_ms, "A container's run time", 0, limits.MAX_DURATION)
            if status.results:
                results.require_valid(status.results)
        if (self.status.problem is None) != (node.problem is None):
            yield from _change_health(cluster, node, self.status.problem and limits.truncate(self.status.problem))
        for status in self.status.containers:
            container = cluster.containers.get(status.container_id)
            if container is None or container.node != node.name or container.phase is GRANTED:
                continue
            if not container.started and (status.started or status.exit_status == 0):
                yield from container_started(cluster, container, status.port, now, self.status.since_start(status))
            if status.exit_status is None:
                yield from complete_resize(container, status)
            elif not (status.wait_for_results and results.may_wait_for_results(cluster, container, now)):
                if status.results:
                    yield from results.change_results(cluster, container, status.results)
                yield from container_ended(
                    cluster,
                    container,
                    status.exit_status,
                    status.diagnostics,
                    now,
                    status.peak_memory_mb,
                    status.cpu_ms,
                    node_fault=status.node_fault,
                    run_ms=status.run_ms,
                )


class LeaveCluster(Command[None], frozen=True):
    """An agent is stopping. Its node stays registered if it has containers, which outlive it, or unsaved results."""

    node: str
    instance: str
    roles = USERS_AND_AGENTS

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        require_agent(caller, self.node)
        if cluster.node(self.node).state is NodeState.SHUTDOWN:
            return
        node = require_current_agent(cluster, caller, self.node, self.instance)
        if not node.containers and not node.unsaved:
            yield NodeShutDown(node.name)


class DrainNode(Command[None], frozen=True):
    """Give a node no new containers, and take it out of service once those that it has are gone.

    A node whose agent is gone keeps its state, and is DECOMMISSIONED when the agent returns.
    """

    node: str
    timeout_ms: int | None = None
    """After this long its containers are stopped, and their tasks run elsewhere. None waits until they end."""
    reason: str = ""
    """Shown with the node until it is resumed. Draining it again with no reason keeps the old one."""

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        require_admin(caller, "drain a node")
        limits.require_range(self.timeout_ms, "The timeout in milliseconds", 0, limits.MAX_DURATION)
        limits.require_length(self.reason, "The reason")
        node = cluster.node(self.node)
        if self.reason:
            cluster.require_level(2, "A reason for a drain")
        has_timeout = self.timeout_ms is not None and bool(node.containers)
        deadline = now + (self.timeout_ms or 0) if has_timeout else node.drain_deadline
        reason = self.reason or node.drain_reason
        if not node.drained or (deadline, reason) != (node.drain_deadline, node.drain_reason):
            if node.state not in CONNECTED_STATES:
                cluster.require_level(2, f"Draining a node that is {node.state}")
            yield from _drain(node, deadline, reason)


class ResumeNode(Command[None], frozen=True):
    """Put a drained or suspended node back in service. It becomes UNHEALTHY if its agent reports a problem."""

    node: str

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        require_admin(caller, "resume a node")
        node = cluster.node(self.node)
        if node.drained and node.state not in CONNECTED_STATES:
            cluster.require_level(2, f"Resuming a node that is {node.state}")
        if node.suspension:
            yield from end_suspension(node)
        if node.drained:
            problem = node.problem
            yield NodeResumed(node.name)
            if problem is not None and node.state in CONNECTED_STATES:
                yield NodeFellIll(node.name, problem)


class RemoveNode(Command[None], frozen=True):
    """Remove a node whose agent is gone. Its history stays. If it registers again, it is no longer drained."""

    node: str

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        require_admin(caller, "remove a node")
        node = cluster.node(self.node)
        cluster.require_level(2, "Removing a node")
        if node.state in CONNECTED_STATES:
            first = "Stop its agent" if node.state is NodeState.DECOMMISSIONED else "Drain it and stop its agent"
            raise ConflictError(f"{node.name} is {node.state}, and its agent would register it again. {first} first.")
        yield NodeRemoved(node.name)


def require_current_agent(cluster: Cluster, caller: Caller, name: str, instance: str) -> Node:
    """Return the node. Raises unless the caller is the agent that is now registered for it."""
    require_agent(caller, name)
    node = cluster.node(name)
    if node.state not in CONNECTED_STATES:
        raise NodeNotFoundError(f"{name} is {node.state}. Its agent must register again.")
    if node.description.instance != instance:
        raise duplicate_agent_error(name)
    return node


def duplicate_agent_error(name: str) -> ConflictError:
    return ConflictError(
        f'Another agent serves as "{name}". Give this one a name of its own with --name, as each machine that is '
        "cloned from one image needs."
    )


def _register_again(node: Node, description: NodeDescription, problem: str | None) -> Iterator[Event]:
    """NodeRegistered makes a node RUNNING, so its health and its drain are logged again after it."""
    deadline = node.drain_deadline
    yield NodeRegistered(node.name, description)
    if problem is not None:
        yield NodeFellIll(node.name, problem)
    if node.drained:
        yield from _drain(node, deadline, node.drain_reason)


def _change_health(cluster: Cluster, node: Node, problem: str | None) -> Iterator[Event]:
    if node.drained and cluster.format_level < 2:
        # At that level a drained node's health can change only as it registers.
        yield from _register_again(node, node.description, problem)
    else:
        yield NodeRecovered(node.name) if problem is None else NodeFellIll(node.name, problem)


def _drain(node: Node, deadline: int | None, reason: str) -> Iterator[Event]:
    yield NodeDrainStarted(node.name, deadline, reason)
    if node.state is NodeState.DECOMMISSIONING and not node.containers:
        yield NodeDrained(node.name)
