"""Completing or rolling back a resize."""

from collections.abc import Iterator

from clew.core.containers.events import (
    ContainerResized,
    ResizeRolledBack,
)
from clew.core.containers.state import Container
from clew.core.events.base import Event
from clew.core.nodes.protocol import ContainerStatus
from clew.core.values.units import MINUTE, format_size

RESIZE_TIMEOUT = MINUTE


def complete_resize(container: Container, status: ContainerStatus) -> Iterator[Event]:
    """Complete a resize that the node has confirmed, or roll back one that it has refused."""
    if container.resize and status.version == container.version:
        yield ContainerResized(container.id, container.resize.target)
    elif container.resize and status.refused_version == container.version:
        yield roll_back_resize(
            container,
            f"{container.id} is using {format_size(status.memory_mb)}, which is more than "
            f"{format_size(container.resize.target.memory_mb)}. Choose a larger size, or force it.",
        )


def roll_back_resize(container: Container, reason: str) -> ResizeRolledBack:
    confirmed = container.resize.confirmed if container.resize else container.resource
    return ResizeRolledBack(container.id, confirmed, container.version + 1, reason)
