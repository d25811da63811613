"""A master's requests to resize containers. Each gets a new size or an error, in the same `allocate` or a later one."""

from collections.abc import Iterable

from clew.adapters.yarn.rpc import convert
from clew.adapters.yarn.rpc.allocate_response import granted_container
from clew.adapters.yarn.rpc.calls import RpcCall
from clew.adapters.yarn.rpc.messages import masters as wire
from clew.adapters.yarn.rpc.messages.masters import ContainerUpdateType
from clew.core.containers.commands import ResizeContainer
from clew.core.containers.lifecycle import COMPLETE
from clew.core.containers.reports import ContainerReport, GetContainer
from clew.core.errors import AccessDeniedError, ConflictError, InvalidRequestError, NotFoundError
from clew.core.values.steps import Steps

_INCREASE, _DECREASE = ContainerUpdateType.INCREASE_RESOURCE, ContainerUpdateType.DECREASE_RESOURCE


class ResizeTracker:
    def __init__(self, live: Iterable[ContainerReport]) -> None:
        self._sizes = {each.container_id: each.allocated_resource for each in live}
        """Each container's size, as last reported to the master."""
        self._in_progress: dict[str, wire.UpdateContainerRequest] = {}
        self._accepted: list[ContainerReport] = []
        self._refused: list[wire.UpdateContainerError] = []

    async def request(self, call: RpcCall, updates: Iterable[wire.UpdateContainerRequest]) -> None:
        seen: set[str] = set()
        for update in updates:
            container_id = convert.container_text(update.container_id)
            try:
                container = await call.send(GetContainer(container_id))
            except (AccessDeniedError, InvalidRequestError, NotFoundError):
                container = None
            if container is None or container.phase is COMPLETE:
                self._refuse(update, "INVALID_CONTAINER_ID", -1)
            elif container_id in seen:
                self._refuse(update, "UPDATE_OUTSTANDING_ERROR", container.version)
            elif reason := await self._send_resize(call, update, container):
                # Read the version again: a decrease that the node refuses still increments it.
                self._refuse(update, reason, (await call.send(GetContainer(container_id))).version)
            seen.add(container_id)

    def add_outcomes(
        self, call: RpcCall, changed: Iterable[ContainerReport], response: wire.AllocateResponse
    ) -> Steps[None]:
        """Add finished and refused resizes to the response, including any that the master did not request."""
        for container_id, container in {each.container_id: each for each in (*self._accepted, *changed)}.items():
            yield
            size = container.allocated_resource
            known = self._sizes.setdefault(container_id, size)
            if container.phase is COMPLETE:
                del self._sizes[container_id]
                self._in_progress.pop(container_id, None)
            elif container.resizing_to is None:
                asked, self._sizes[container_id] = self._in_progress.pop(container_id, None), size
                if asked and container.resize_problem:
                    self._refuse(asked, container.resize_problem, container.version)
                elif asked or size != known:
                    kind = asked.update_type if asked else _DECREASE if size.fits_in(known) else _INCREASE
                    updated = wire.UpdatedContainer(update_type=kind, container=granted_container(call, container))
                    response.updated_containers.append(updated)
        response.update_errors.extend(self._refused)
        self._accepted, self._refused = [], []

    async def _send_resize(
        self, call: RpcCall, update: wire.UpdateContainerRequest, container: ContainerReport
    ) -> str | None:
        """Return None if the resize is accepted, or else the reason, as YARN's own error code if there is one."""
        if update.update_type not in (_INCREASE, _DECREASE):
            return "Clew's containers are all guaranteed, so none can be promoted or demoted."
        command = ResizeContainer(container.container_id, convert.size_of(update.capability), update.container_version)
        try:
            self._accepted.append(await call.send(command))
        except InvalidRequestError:
            return "RESOURCE_OUTSIDE_ALLOWED_RANGE"
        except ConflictError as error:
            return str(error) if update.container_version == container.version else "INCORRECT_CONTAINER_VERSION_ERROR"
        self._in_progress[container.container_id] = update
        return None

    def _refuse(self, update: wire.UpdateContainerRequest, reason: str, version: int) -> None:
        error = wire.UpdateContainerError(reason=reason, update_request=update, current_container_version=version)
        self._refused.append(error)
