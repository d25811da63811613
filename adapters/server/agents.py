"""The leader's side of the agents' calls. Agents listen on no port, so reads of output travel with their orders."""

import asyncio

from msgspec import json
from msgspec.structs import replace

from clew.adapters.api.requests import MAX_READ_BYTES, MAX_WAIT_MS, AnswerRead, GetOrders, ReadOutput
from clew.adapters.server.credentials import token_for
from clew.adapters.server.service import Service
from clew.core import limits
from clew.core.access.caller import Caller
from clew.core.access.rules import require_agent
from clew.core.applications.asks import Purpose
from clew.core.applications.reports import viewable
from clew.core.applications.state import Application
from clew.core.containers.lifecycle import COMPLETE, GRANTED
from clew.core.containers.state import Container
from clew.core.errors import ConflictError, NotFoundError, UnavailableError
from clew.core.nodes.commands import RegisterNode, ReportNode, served_node
from clew.core.nodes.lifecycle import PRESENT
from clew.core.nodes.orders import orders_for
from clew.core.nodes.protocol import USUAL_WAIT_MS, Chunk, NodeDescription, Orders, ReadOrder, ReadResult, Stream
from clew.core.units import FOREVER, SECOND

_IDLE_POLLS_A_SECOND = 500
_ANSWER_PATIENCE = 5 * SECOND
_RIVAL_PATIENCE_SECONDS = 1.5


class Agents:
    def __init__(self, service: Service) -> None:
        self._service, self._member = service, service.member
        self._longest_poll_ms = min(MAX_WAIT_MS, self._member.settings.node_timeout_ms // 3)
        self._unsent: dict[str, dict[str, ReadOrder]] = {}
        self._readers: dict[tuple[str, str], asyncio.Future[ReadResult]] = {}
        self._polls: dict[str, int] = {}
        service.handle(RegisterNode, self._register)
        service.handle(GetOrders, self._orders)
        service.handle(ReportNode, self._report)
        service.handle(ReadOutput, self._read)
        service.handle(AnswerRead, self._answer)

    async def _register(self, request: RegisterNode, caller: Caller) -> None:
        offer = request.description
        require_agent(caller, offer.name)
        node = self._member.leading().cluster.nodes.get(offer.name)
        if node and node.state in PRESENT and node.description.instance != offer.instance:
            await self._require_silent(offer.name)
        self._register_with_version(offer, caller)

    def _register_with_version(self, offer: NodeDescription, caller: Caller) -> None:
        leader = self._member.leading()
        version = caller.version if leader.cluster.format_level > 1 else None
        self._service.execute(RegisterNode(replace(offer, version=version)), caller)
        leader.engine.live.agent_versions[offer.name] = caller.version

    async def _require_silent(self, name: str) -> None:
        """An agent that is alive answers the end of its poll with another, so ending it finds out."""
        self._unsent.setdefault(name, {})
        self._member.watchers.wake([name])
        polls = self._polls.get(name)
        await asyncio.sleep(_RIVAL_PATIENCE_SECONDS)
        if self._polls.get(name) != polls:
            raise ConflictError(f'Another agent serves as "{name}". Give this one a name of its own with --name.')

    async def _orders(self, request: GetOrders, caller: Caller) -> Orders:
        member = self._member
        leader = member.leading()
        node = served_node(leader.cluster, caller, request.node, request.instance)
        leader.engine.live.heard[node.timer] = member.around.now()
        leader.engine.live.agent_versions[node.name] = caller.version
        if node.description.version != caller.version and leader.cluster.format_level > 1:
            # The node registered before the upgrade, when the log could not hold its agent's version.
            self._register_with_version(node.description, caller)
        self._polls[node.name] = self._polls.get(node.name, 0) + 1
        # Thousands of idle nodes would fill this thread with their polls, so the more there are, the longer each waits.
        poll_ms = min(max(USUAL_WAIT_MS, len(self._polls) * SECOND // _IDLE_POLLS_A_SECOND), self._longest_poll_ms)
        await self._service.watch(
            min(request.wait_ms, poll_ms),
            lambda: node.name if node.changed <= request.after and node.name not in self._unsent else None,
        )
        cluster = leader.cluster
        served_node(cluster, caller, request.node, request.instance)
        return Orders(
            cluster_id=cluster.id,
            epoch=cluster.epoch,
            position=cluster.position,
            containers=orders_for(cluster, node, self._secrets) if node.changed > request.after else None,
            reads=tuple(self._unsent.pop(node.name, {}).values()),
            next_wait_ms=poll_ms,
        )

    def _secrets(self, app: Application, container: Container) -> dict[str, str]:
        keys = self._member.keys
        sealed, owner = (container.sealed_env, container.id) if container.launch else (app.sealed_env, app.id)
        env = json.decode(keys.unseal(sealed, owner), type=dict[str, str]) if sealed else {}
        subject = container.attempt_id if container.purpose is Purpose.MASTER else container.id
        return env | {"CLEW_TOKEN": token_for(keys, self._member.cluster.id, subject)}

    async def _report(self, request: ReportNode, caller: Caller) -> None:
        leader = self._member.leading()
        self._service.execute(request, caller)
        node, live, running = leader.cluster.nodes[request.node], leader.engine.live, leader.cluster.containers
        for status in request.status.containers:
            if status.container_id in node.containers:
                live.memory_mb[status.container_id] = status.memory_mb, status.peak_memory_mb
                if status.cpu_ms is not None:
                    live.cpu_ms[status.container_id] = status.cpu_ms
        if len(live.memory_mb) > 2 * len(running) + 1000:
            live.memory_mb = {each: use for each, use in live.memory_mb.items() if each in running}
            live.cpu_ms = {each: used for each, used in live.cpu_ms.items() if each in running}

    async def _read(self, request: ReadOutput, caller: Caller) -> Chunk:
        cluster = self._member.leading().cluster
        container = cluster.container(request.container_id)
        viewable(self._service.view(caller), container.application_id)
        limits.require_range(request.offset, "The offset", 0, FOREVER)
        limits.require_range(request.limit, "The number of bytes", 1, MAX_READ_BYTES)
        limits.require_length(request.path, "The path", limits.MAX_URL)
        wait_ms = min(max(request.wait_ms, 0), MAX_WAIT_MS - _ANSWER_PATIENCE)
        if container.phase is GRANTED:
            await self._service.watch(wait_ms, lambda: container.application_id if container.phase is GRANTED else None)
            return Chunk()
        if container.phase is COMPLETE and not container.started and request.stream is not Stream.FILE:
            return Chunk(at_end=True)
        node = cluster.node(container.node or "")
        if node.state not in PRESENT:
            raise ConflictError(
                f"The output of {container.id} is on {node.name}, which is {node.state}. Start its agent."
            )
        order = ReadOrder(
            read_id=self._member.around.random(8).hex(),
            container_id=container.id,
            stream=request.stream,
            path=request.path,
            offset=request.offset,
            limit=request.limit,
            wait_ms=wait_ms,
        )
        result = await self._relay(node.name, order)
        if result.error is not None:
            raise NotFoundError(result.error)
        return result.chunk

    async def _relay(self, node: str, order: ReadOrder) -> ReadResult:
        member, key = self._member, (node, order.read_id)
        answered: asyncio.Future[ReadResult] = asyncio.get_running_loop().create_future()
        self._readers[key] = answered
        self._unsent.setdefault(node, {})[order.read_id] = order
        member.watchers.wake([node])
        try:
            await self._service.watch(
                order.wait_ms + _ANSWER_PATIENCE, lambda: None if answered.done() else order.read_id
            )
        finally:
            del self._readers[key]
            self._unsent.get(node, {}).pop(order.read_id, None)
        if not answered.done():
            raise UnavailableError(f"The agent of {node}, which has the output, does not answer.")
        return answered.result()

    async def _answer(self, request: AnswerRead, caller: Caller) -> None:
        require_agent(caller, request.node)
        self._member.leading()
        answered = self._readers.get((request.node, request.read_id))
        if answered and not answered.done():
            answered.set_result(request.result)
            self._member.watchers.wake([request.read_id])
