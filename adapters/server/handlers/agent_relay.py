"""Sends a request to an agent and waits for the answer. Agents listen on no port, so it travels with their orders."""

import asyncio
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from clew.adapters.api_contract.requests import AnswerRead
from clew.adapters.server.service import Service
from clew.core.access.caller import Caller
from clew.core.access.decisions import require_agent
from clew.core.nodes.protocol import CleanOrder, ListOrder, ReadOrder, ReadResult
from clew.core.values.units import SECOND

RelayedOrder = ReadOrder | ListOrder | CleanOrder

SILENCE_SECONDS = 3.0
"""A live agent polls again as soon as a poll ends. One that has not for this long is down or cut off."""
_FAILOVER_SECONDS = 10.0
"""How long agents may take to find a new leader."""
_CHECK_SECONDS = 0.5


class AgentRelay:
    def __init__(self, service: Service) -> None:
        self._service, self._server = service, service.server
        self._unsent: dict[str, dict[str, RelayedOrder]] = {}
        self._waiting: dict[tuple[str, str], asyncio.Future[ReadResult]] = {}
        self._open_polls: Counter[str] = Counter()
        self._last_poll: dict[str, float] = {}
        """When each node's last poll ended."""
        service.handle(AnswerRead, self._answer)

    @contextmanager
    def polling(self, node: str) -> Iterator[None]:
        self._open_polls[node] += 1
        try:
            yield
        finally:
            self._open_polls[node] -= 1
            self._last_poll[node] = self._server.runtime.elapsed()

    def is_silent(self, node: str) -> bool:
        """Whether the node's agent has stopped polling. This is known long before the node's timeout."""
        now, since = self._server.runtime.elapsed(), self._server.require_leader().started_at
        last = self._last_poll.get(node, -math.inf)
        due = last + SILENCE_SECONDS if last >= since else since + _FAILOVER_SECONDS
        return not self._open_polls[node] and now >= due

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
        """Returns None if the agent does not answer in time, or is silent."""
        clock = self._server.runtime.elapsed
        deadline, key = clock() + wait_ms / SECOND, (node, order.read_id)
        answered: asyncio.Future[ReadResult] = asyncio.get_running_loop().create_future()
        self._waiting[key] = answered
        self.end_poll(node)
        self._unsent[node][order.read_id] = order
        try:
            while not (answered.done() or self.is_silent(node)) and (left := deadline - clock()) > 0:
                pause_ms = math.ceil(min(left, _CHECK_SECONDS) * SECOND)
                await self._service.watch(pause_ms, lambda: None if answered.done() else order.read_id)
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
