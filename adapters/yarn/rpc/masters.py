"""The handlers of the master protocol: register, allocate and finish.

YARN sends a master each change once, whereas Clew's state only says how things are now. To bridge the two, the leader
keeps a `MasterSession` in memory for each master, with what it has been sent. A new leader has no sessions, so it makes
its masters register and repeat their asks, as a restarted ResourceManager does.
"""

from clew.adapters.yarn.rpc.calls import RpcCall
from clew.adapters.yarn.rpc.java_exceptions import YARN_PACKAGE, JavaError
from clew.adapters.yarn.rpc.master_session import MasterSession
from clew.adapters.yarn.rpc.messages import masters as wire
from clew.adapters.yarn.rpc.messages.records import FinalApplicationStatus
from clew.core import ids
from clew.core.applications.lifecycle import FinalStatus
from clew.core.errors import ConflictError
from clew.core.masters.commands import FinishApplication, RegisterMaster

_NOT_REGISTERED = f"{YARN_PACKAGE}ApplicationMasterNotRegisteredException"


class MasterProtocol:
    def __init__(self) -> None:
        self._epoch = 0
        self._sessions: dict[str, MasterSession] = {}
        self._prune_above = 0

    async def register(
        self, call: RpcCall, request: wire.RegisterApplicationMasterRequest
    ) -> wire.RegisterApplicationMasterResponse:
        command = RegisterMaster(request.host, request.rpc_port, request.tracking_url)
        session = self._current_sessions(call).get(call.caller.subject)
        if session is None:
            opened = await MasterSession.open(call, command)
            session = self._current_sessions(call).setdefault(call.caller.subject, opened)
        return await session.registration_response(call, command)

    async def allocate(self, call: RpcCall, request: wire.AllocateRequest) -> wire.AllocateResponse:
        session = self._current_sessions(call).get(call.caller.subject)
        if session is None:
            raise JavaError(_NOT_REGISTERED, f"{call.caller.actor} has not registered with this leader. Register.")
        return await session.allocate(call, request)

    async def finish(
        self, call: RpcCall, request: wire.FinishApplicationMasterRequest
    ) -> wire.FinishApplicationMasterResponse:
        final_status = FinalStatus[FinalApplicationStatus(request.final_application_status).name]
        try:
            await call.send(FinishApplication(final_status, request.diagnostics, request.tracking_url or None))
        except ConflictError as error:
            raise JavaError(_NOT_REGISTERED, error) from None
        return wire.FinishApplicationMasterResponse(is_unregistered=True)

    def _current_sessions(self, call: RpcCall) -> dict[str, MasterSession]:
        """The sessions by attempt id. A new epoch drops them all. Those of ended attempts are pruned in batches."""
        cluster = call.service.server.require_leader().cluster
        if cluster.epoch != self._epoch:
            self._epoch, self._sessions = cluster.epoch, {}
        if len(self._sessions) > self._prune_above:
            apps = {key: cluster.applications.get(ids.application_of(key) or "") for key in self._sessions}
            self._sessions = {key: self._sessions[key] for key, app in apps.items() if app and app.attempt.id == key}
            self._prune_above = 2 * len(self._sessions) + 100
        return self._sessions
