"""What an agent is told to have on its node."""

from collections.abc import Callable

from clew.core.applications.state import Application
from clew.core.cluster import Cluster
from clew.core.containers.lifecycle import GRANTED, LAUNCHING
from clew.core.containers.state import Container
from clew.core.nodes.protocol import ContainerOrder, LaunchOrder
from clew.core.nodes.state import Node

Secrets = Callable[[Application, Container], dict[str, str]]
"""Gives a container's unsealed environment, with its token."""

_PORT_VARIABLES = ("CLEW_GANG_PORT", "MASTER_PORT")


def orders_for(cluster: Cluster, node: Node, secrets: Secrets) -> tuple[ContainerOrder, ...]:
    containers = (cluster.containers[container_id] for container_id in node.containers)
    return tuple(
        ContainerOrder(
            container_id=container.id,
            resource=container.size,
            version=container.version,
            # A size that is not under trial is what the container is charged for, so it must be enforced.
            force=container.resize.force if container.resize else True,
            launch=_launch(cluster, node, container, secrets) if container.phase is LAUNCHING else None,
            preempt_at=container.preemption.stop_at if container.preemption else None,
            stop_grace_ms=container.stop.grace_ms if container.stop else None,
        )
        for container in containers
        if container.phase is not GRANTED
    )


def _launch(cluster: Cluster, node: Node, container: Container, secrets: Secrets) -> LaunchOrder:
    app = cluster.applications[container.application_id]
    launch = container.launch or app.spec.launch
    env = secrets(app, container) | {
        "CLEW_APPLICATION_ID": app.id,
        "CLEW_ATTEMPT_ID": container.attempt_id,
        "CLEW_CONTAINER_ID": container.id,
    }
    if container.task is not None:
        env |= {"CLEW_TASK_INDEX": str(container.task), "CLEW_TASK_COUNT": str(app.spec.tasks)}
    leads_gang = app.spec.gang and container.task == 0
    if app.spec.gang:
        host, port = app.attempt.gang_address or (node.description.host, 0)
        env |= {"CLEW_GANG_HOST": host, "MASTER_ADDR": host, **dict.fromkeys(_PORT_VARIABLES, str(port))}
        env |= {"RANK": str(container.task), "WORLD_SIZE": str(app.spec.tasks)}
    return LaunchOrder(
        user=app.user,
        command=launch.command,
        env=env,
        files=launch.files,
        chdir=launch.chdir,
        port_variables=_PORT_VARIABLES if leads_gang else (),
    )
