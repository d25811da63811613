"""Suspending a node that keeps failing to start containers whose work then starts elsewhere.

A failed start becomes a strike against its node only once the same work has started on another node, so a submission
that cannot start anywhere never counts. Any start on the node clears its strikes. A user could still write a command
that fails on just one node. So strikes from a single user suspend a node only if the agent reported each as the node's
own fault, and only while no other user needs resources.
"""

from collections.abc import Iterator

from clew.core.events.base import Event
from clew.core.nodes.events import NodeRecovered, NodeSuspended, NodeSuspensionEnded
from clew.core.nodes.lifecycle import NodeState
from clew.core.nodes.state import Node
from clew.core.scheduling.node_index import node_index
from clew.core.state.cluster import Cluster
from clew.core.values.units import MINUTE, format_duration

STRIKES_TO_SUSPEND = 3
FIRST_SUSPENSION, MAX_SUSPENSION = MINUTE, 30 * MINUTE


def suspend_if_failing(cluster: Cluster, node: Node, now: int) -> Iterator[Event]:
    strikes = node.strikes
    if (
        cluster.format_level < 2
        or node.state is not NodeState.RUNNING
        or strikes is None
        or strikes.count < STRIKES_TO_SUSPEND
    ):
        return
    only_user = strikes.users[0] if len(strikes.users) == 1 else None
    if only_user is not None and (strikes.node_faults < STRIKES_TO_SUSPEND or _users_of(cluster, node) - {only_user}):
        return
    if only_user is not None and _users_in_need(cluster) - {only_user}:
        return
    # At least as many nodes stay in service as are suspended.
    if len(cluster.suspended) + 1 > node_index(cluster).count() - 1:
        return
    duration = min(FIRST_SUSPENSION * 2**node.suspensions, MAX_SUSPENSION)
    reason = (
        f"Out of service for {format_duration(duration)}, because it failed to start {strikes.count:,} containers in a "
        f"row that then started on other nodes. {strikes.last}"
    )
    yield NodeSuspended(node.name, now + duration, reason, only_user)


def end_suspension(node: Node) -> Iterator[Event]:
    yield NodeSuspensionEnded(node.name)
    if node.state is NodeState.UNHEALTHY and node.problem is None:
        yield NodeRecovered(node.name)


def end_suspensions_for_others(cluster: Cluster) -> Iterator[Event]:
    """End each suspension that was caused by one user's failures, if another user needs resources."""
    nodes = (cluster.nodes[name] for name in sorted(cluster.suspended))
    failed = {node: user for node in nodes if node.suspension and (user := node.suspension.only_user) is not None}
    in_need = _users_in_need(cluster) if failed else set()
    for node, user in failed.items():
        if in_need - {user}:
            yield from end_suspension(node)


def _users_of(cluster: Cluster, node: Node) -> set[str]:
    return {cluster.applications[cluster.containers[each].application_id].user for each in node.containers}


def _users_in_need(cluster: Cluster) -> set[str]:
    """Users who have pending asks or live reservations. The search stops at two, which is enough for its callers."""
    users = {reservation.user for reservation in cluster.reservations.values() if reservation.live}
    for app in cluster.applications.values():
        if len(users) > 1:
            break
        if app.pending:
            users.add(app.user)
    return users
