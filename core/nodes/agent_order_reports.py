"""Builds an agent's orders: the containers that should be on its node, and how to launch the new ones.

A launch can be hundreds of kilobytes, and a node can be starting thousands of containers, so one reply holds about
`PAGE_BYTES` of launches. `paged_orders` sends each launch once. `orders_for` is for agents of 0.1.0, which need a copy
in every container's order.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec import json
from msgspec.structs import replace

from clew.core.applications.asks import Purpose
from clew.core.applications.dependencies import outcome_variables
from clew.core.applications.output_paths import output_path
from clew.core.applications.state import Application
from clew.core.containers.lifecycle import GRANTED, LAUNCHING
from clew.core.containers.state import Container
from clew.core.nodes.protocol import ContainerOrder, LaunchOrder, OwnLaunch, SharedLaunch, SignalOrder
from clew.core.nodes.state import Node
from clew.core.state.cluster import Cluster

Variables = Callable[[Application, Container], dict[str, str]]
"""Returns the environment variables that only a holder of the key can make: the user's own, the token, or both."""

PAGE_BYTES = 2**20
_PORT_VARIABLES = ("CLEW_GANG_PORT", "MASTER_PORT")


class OrdersPage(NamedTuple):
    containers: tuple[ContainerOrder, ...]
    launches: tuple[SharedLaunch, ...]
    more_after: int | None


def paged_orders(cluster: Cluster, node: Node, after: int, environment: Variables, token: Variables) -> OrdersPage:
    """Every container, and the oldest launches of those that have changed since position `after`."""
    launches: dict[str, SharedLaunch] = {}
    size, more_after = 0, None
    for container in launching(cluster, node):
        if container.changed <= after:
            continue
        if size >= PAGE_BYTES:
            more_after = container.changed - 1
            break
        app = cluster.applications[container.application_id]
        owner = container.id if container.launch else app.id
        if owner not in launches:
            launches[owner] = SharedLaunch(_shared_launch(app, container, environment), {})
            size += len(json.encode(launches[owner]))
        own = launches[owner].containers[container.id] = _own_launch(node, app, container, token)
        size += len(json.encode(own))
    containers = tuple(_order(cluster, node, container) for container in _launched(cluster, node))
    return OrdersPage(containers, tuple(launches.values()), more_after)


def orders_for(cluster: Cluster, node: Node, secrets: Variables) -> tuple[ContainerOrder, ...]:
    """The newest launches are left out, with their containers, until the starts of older ones have been reported."""
    launches: dict[str, LaunchOrder] = {}
    size = 0
    for container in launching(cluster, node):
        if size >= PAGE_BYTES:
            break
        app = cluster.applications[container.application_id]
        launches[container.id] = _own_launch(node, app, container, lambda *_: {}).complete(
            _shared_launch(app, container, secrets)
        )
        size += len(json.encode(launches[container.id]))
    return tuple(
        replace(_order(cluster, node, container), launch=launches.get(container.id))
        for container in _launched(cluster, node)
        if container.phase is not LAUNCHING or container.id in launches
    )


def launching(cluster: Cluster, node: Node) -> list[Container]:
    """The containers whose start is not yet reported, by the position of their last change, which is unique."""
    found = (container for container in _launched(cluster, node) if container.phase is LAUNCHING)
    return sorted(found, key=lambda container: container.changed)


def _launched(cluster: Cluster, node: Node) -> Iterator[Container]:
    containers = (cluster.containers[container_id] for container_id in node.containers)
    return (container for container in containers if container.phase is not GRANTED)


def _order(cluster: Cluster, node: Node, container: Container) -> ContainerOrder:
    spec = cluster.applications[container.application_id].spec
    signal = None
    if spec.signal and (standing := container.standing_warnings):
        signal = SignalOrder(max(standing.values()), spec.signal.name, spec.signal.command_only)
    return ContainerOrder(
        container_id=container.id,
        resource=container.size,
        version=container.version,
        # With no resize pending, this is the size that the container is charged for, so it must be enforced.
        force=container.resize.force if container.resize else True,
        launching=container.phase is LAUNCHING,
        preempt_at=container.preemption.stop_at if container.preemption else None,
        stop_grace_ms=container.stop.grace_ms if container.stop else None,
        time_limit_at=container.deadline,
        drain_at=node.drain_deadline,
        signal=signal,
        kill_grace_ms=spec.kill_grace_ms,
    )


def _shared_launch(app: Application, container: Container, environment: Variables) -> LaunchOrder:
    launch = container.launch or app.spec.launch
    outcomes = outcome_variables(app.dependencies.outcomes) if app.dependencies and not container.launch else {}
    return LaunchOrder(
        user=app.user,
        command=launch.command,
        env=environment(app, container) | outcomes,
        files=launch.files,
        chdir=launch.chdir,
        disk_mb=launch.disk_mb,
        keep=launch.keep,
        image=launch.image,
    )


def _own_launch(node: Node, app: Application, container: Container, token: Variables) -> OwnLaunch:
    env = token(app, container) | {
        "CLEW_APPLICATION_ID": app.id,
        "CLEW_ATTEMPT_ID": container.attempt_id,
        "CLEW_CONTAINER_ID": container.id,
        "CLEW_APPLICATION_USER": app.user,
        "CLEW_NODE_HOST": node.description.host,
    }
    if container.purpose is not Purpose.WORKER:
        env["CLEW_RESTART_COUNT"] = str(container.restarts)
    if container.task is not None:
        env |= {"CLEW_TASK_INDEX": str(container.task), "CLEW_TASK_COUNT": str(len(app.spec.task_indexes))}
    leads_gang = app.spec.gang and container.task == 0
    if app.spec.gang:
        host, port = app.attempt.gang_address or (node.description.host, 0)
        env |= {"CLEW_GANG_HOST": host, "MASTER_ADDR": host, **dict.fromkeys(_PORT_VARIABLES, str(port))}
        env |= {"RANK": str(container.task), "WORLD_SIZE": str(app.spec.tasks)}
        env |= _local_ranks(node, app, container.task or 0)
    return OwnLaunch(env, _PORT_VARIABLES if leads_gang else (), _output(node, app, container))


def _local_ranks(node: Node, app: Application, task: int) -> dict[str, str]:
    """torchrun's variables for a task's place on its node, and for the node's place in the gang.

    Many programs take LOCAL_RANK, if it is set, as the number of their GPU, but a task sees only its own GPUs. So
    a gang with GPUs is given these only if it has `tasks_per_node`.
    """
    if app.gang_nodes is None or (app.spec.resource.gpus and not app.spec.tasks_per_node):
        return {}
    part = app.gang_nodes[node.name]
    return {
        "LOCAL_RANK": str(task - part.first_task),
        "LOCAL_WORLD_SIZE": str(part.tasks),
        "NODE_RANK": str(part.rank),
        "GROUP_RANK": str(part.rank),
        "GROUP_WORLD_SIZE": str(len(app.gang_nodes)),
    }


def _output(node: Node, app: Application, container: Container) -> str | None:
    pattern = (container.launch or app.spec.launch).output
    return pattern and output_path(
        pattern,
        application_id=app.id,
        container_id=container.id,
        task=container.task,
        many=app.spec.array is not None or app.spec.tasks > 1,
        name=app.name,
        user=app.user,
        node=node.name,
    )
