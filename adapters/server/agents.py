"""The leader's side of the agents' calls. Agents listen on no port, so reads of output travel with their orders."""

import asyncio

from msgspec import json
from msgspec.structs import replace

from clew.adapters.api.requests import MAX_WAIT_MS, GetOrders
from clew.adapters.server.credentials import token_for
from clew.adapters.server.node_files import NodeFiles
from clew.adapters.server.relay import Relay
from clew.adapters.server.service import Service
from clew.core.access.caller import Caller
from clew.core.access.rules import require_agent
from clew.core.applications.asks import Purpose
from clew.core.applications.state import Application
from clew.core.containers.state import Container
from clew.core.errors import ConflictError
from clew.core.nodes.commands import RegisterNode, ReportNode, served_node
from clew.core.nodes.lifecycle import PRESENT
from clew.core.nodes.orders import orders_for
from clew.core.nodes.protocol import USUAL_WAIT_MS, CleanOrder, NodeDescription, Orders, ReadOrder
from clew.core.units import SECOND

_IDLE_POLLS_A_SECOND = 500
_RIVAL_PATIENCE_SECONDS = 1.5


class Agents:
    def __init__(self, service: Service) -> None:
        self._service, self._member = service, service.member
        self._longest_poll_ms = min(MAX_WAIT_MS, self._member.settings.node_timeout_ms // 3)
        self._relay = Relay(service)
        self._polls: dict[str, int] = {}
        service.handle(RegisterNode, self._register)
        service.handle(GetOrders, self._orders)
        service.handle(ReportNode, self._report)
        NodeFiles(service, self._relay)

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
        self._relay.end_poll(name)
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
            lambda: node.name if node.changed <= request.after and not self._relay.is_due(node.name) else None,
        )
        cluster = leader.cluster
        served_node(cluster, caller, request.node, request.instance)
        relayed = self._relay.take(node.name)
        return Orders(
            cluster_id=cluster.id,
            epoch=cluster.epoch,
            position=cluster.position,
            containers=orders_for(cluster, node, self._secrets) if node.changed > request.after else None,
            reads=tuple(order for order in relayed if isinstance(order, ReadOrder)),
            cleanings=tuple(order for order in relayed if isinstance(order, CleanOrder)),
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
