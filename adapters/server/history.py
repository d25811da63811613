"""Keeps the index of the log close to its end, so that no question has to wait while it catches up."""

import asyncio
import logging

from clew.adapters.api.history import GetLogSpan
from clew.adapters.server.service import Service
from clew.core.access.caller import CLEW
from clew.core.errors import ClewError

log = logging.getLogger(__name__)

INDEX_EVERY = 5_000
"""Events. A quiet cluster starts no process for this."""
_LOOK_EVERY = 1.0
_PAUSE_AFTER_FAILURE = 60.0


class History:
    def __init__(self, service: Service) -> None:
        self._service = service

    async def index_for_ever(self) -> None:
        member, indexed = self._service.member, 0
        while True:
            await asyncio.sleep(_LOOK_EVERY)
            if member.caught_up.is_set() and member.cluster.position - indexed >= INDEX_EVERY:
                try:
                    indexed = (await self._service.call(GetLogSpan(), CLEW)).position
                except ClewError as error:
                    log.warning("The log cannot be indexed for now. %s", error)
                    await asyncio.sleep(_PAUSE_AFTER_FAILURE)
