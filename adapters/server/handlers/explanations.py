"""Completes `why` for an application that has ended. What it waited for is in the log's index, not in the state."""

import asyncio

from msgspec.structs import replace

from clew.adapters.api_contract.history import ListWaits
from clew.adapters.server.service import Service
from clew.core.access.caller import Caller
from clew.core.applications.lifecycle import LIVE_STATES
from clew.core.errors import UnavailableError
from clew.core.scheduling.reasons import Reason
from clew.core.scheduling.why import Explain, Explanation

_INDEX_TIMEOUT = 4.0
"""In seconds. A client waits six for the reply, and building the index of a long log takes minutes."""
_NOT_INDEXED = Reason(
    "not_indexed", "What it waited for is not known yet: the index of the log is not ready. Try again."
)


class ExplanationHandlers:
    def __init__(self, service: Service) -> None:
        self._service = service
        service.handle(Explain, self._explain)

    async def _explain(self, request: Explain, caller: Caller) -> Explanation:
        service = self._service
        explanation = await service.answer_from_state(request, caller)
        if explanation.state in LIVE_STATES:
            return explanation
        # The index is built from the log, so the application's end must be there first.
        if service.server.leader:
            await service.server.leader.wait_until_durable()
        try:
            async with asyncio.timeout(_INDEX_TIMEOUT):
                waits = await service.call(ListWaits(explanation.application_id), caller)
        except (TimeoutError, UnavailableError):
            waits = [_NOT_INDEXED]
        return replace(explanation, waits=waits)
