"""Ending the containers that a node has lost, or cannot be told to start."""

from collections.abc import Iterator

from clew.core.applications.decisions import container_ended, end_application, stop_container
from clew.core.applications.lifecycle import ApplicationState
from clew.core.containers.exits import COULD_NOT_START, ExitStatus
from clew.core.containers.state import Container
from clew.core.events.base import Event
from clew.core.nodes.state import Node
from clew.core.results.decisions import lose_results
from clew.core.state.cluster import Cluster


def abort_node_containers(cluster: Cluster, node: Node, diagnostics: str, now: int) -> Iterator[Event]:
    """End the containers of a node that is gone, with the status ABORTED."""
    lost = f"{node.name} was lost before it saved them. They are saved if its agent returns with its work directory."
    yield from lose_results(cluster, node, lost)
    for container_id in list(node.containers):
        if container := cluster.containers.get(container_id):
            yield from container_ended(cluster, container, ExitStatus.ABORTED, diagnostics, now)


def fail_launch(cluster: Cluster, container: Container, reason: str, now: int) -> Iterator[Event]:
    """Fail a launch for which no order can be built. A task or a master fails its application, as a retry would too."""
    app = cluster.applications[container.application_id]
    if container.launch is None and app.live:
        yield from end_application(cluster, app, ApplicationState.FAILED, reason, now, exit_status=COULD_NOT_START)
    else:
        yield from stop_container(cluster, container, COULD_NOT_START, reason, now)
