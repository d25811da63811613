"""Deletes containers' output and files. The leader removes the store's copies, and each agent its node's."""

import asyncio

from clew.adapters.api_contract.cleaning import CleanApplication, CleanReport
from clew.adapters.server.handlers.agent_relay import AgentRelay
from clew.adapters.server.result_removal import ResultRemover
from clew.adapters.server.service import Service
from clew.adapters.store.interface import StoreError
from clew.core.access.caller import Caller
from clew.core.access.decisions import require_modify
from clew.core.applications.events import CleaningOrdered
from clew.core.errors import ConflictError
from clew.core.formats.versions import FIRST_VERSION
from clew.core.nodes.lifecycle import CONNECTED_STATES
from clew.core.nodes.protocol import CleanOrder, ReadResult
from clew.core.values.units import SECOND, plural

CLEANINGS_AT_ONCE = 200
"""How many of an application's nodes are cleaned concurrently. Asking thousands would block the deciding thread."""
_STOP_TIMEOUT = 10 * SECOND
_CLEAN_TIMEOUT = 20 * SECOND


class NodeFileHandlers:
    def __init__(self, service: Service, relay: AgentRelay, remover: ResultRemover) -> None:
        self._service, self._server, self._relay, self._remover = service, service.server, relay, remover
        service.handle(CleanApplication, self._clean)

    async def _clean(self, request: CleanApplication, caller: Caller) -> CleanReport:
        leader = self._server.require_leader()
        app = leader.cluster.application(request.application_id)
        require_modify(leader.cluster, caller, app)
        if app.live:
            raise ConflictError(f"{app.id} is {app.state}. Wait for its end, or kill it first.")
        # An application that has just been killed still has containers for a few seconds.
        await self._service.watch(_STOP_TIMEOUT, lambda: app.id if app.containers else None)
        if app.containers:
            raise ConflictError(f"{app.id} has {plural(len(app.containers), 'container')} still stopping. Try again.")
        if leader.cluster.format_level >= 2:
            leader.record([CleaningOrdered(app.id)], caller.actor)
        store_freed, store_problem = 0, None
        try:
            store_freed = await self._remover.remove(app.id, "They were removed with `clew app clean`.", caller.actor)
        except StoreError as error:
            store_problem = str(error)
        digests = tuple(file.digest for file in app.spec.launch.files)
        results = dict.fromkeys(sorted(app.nodes), ReadResult())
        remaining = iter(results)

        async def clean_remaining() -> None:
            for node in remaining:
                results[node] = await self._clean_node(node, app.id, digests)

        await asyncio.gather(*(clean_remaining() for _ in range(min(len(results), CLEANINGS_AT_ONCE))))
        return CleanReport(
            application_id=app.id,
            freed_bytes=sum(result.freed_bytes for result in results.values()),
            cleaned=[node for node, result in results.items() if result.error is None],
            not_cleaned={node: result.error for node, result in results.items() if result.error is not None},
            store_freed_bytes=store_freed,
            store_problem=store_problem,
        )

    async def _clean_node(self, name: str, application_id: str, digests: tuple[str, ...]) -> ReadResult:
        leader = self._server.require_leader()
        node = leader.cluster.nodes.get(name)
        if node is None:
            return ReadResult(error="It has been removed from the cluster.")
        if node.state not in CONNECTED_STATES:
            return ReadResult(error=f"It is {node.state}. Try again when its agent is back.")
        if leader.engine.volatile.agent_versions.get(name) == FIRST_VERSION:
            return ReadResult(error=f"Its agent is Clew {FIRST_VERSION}, which cannot do this. Upgrade the agent.")
        order = CleanOrder(read_id=self._server.runtime.random(8).hex(), application_id=application_id, digests=digests)
        result = await self._relay.ask(name, order, _CLEAN_TIMEOUT)
        return result or ReadResult(error="Its agent did not answer in time, and may still be deleting. Try again.")
