"""Reads and deletes containers' output and files. They stay on their nodes, so the leader asks the agents."""

import asyncio

from clew.adapters.api_contract.cleaning import CleanApplication, CleanReport
from clew.adapters.api_contract.requests import MAX_READ_BYTES, MAX_WAIT_MS, ReadOutput
from clew.adapters.server.handlers.agent_relay import AgentRelay
from clew.adapters.server.service import Service
from clew.core.access.caller import Caller
from clew.core.access.decisions import require_modify
from clew.core.applications.events import CleaningOrdered
from clew.core.applications.reports import viewable
from clew.core.containers.lifecycle import COMPLETE, GRANTED
from clew.core.errors import ConflictError, NotFoundError, UnavailableError
from clew.core.formats.versions import FIRST_VERSION
from clew.core.nodes.lifecycle import CONNECTED_STATES
from clew.core.nodes.protocol import Chunk, CleanOrder, ReadOrder, ReadResult, Stream
from clew.core.values import limits
from clew.core.values.units import FOREVER, SECOND, plural

SHARED_READ_BYTES = 8 * 2**20
"""Reads pass through the leader's memory, so all the open ones share this budget."""
MIN_READ_BYTES = 2**15
CLEANINGS_AT_ONCE = 200
"""How many of an application's nodes are cleaned concurrently. Asking thousands would block the deciding thread."""
_ANSWER_TIMEOUT = 5 * SECOND
_STOP_TIMEOUT = 10 * SECOND
_CLEAN_TIMEOUT = 20 * SECOND


class NodeFileHandlers:
    def __init__(self, service: Service, relay: AgentRelay) -> None:
        self._service, self._server, self._relay = service, service.server, relay
        self._open_reads = 0
        service.handle(ReadOutput, self._read)
        service.handle(CleanApplication, self._clean)

    async def _read(self, request: ReadOutput, caller: Caller) -> Chunk:
        cluster = self._server.require_leader().cluster
        container = cluster.container(request.container_id)
        viewable(self._service.view(caller), container.application_id)
        limits.require_range(request.offset, "The offset", 0, FOREVER)
        limits.require_range(request.limit, "The number of bytes", 1, MAX_READ_BYTES)
        limits.require_length(request.path, "The path", limits.MAX_URL)
        wait_ms = min(max(request.wait_ms, 0), MAX_WAIT_MS - _ANSWER_TIMEOUT)
        if container.phase is GRANTED:
            await self._service.watch(wait_ms, lambda: container.application_id if container.phase is GRANTED else None)
            return Chunk()
        if container.phase is COMPLETE and not container.started and request.stream is not Stream.FILE:
            return Chunk(at_end=True)
        node = cluster.nodes.get(container.node or "")
        if node is None:
            raise NotFoundError(f"The output of {container.id} was on {container.node}, which has been removed.")
        if node.state not in CONNECTED_STATES:
            raise ConflictError(
                f"The output of {container.id} is on {node.name}, which is {node.state}. Start its agent."
            )
        order = ReadOrder(
            read_id=self._server.runtime.random(8).hex(),
            container_id=container.id,
            stream=request.stream,
            path=request.path,
            offset=request.offset,
            limit=min(request.limit, max(MIN_READ_BYTES, SHARED_READ_BYTES // (self._open_reads + 1))),
            wait_ms=wait_ms,
        )
        self._open_reads += 1
        try:
            result = await self._relay.ask(node.name, order, wait_ms + _ANSWER_TIMEOUT)
        finally:
            self._open_reads -= 1
        if result is None:
            raise UnavailableError(f"The agent of {node.name}, which has the output, does not answer.")
        if result.error is not None:
            raise NotFoundError(result.error)
        return result.chunk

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
