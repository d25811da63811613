"""Handles submissions and masters' calls: it issues ids, encrypts environments and applies admission control."""

from msgspec import json
from msgspec.structs import replace

from clew.adapters.api_contract.errors import Refusal
from clew.adapters.api_contract.requests import (
    MAX_BATCH,
    BatchOutcome,
    LaunchWorker,
    NewApplicationId,
    NewReservationId,
    Submit,
    SubmitBatch,
)
from clew.adapters.server.handlers.admission import require_within_limits
from clew.adapters.server.handlers.files import FileStore
from clew.adapters.server.service import Service
from clew.core.access.caller import Caller
from clew.core.applications.commands import SubmitApplication
from clew.core.applications.decisions import MAX_STOPS_PER_DECISION
from clew.core.applications.spec import ApplicationSpec, require_env
from clew.core.containers.commands import ResizeContainer
from clew.core.containers.lifecycle import COMPLETE, GRANTED
from clew.core.containers.reports import ContainerReport
from clew.core.errors import ClewError, ConflictError, InvalidRequestError, OverloadedError, UnavailableError
from clew.core.ids import ApplicationId, ContainerId, ReservationId
from clew.core.masters.commands import LaunchContainer, PlaceAsks, ReleaseContainer, ReportProgress
from clew.core.queries.base import QueryContext
from clew.core.reservations.commands import SubmitReservation
from clew.core.state.backlog_memory import BacklogUsage, ask_size, launch_size, submission_size
from clew.core.values import limits
from clew.core.values.steps import Steps
from clew.core.values.units import SECOND

RESIZE_TIMEOUT = 5 * SECOND


class SubmissionHandlers:
    def __init__(self, service: Service, files: FileStore) -> None:
        self._service, self._server, self._files = service, service.server, files
        service.handle(NewApplicationId, self._new_application_id)
        service.handle(NewReservationId, self._new_reservation_id)
        service.handle(Submit, self._submit)
        service.handle(SubmitBatch, self._submit_batch)
        service.handle(SubmitReservation, self._reserve)
        service.handle(LaunchWorker, self._launch)
        service.handle(PlaceAsks, self._place_asks)
        service.handle(ReportProgress, self._progress)
        service.handle(ResizeContainer, self._resize)

    def command_for(self, request: Submit, caller: Caller, *, holds_files: bool = False) -> SubmitApplication:
        """Turn a submission into the core's command. If it ships files, call `FileStore.load` in this term first.

        Set `holds_files` for an occurrence, whose files were checked when its schedule was added, and kept since.
        """
        leader, keys = self._server.require_leader(), self._server.keys
        require_env(request.env)
        self.require_supported(request.spec)
        if request.application_id is None:
            application_id = leader.ids.issue(ApplicationId)
        else:
            application_id = leader.ids.accept(ApplicationId(request.application_id))
        env = json.encode(request.env, order="sorted") if request.env else b""
        sealed = keys.seal(env, application_id) if env else b""
        digest = keys.digest(f"env of {caller.user}", env) if env else ""
        folders = json.encode(request.folder_hashes, order="sorted") if request.folder_hashes else b""
        command = SubmitApplication(
            application_id,
            request.spec,
            sealed,
            request.request_id,
            digest,
            id_is_new=request.application_id is None,
            folders=tuple(request.folder_hashes),
            folders_digest=keys.digest(f"folders of {caller.user}", folders) if folders else "",
        )
        try:
            if request.spec.launch.files and not holds_files:
                self._files.require((file.digest for file in request.spec.launch.files), caller)
            self._require_within_limits(
                caller, BacklogUsage(applications=1, size=submission_size(request.spec, sealed))
            )
        except ClewError:
            # A retry of an accepted submission succeeds even if its files are gone or the backlog is full.
            if not command.earlier(leader.cluster, caller):
                raise
        return command

    def require_supported(self, spec: ApplicationSpec) -> None:
        """Refuse a job that needs something which this server was started without."""
        if spec.launch.keep and self._server.store is None:
            raise InvalidRequestError("--keep needs a store, and this cluster has none. Start it with --store URL.")

    async def _new_application_id(self, request: NewApplicationId, caller: Caller) -> str:
        return self._server.require_leader().ids.issue(ApplicationId)

    async def _new_reservation_id(self, request: NewReservationId, caller: Caller) -> str:
        return self._server.require_leader().ids.issue(ReservationId)

    async def _submit(self, request: Submit, caller: Caller) -> str:
        if request.spec.launch.files:
            await self._files.load()
        return self._execute(request, caller)

    def _execute(self, request: Submit, caller: Caller) -> str:
        """As `Service.execute`, without the view of the state that a reply needs in general."""
        command, leader = self.command_for(request, caller), self._server.require_leader()
        leader.execute(command, caller, request.request_id)
        return command.submitted_id(leader.cluster, caller)

    async def _submit_batch(self, batch: SubmitBatch, caller: Caller) -> list[BatchOutcome]:
        limits.require_count(batch.submissions, "submissions in the batch", MAX_BATCH)
        if any(request.spec.launch.files for request in batch.submissions):
            await self._files.load()
        return await self._service.run_in_slices(self._submit_each(batch, caller), self._service.view(caller))

    def _submit_each(self, batch: SubmitBatch, caller: Caller) -> Steps[list[BatchOutcome]]:
        service, outcomes = self._service, []
        for request in batch.submissions:
            try:
                outcomes.append(BatchOutcome(self._execute(request, caller)))
            except OverloadedError as error:
                service.count_refusal(error)
                outcomes.append(BatchOutcome(refusal=Refusal.of(error)))
            except UnavailableError:
                raise
            except ClewError as error:
                service.record_refusal(request, caller, error)
                outcomes.append(BatchOutcome(refusal=Refusal.of(error)))
            yield
        return outcomes

    async def _reserve(self, request: SubmitReservation, caller: Caller) -> str:
        if request.reservation_id:
            self._server.require_leader().ids.accept(ReservationId(request.reservation_id))
        return self._service.execute(request, caller)

    async def _launch(self, request: LaunchWorker, caller: Caller) -> None:
        require_env(request.env)
        container_id = str(ContainerId(request.container_id))
        if request.launch.files:
            await self._files.load()
            if self._server.cluster.container(container_id).phase is GRANTED:
                self._files.require((file.digest for file in request.launch.files), caller)
        sealed = self._server.keys.seal(json.encode(request.env), container_id) if request.env else b""
        if self._server.require_leader().cluster.container(container_id).phase is GRANTED:
            self._require_within_limits(caller, BacklogUsage(size=launch_size(request.launch, sealed)))
        self._service.execute(LaunchContainer(container_id, request.launch, sealed), caller)

    async def _place_asks(self, request: PlaceAsks, caller: Caller) -> None:
        """Each release is an event, so a long list of them is validated first, and then decided in batches."""
        service, release = self._service, request.release
        if len(release) > MAX_STOPS_PER_DECISION:
            view = service.view(caller)
            release = await service.run_in_slices(_not_yet_released(view, release), view)
        app = self._server.require_leader().cluster.applications.get(caller.application_id or "")
        replaced = (app.asks[each.key] for each in request.asks if app and each.key in app.asks)
        growth = sum(ask_size(each.demand) for each in request.asks) - sum(ask_size(each.demand) for each in replaced)
        self._require_within_limits(caller, BacklogUsage(size=growth))
        service.execute(replace(request, release=release[:MAX_STOPS_PER_DECISION]), caller)
        for start in range(MAX_STOPS_PER_DECISION, len(release), MAX_STOPS_PER_DECISION):
            await self._server.require_leader().wait_until_durable()
            service.execute(PlaceAsks(release=release[start : start + MAX_STOPS_PER_DECISION]), caller)

    def _require_within_limits(self, caller: Caller, added: BacklogUsage) -> None:
        require_within_limits(self._server.require_leader().cluster.backlog, self._server.settings, caller, added)

    async def _progress(self, request: ReportProgress, caller: Caller) -> None:
        self._service.execute(request, caller)
        self._server.require_leader().engine.volatile.progress[caller.subject] = request.fraction

    async def _resize(self, request: ResizeContainer, caller: Caller) -> ContainerReport:
        """The reply waits briefly for the node, since only its agent can say whether a decrease is safe."""
        if self._service.execute(request, caller).resizing_to:
            leader = self._server.require_leader()
            container = leader.cluster.container(request.container_id)
            await leader.wait_until_durable()
            await self._service.watch(
                RESIZE_TIMEOUT,
                lambda: container.application_id if container.resize and container.phase is not COMPLETE else None,
            )
            if container.resize_problem:
                raise ConflictError(container.resize_problem)
        return request.reply(self._service.view(caller))


def _not_yet_released(view: QueryContext, container_ids: tuple[str, ...]) -> Steps[tuple[str, ...]]:
    """The containers that a release would still change. Raises if the caller may not release one of them."""
    found = []
    for each in container_ids:
        if next(ReleaseContainer(each).decide(view.cluster, view.caller, view.now), None):
            found.append(each)
        yield
    return tuple(found)
