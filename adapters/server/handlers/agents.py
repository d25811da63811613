"""Handles the agents' calls: registration, long polls for orders, and status reports."""

import asyncio

from msgspec.structs import replace

from clew.adapters.api_contract.requests import MAX_WAIT_MS, GetOrders
from clew.adapters.server.credentials import token_for
from clew.adapters.server.handlers.agent_relay import AgentRelay
from clew.adapters.server.handlers.node_files import NodeFileHandlers
from clew.adapters.server.handlers.result_reads import ResultReads
from clew.adapters.server.handlers.result_saving import explain_missing_results
from clew.adapters.server.keys import KeyFileError
from clew.adapters.server.leader import Leader
from clew.adapters.server.result_removal import ResultRemover
from clew.adapters.server.service import Service
from clew.core.access.caller import Caller
from clew.core.access.decisions import require_agent
from clew.core.applications.asks import Purpose
from clew.core.applications.state import Application
from clew.core.containers.lifecycle import LAUNCHING
from clew.core.containers.state import Container
from clew.core.errors import NodeNotFoundError
from clew.core.nodes.agent_order_reports import OrdersPage, launching, orders_for, paged_orders
from clew.core.nodes.commands import RegisterNode, ReportNode, duplicate_agent_error, require_current_agent
from clew.core.nodes.decisions import fail_launch
from clew.core.nodes.lifecycle import CONNECTED_STATES
from clew.core.nodes.protocol import (
    DEFAULT_POLL_WAIT_MS,
    REPORT_EVERY_MS,
    CleanOrder,
    ListOrder,
    Orders,
    ReadOrder,
)
from clew.core.nodes.state import Node
from clew.core.values import limits
from clew.core.values.units import SECOND

# Budgets for the whole cluster. The more nodes there are, the less often each is told to call, so that routine calls
# from thousands of them cannot saturate the deciding thread.
IDLE_POLLS_A_SECOND = 500
ROUTINE_REPORTS_A_SECOND = 200
_LIVENESS_CHECK_SECONDS = 1.5


class AgentHandlers:
    def __init__(self, service: Service, remover: ResultRemover) -> None:
        self._service, self._server = service, service.server
        self._longest_poll_ms = min(MAX_WAIT_MS, self._server.settings.node_timeout_ms // 3)
        self._relay = AgentRelay(service)
        self._polls: dict[str, int] = {}
        """How many polls each node has made."""
        self._sessions: dict[str, str] = {}
        """The session of each node's current agent. Agents on copies of one work directory differ only in this."""
        self._epoch = 0
        service.handle(RegisterNode, self._register)
        service.handle(GetOrders, self._orders)
        service.handle(ReportNode, self._report)
        NodeFileHandlers(service, self._relay, remover)
        ResultReads(service, self._relay)

    def _require_leader(self) -> Leader:
        leader = self._server.require_leader()
        if leader.cluster.epoch != self._epoch:
            self._epoch, self._sessions = leader.cluster.epoch, {}
        return leader

    async def _register(self, request: RegisterNode, caller: Caller) -> None:
        description = request.description
        require_agent(caller, description.name)
        node = self._require_leader().cluster.nodes.get(description.name)
        if node and node.state in CONNECTED_STATES:
            same_session = request.session and request.session == self._sessions.get(node.name)
            if not same_session or node.description.instance != description.instance:
                await self._require_old_agent_gone(description.name)
        leader = self._require_leader()
        if leader.cluster.format_level > 1:
            description = replace(description, version=caller.version)
        else:
            description = replace(description, version=None, features=(), rpc_port=None, shuffle_port=None)
        self._service.execute(RegisterNode(description), caller)
        self._sessions[description.name] = request.session
        leader.engine.volatile.agent_versions[description.name] = caller.version

    async def _require_old_agent_gone(self, name: str) -> None:
        """End the node's open poll, and wait. If another poll arrives, its agent is alive and keeps the name."""
        self._relay.end_poll(name)
        polls = self._polls.get(name)
        await asyncio.sleep(_LIVENESS_CHECK_SECONDS)
        if self._polls.get(name) != polls:
            raise duplicate_agent_error(name)

    def _node_for(self, leader: Leader, request: GetOrders, caller: Caller) -> Node:
        node = require_current_agent(leader.cluster, caller, request.node, request.instance)
        if self._sessions.setdefault(node.name, request.session) != request.session:
            raise duplicate_agent_error(node.name)
        return node

    async def _orders(self, request: GetOrders, caller: Caller) -> Orders:
        server = self._server
        limits.require_count(request.awaited, "awaited applications")
        leader = self._require_leader()
        node = self._node_for(leader, request, caller)
        leader.engine.volatile.last_heartbeat[node.timer] = server.runtime.now()
        leader.engine.volatile.agent_versions[node.name] = caller.version
        if node.description.version != caller.version and leader.cluster.format_level > 1:
            # The node registered before the upgrade, when the log could not hold its version or its features.
            raise NodeNotFoundError(f"{node.name} must register again, because the cluster was upgraded.")
        self._polls[node.name] = self._polls.get(node.name, 0) + 1
        poll_ms = min(
            max(DEFAULT_POLL_WAIT_MS, len(self._polls) * SECOND // IDLE_POLLS_A_SECOND), self._longest_poll_ms
        )
        with self._relay.polling(node.name):
            await self._service.watch(
                min(request.wait_ms, poll_ms),
                lambda: node.name if node.changed <= request.after and not self._relay.is_due(node.name) else None,
            )
        cluster = leader.cluster
        node = self._node_for(leader, request, caller)
        page = self._page(leader, node, request) if node.changed > request.after else None
        relayed = self._relay.take(node.name)
        busy_nodes = min(len(self._polls), len(cluster.containers))
        return Orders(
            cluster_id=cluster.id,
            epoch=cluster.epoch,
            position=cluster.position,
            containers=page.containers if page else None,
            launches=page.launches if page else (),
            more_after=page.more_after if page else None,
            reads=tuple(order for order in relayed if isinstance(order, ReadOrder)),
            cleanings=tuple(order for order in relayed if isinstance(order, CleanOrder)),
            listings=tuple(order for order in relayed if isinstance(order, ListOrder)),
            time=server.runtime.now(),
            ended=tuple(each for each in request.awaited if each not in cluster.applications),
            next_wait_ms=poll_ms,
            report_every_ms=max(REPORT_EVERY_MS, busy_nodes * SECOND // ROUTINE_REPORTS_A_SECOND),
        )

    def _page(self, leader: Leader, node: Node, request: GetOrders) -> OrdersPage:
        def build() -> OrdersPage:
            if request.paged:
                return paged_orders(leader.cluster, node, request.after, self._environment, self._token)
            return OrdersPage(orders_for(leader.cluster, node, self._secrets), (), None)

        try:
            return build()
        except KeyFileError:
            self._fail_unreadable_launches(leader, node)
            return build()

    def _fail_unreadable_launches(self, leader: Leader, node: Node) -> None:
        """Fail each launch whose environment cannot be decrypted, so that the node still gets its other orders."""
        cluster = leader.cluster
        for container in launching(cluster, node):
            try:
                if container.phase is LAUNCHING:
                    self._environment(cluster.applications[container.application_id], container)
            except KeyFileError as error:
                reason = f"The environment of {container.id} cannot be read. {error}"
                leader.record(fail_launch(cluster, container, reason, self._server.runtime.now()))

    def _secrets(self, app: Application, container: Container) -> dict[str, str]:
        return self._environment(app, container) | self._token(app, container)

    def _environment(self, app: Application, container: Container) -> dict[str, str]:
        sealed, owner = (container.sealed_env, container.id) if container.launch else (app.sealed_env, app.id)
        return self._server.keys.unseal_env(sealed, owner)

    def _token(self, app: Application, container: Container) -> dict[str, str]:
        subject = container.attempt_id if container.purpose is Purpose.MASTER else container.id
        return {"CLEW_TOKEN": token_for(self._server.keys, self._server.cluster.id, subject)}

    async def _report(self, request: ReportNode, caller: Caller) -> None:
        leader = self._server.require_leader()
        self._service.execute(explain_missing_results(request, self._server.store is not None), caller)
        node, live, running = leader.cluster.nodes[request.node], leader.engine.volatile, leader.cluster.containers
        for status in request.status.containers:
            if status.container_id in node.containers:
                live.memory_mb[status.container_id] = status.memory_mb, status.peak_memory_mb
                if status.cpu_ms is not None:
                    live.cpu_ms[status.container_id] = status.cpu_ms
        if len(live.memory_mb) > 2 * len(running) + 1000:
            live.memory_mb = {each: use for each, use in live.memory_mb.items() if each in running}
            live.cpu_ms = {each: used for each, used in live.cpu_ms.items() if each in running}
