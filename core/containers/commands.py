"""Resizing a running container."""

from collections.abc import Iterator

from msgspec import Struct

from clew.core.access.caller import USERS_AND_JOBS, Caller, Role
from clew.core.access.decisions import require_modify
from clew.core.applications.spec import require_size
from clew.core.commands.base import Command
from clew.core.containers.events import (
    IncreaseRequested,
    IncreaseWithdrawn,
    ResizeOrdered,
)
from clew.core.containers.lifecycle import LAUNCHING, RUNNING
from clew.core.containers.reports import ContainerReport, GetContainer
from clew.core.errors import AccessDeniedError, ConflictError, InvalidRequestError
from clew.core.events.base import Event
from clew.core.queries.base import QueryContext
from clew.core.queues.size_decisions import granted_size, require_grantable
from clew.core.resources import Resource
from clew.core.state.cluster import Cluster


class ContainerResourceDecrease(Struct, frozen=True):
    """A container, and the smaller size that it should have."""

    container_id: str
    capability: Resource


class ContainerResourceIncrease(Struct, frozen=True):
    """A container, and the larger size that it should have."""

    container_id: str
    capability: Resource


class ResizeContainer(Command[ContainerReport], frozen=True):
    """Resize a container. An increase waits for free resources on its node. Asking for the current size cancels one."""

    container_id: str
    resource: Resource
    version: int | None = None
    """The version that the caller last saw, so that a late copy of this request cannot undo a newer one."""
    force: bool = False
    """Decrease the size even below what the container is using, which then kills it."""
    roles = USERS_AND_JOBS

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        container = cluster.container(self.container_id)
        app = cluster.application(container.application_id)
        require_modify(cluster, caller, app)
        if caller.role is Role.CONTAINER and caller.subject != container.id:
            raise AccessDeniedError(f"{caller.actor} may resize only itself. Ask its master or its owner.")
        if container.phase not in (LAUNCHING, RUNNING) or not app.live:
            raise ConflictError(f"{container.id} is {container.phase}, and only a running container can be resized.")
        require_size(self.resource)
        leaf, waiting = cluster.queues[app.queue], app.asks.get(container.id)
        target = granted_size(cluster.queues, leaf, self.resource)
        if not self.resource.vcores and not container.resource.vcores:
            # It may have been granted before its queue limited vcores. Its memory can still be changed alone.
            target -= Resource(0, target.vcores)
        if target == (container.resource + waiting.demand.resource if waiting else container.size):
            return
        if self.version is not None and self.version != container.version:
            raise ConflictError(f"{container.id} is at version {container.version}, not {self.version}. Read it again.")
        if container.resize:
            raise ConflictError(f"The node of {container.id} has not confirmed the last resize. Try again shortly.")
        if target == container.resource:
            yield IncreaseWithdrawn(container.id)
        elif target.named != container.resource.named:
            raise InvalidRequestError("Only memory and vcores can be resized. Leave the other resources unchanged.")
        elif target.fits_in(container.resource):
            if container.resource.vcores and not target.vcores and cluster.node(container.node or "").free_slots <= 0:
                raise ConflictError(f"{container.node} is at its limit of containers with no vcores. Keep 1 vcore.")
            yield ResizeOrdered(container.id, target, container.version + 1, self.force)
        elif container.resource.fits_in(target):
            require_grantable(leaf, target)
            capacity = cluster.node(container.node or "").capacity
            if not target.fits_in(capacity):
                raise InvalidRequestError(f"{container.node} has {capacity} in total, so {target} cannot fit there.")
            yield IncreaseRequested(container.id, target)
        else:
            raise InvalidRequestError(
                f"From {container.resource} to {target} is part increase and part decrease. Make it two resizes."
            )

    def reply(self, view: QueryContext) -> ContainerReport:
        return GetContainer(self.container_id).answer(view)
