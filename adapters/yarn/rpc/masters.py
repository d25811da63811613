"""The master protocol: register, allocate and finish.

YARN tells a master each thing once, where Clew keeps only how things stand. So the leader remembers what each master
was told. A new leader remembers nothing, and has its masters register and ask again, as a new ResourceManager does.
"""

from clew.adapters.yarn.rpc.calls import RpcCall
from clew.adapters.yarn.rpc.java_exceptions import YARN, JavaError
from clew.adapters.yarn.rpc.master_session import Allocation
from clew.adapters.yarn.rpc.messages import masters as wire
from clew.adapters.yarn.rpc.messages.records import FinalApplicationStatus
from clew.core import ids
from clew.core.applications.lifecycle import FinalStatus
from clew.core.errors import ConflictError
from clew.core.masters.commands import FinishApplication, RegisterMaster

_NOT_REGISTERED = f"{YARN}ApplicationMasterNotRegisteredException"


class Masters:
    def __init__(self) -> None:
        self._epoch = 0
        self._allocations: dict[str, Allocation] = {}
        self._sweep_at = 0

    async def register(
        self, call: RpcCall, request: wire.RegisterApplicationMasterRequest
    ) -> wire.RegisterApplicationMasterResponse:
        command = RegisterMaster(request.host, request.rpc_port, request.tracking_url)
        allocation = self._of_this_term(call).get(call.caller.subject)
        if allocation is None:
            begun = await Allocation.begin(call, command)
            allocation = self._of_this_term(call).setdefault(call.caller.subject, begun)
        return await allocation.welcome(call, command)

    async def allocate(self, call: RpcCall, request: wire.AllocateRequest) -> wire.AllocateResponse:
        allocation = self._of_this_term(call).get(call.caller.subject)
        if allocation is None:
            raise JavaError(_NOT_REGISTERED, f"{call.caller.actor} has not registered with this leader. Register.")
        return await allocation.allocate(call, request)

    async def finish(
        self, call: RpcCall, request: wire.FinishApplicationMasterRequest
    ) -> wire.FinishApplicationMasterResponse:
        verdict = FinalStatus[FinalApplicationStatus(request.final_application_status).name]
        try:
            await call.send(FinishApplication(verdict, request.diagnostics, request.tracking_url or None))
        except ConflictError as error:
            raise JavaError(_NOT_REGISTERED, error) from None
        return wire.FinishApplicationMasterResponse(is_unregistered=True)

    def _of_this_term(self, call: RpcCall) -> dict[str, Allocation]:
        cluster = call.service.server.require_leader().cluster
        if cluster.epoch != self._epoch:
            self._epoch, self._allocations = cluster.epoch, {}
        if len(self._allocations) > self._sweep_at:
            apps = {key: cluster.applications.get(ids.application_of(key) or "") for key in self._allocations}
            self._allocations = {
                key: self._allocations[key] for key, app in apps.items() if app and app.attempt.id == key
            }
            self._sweep_at = 2 * len(self._allocations) + 100
        return self._allocations
