"""Reruns an application. Only a server can, since the environment is encrypted for the id of its application."""

from msgspec.structs import replace

from clew.adapters.api_contract.requests import Rerun, Submit
from clew.adapters.server.handlers.files import FileStore
from clew.adapters.server.handlers.submissions import SubmissionHandlers
from clew.adapters.server.service import Service
from clew.core.access.caller import Caller
from clew.core.applications.commands import SubmitApplication
from clew.core.applications.rerun_decisions import plan_rerun
from clew.core.errors import ConflictError, InvalidRequestError
from clew.core.nodes.protocol import ShippedFile
from clew.core.scheduling.reasons import some_of


class RerunHandler:
    def __init__(self, service: Service, submissions: SubmissionHandlers, files: FileStore) -> None:
        self._service, self._server, self._submissions, self._files = service, service.server, submissions, files
        service.handle(Rerun, self._rerun)

    def command_for(self, request: Rerun, caller: Caller) -> SubmitApplication:
        """Call `FileStore.load` in this term first."""
        cluster = self._server.require_leader().cluster
        app = cluster.application(request.application_id)
        spec, omitted = plan_rerun(cluster, caller, app, failed_only=request.failed)
        env = self._server.keys.unseal_env(app.sealed_env, app.id)
        submit = Submit(spec, env, request.new_id, request.request_id)
        try:
            command = self._submissions.command_for(submit, caller)
        except InvalidRequestError:
            if gone := [file.name for file in spec.launch.files if self._is_gone(file, caller)]:
                raise ConflictError(
                    f"{app.id} cannot be rerun: files that it shipped are gone ({some_of(gone, 'file')}). "
                    "Submit it again with `clew run`."
                ) from None
            raise
        return replace(command, rerun_of=app.id, omitted=omitted)

    async def _rerun(self, request: Rerun, caller: Caller) -> str:
        await self._files.load()
        return self._service.execute(self.command_for(request, caller), caller, request.request_id)

    def _is_gone(self, file: ShippedFile, caller: Caller) -> bool:
        try:
            self._files.require([file.digest], caller)
        except InvalidRequestError:
            return True
        return False
