"""The leader's part in saving results. Nodes write them straight to the store, and ask the leader first."""

import asyncio
import logging
from contextlib import suppress

from msgspec.structs import replace

from clew.adapters.api_contract.result_claims import ClaimResults, ResultsAllowance
from clew.adapters.server.service import Service
from clew.adapters.store.interface import NotInStoreError, Store, StoreError
from clew.adapters.store.saved_results import container_key, store_id_key
from clew.core.access.caller import Caller
from clew.core.access.decisions import require_agent
from clew.core.containers.lifecycle import COMPLETE
from clew.core.containers.state import Container
from clew.core.errors import ContainerNotFoundError, UnavailableError
from clew.core.nodes.commands import ReportNode
from clew.core.nodes.protocol import ContainerStatus
from clew.core.results.commands import ReportResults, ended_on
from clew.core.results.decisions import results_of, totals_of
from clew.core.results.outcomes import OPEN_STATES, PENDING_STATES, Results, ResultsState
from clew.core.state.cluster import Cluster
from clew.core.values import limits
from clew.core.values.cluster_ids import same_history
from clew.core.values.units import FOREVER

log = logging.getLogger(__name__)

NO_STORE = "The servers have no --store."
_CHECK_SECONDS = 30.0
_RECHECK_SECONDS = 2.0
_STANDBY_SECONDS = 0.2
_FIRST_CHECK_TIMEOUT = 4.0


class ResultHandlers:
    def __init__(self, service: Service) -> None:
        self._service, self._server = service, service.server
        self._store_id = ""
        self._checked = asyncio.Event()
        self._reserved: dict[str, dict[str, int]] = {}
        """The bytes that saves in progress may take, by application and container. A new leader starts with none."""
        service.handle(ClaimResults, self._claim)
        service.handle(ReportResults, self._report)

    async def check_store_periodically(self) -> None:
        """Keep the store's id up to date, and give a new store one."""
        server, problem = self._server, None
        while store := server.store:
            await server.caught_up.wait()
            try:
                if leader := server.leader:
                    await leader.wait_until_durable()
                    self._store_id = await server.runtime.run_blocking(lambda: self._id_of(store, leader.cluster.id))
                    if problem:
                        log.info("The store works again.")
                    problem = None
            except StoreError as error:
                if problem != str(error):
                    log.warning("%s Nodes keep their results until it works.", error)
                problem = str(error)
            except UnavailableError:
                pass
            if problem or self._store_id:
                self._checked.set()
                server.metrics.store_down.set(problem is not None)
            if problem:
                await asyncio.sleep(_RECHECK_SECONDS)
            else:
                await asyncio.sleep(_CHECK_SECONDS if self._store_id else _STANDBY_SECONDS)

    def _id_of(self, store: Store, cluster_id: str) -> str:
        key = store_id_key(cluster_id)
        try:
            return store.read(key, 0, 64).decode(errors="replace")
        except NotInStoreError:
            # An id that is known is not written again: the folder may only be a mount point with nothing mounted.
            if self._store_id:
                raise StoreError(f"The store at {store.url} has lost {key}. Mount it again, or restart.") from None
        new_id = self._server.runtime.random(16).hex()
        store.put(key, [new_id.encode()])
        return new_id

    async def _claim(self, request: ClaimResults, caller: Caller) -> ResultsAllowance:
        require_agent(caller, request.node)
        limits.require_range(request.size_bytes, "The size of the results", 0, FOREVER)
        self._server.require_leader()
        if self._server.store is None:
            return ResultsAllowance(refusal=NO_STORE)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._checked.wait(), _FIRST_CHECK_TIMEOUT)
        cluster = self._server.require_leader().cluster
        if cluster.format_level < 2:
            return ResultsAllowance(refusal="The cluster's format level is too low for a store. Run `clew upgrade`.")
        container = None
        with suppress(ContainerNotFoundError):
            container = cluster.container(request.container_id)
        if not container or container.node != request.node or not same_history(request.cluster_id, cluster.id):
            return ResultsAllowance(refusal="This cluster did not run the container on this node.")
        if not _is_wanted(cluster, container):
            return ResultsAllowance(refusal="They are already saved, or have been removed.")
        limit = self._server.settings.max_results_mb << 20
        available = self._reserve(cluster, container, request.size_bytes, limit)
        return ResultsAllowance(available_bytes=available, limit_bytes=limit, store_id=self._store_id)

    def _reserve(self, cluster: Cluster, container: Container, wanted: int, limit: int) -> int:
        """Reserve all that is wanted, or nothing. Returns what was available."""
        totals = totals_of(cluster, cluster.application(container.application_id))
        free = limit - (totals.size_bytes if totals else 0)
        others = self._reserved.pop(container.application_id, {})
        others.pop(container.id, None)
        if wanted > free - sum(others.values()):
            others = {each: size for each, size in others.items() if _is_saving(cluster, cluster.container(each))}
        available = max(free - sum(others.values()), 0)
        if wanted <= available:
            others[container.id] = wanted
        if others:
            self._reserved[container.application_id] = others
        return available

    async def _report(self, request: ReportResults, caller: Caller) -> None:
        """An upload can end after its application's results were removed. It is then deleted too."""
        self._service.execute(request, caller)
        cluster, store, unwanted = self._server.cluster, self._server.store, []
        for container_id, reported in request.results.items():
            if (container := ended_on(cluster, request.node, container_id)) and reported.state not in PENDING_STATES:
                self._release(container)
                known = results_of(cluster, cluster.application(container.application_id), container)
                if reported.key and not (known and known.key):
                    unwanted.append(container_key(cluster.id, container.id))
        if store and unwanted:
            await self._server.runtime.run_blocking(lambda: store.delete(unwanted))

    def _release(self, container: Container) -> None:
        reserved = self._reserved.get(container.application_id, {})
        if reserved.pop(container.id, None) is not None and not reserved:
            del self._reserved[container.application_id]


def explain_missing_results(request: ReportNode, has_store: bool) -> ReportNode:
    """Say why a container's results are not saved, if only one of its agent and the servers has a store."""
    note = f"The agent of {request.node} had no --store, so they are only on that node." if has_store else NO_STORE

    def needs_note(status: ContainerStatus) -> bool:
        return status.started and status.exit_status is not None and has_store != bool(status.results)

    if not any(map(needs_note, request.status.containers)):
        return request
    statuses = tuple(
        replace(each, results=Results(ResultsState.NOT_SAVED, note), wait_for_results=False)
        if needs_note(each)
        else each
        for each in request.status.containers
    )
    return replace(request, status=replace(request.status, containers=statuses))


def _is_wanted(cluster: Cluster, container: Container) -> bool:
    known = results_of(cluster, cluster.application(container.application_id), container)
    return known.state in OPEN_STATES if known else container.phase is not COMPLETE


def _is_saving(cluster: Cluster, container: Container) -> bool:
    node = cluster.nodes.get(container.node or "")
    return container.phase is not COMPLETE or (node is not None and container.id in node.unsaved)
