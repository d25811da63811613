"""Sends a request to an agent and waits for the answer. Agents listen on no port, so it travels with their orders."""

import asyncio

from clew.adapters.api_contract.requests import AnswerRead
from clew.adapters.server.service import Service
from clew.core.access.caller import Caller
from clew.core.access.decisions import require_agent
from clew.core.nodes.protocol import CleanOrder, ReadOrder, ReadResult

RelayedOrder = ReadOrder | CleanOrder


class AgentRelay:
    def __init__(self, service: Service) -> None:
        self._service, self._server = service, service.server
        self._unsent: dict[str, dict[str, RelayedOrder]] = {}
        self._waiting: dict[tuple[str, str], asyncio.Future[ReadResult]] = {}
        service.handle(AnswerRead, self._answer)

    def end_poll(self, node: str) -> None:
        """Answer the node's open poll now, or its next poll at once if none is open."""
        self._unsent.setdefault(node, {})
        self._server.watchers.wake([node])

    def is_due(self, node: str) -> bool:
        """Whether the node's poll must be answered without waiting."""
        return node in self._unsent

    def take(self, node: str) -> list[RelayedOrder]:
        return list(self._unsent.pop(node, {}).values())

    async def ask(self, node: str, order: RelayedOrder, wait_ms: int) -> ReadResult | None:
        """Returns None if the agent does not answer in time."""
        key = (node, order.read_id)
        answered: asyncio.Future[ReadResult] = asyncio.get_running_loop().create_future()
        self._waiting[key] = answered
        self.end_poll(node)
        self._unsent[node][order.read_id] = order
        try:
            await self._service.watch(wait_ms, lambda: None if answered.done() else order.read_id)
        finally:
            del self._waiting[key]
            self._unsent.get(node, {}).pop(order.read_id, None)
        return answered.result() if answered.done() else None

    async def _answer(self, request: AnswerRead, caller: Caller) -> None:
        require_agent(caller, request.node)
        self._server.require_leader()
        answered = self._waiting.get((request.node, request.read_id))
        if answered and not answered.done():
            answered.set_result(request.result)
            self._server.watchers.wake([request.read_id])
