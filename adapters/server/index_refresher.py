"""Keeps the index of the log close to its end, so that no question has to wait for it, and checks the caches."""

import asyncio
import logging
from contextlib import suppress

from clew.adapters.api_contract.history import GetLogSpan
from clew.adapters.history.reader import CheckCaches
from clew.adapters.server.service import Service
from clew.core.access.caller import CLEW
from clew.core.errors import ClewError, UnavailableError

log = logging.getLogger(__name__)

INDEX_EVERY = 5_000
"""Events. A quiet cluster starts no process for this."""
CHECK_EVERY = 3_600.0
"""Seconds."""
_LOOK_EVERY = 1.0
_RETRY_BACKOFF = 60.0


class IndexRefresher:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._indexed = 0

    async def run(self) -> None:
        await asyncio.gather(self._follow_for_ever(), self._check_for_ever())

    async def _follow_for_ever(self) -> None:
        server = self._service.server
        while True:
            await asyncio.sleep(_LOOK_EVERY)
            # A server that is catching up has no position to compare with.
            with suppress(UnavailableError):
                if server.cluster.position - self._indexed >= INDEX_EVERY:
                    await self._index()

    async def _index(self) -> None:
        try:
            self._indexed = (await self._service.call(GetLogSpan(), CLEW)).position
        except ClewError as error:
            log.warning("The log cannot be indexed for now. %s", error)
            await asyncio.sleep(_RETRY_BACKOFF)

    async def _check_for_ever(self) -> None:
        """The first check follows the first indexing. The caches of a shorter log were checked as they were opened."""
        clock = asyncio.get_running_loop().time
        due = clock() + CHECK_EVERY
        while not self._indexed and clock() < due:
            await asyncio.sleep(_LOOK_EVERY)
        while True:
            try:
                await self._service.call(CheckCaches(), CLEW)
            except ClewError as error:
                log.warning("The caches cannot be checked for now. %s", error)
            # If the check has deleted the index, this has it rebuilt.
            self._indexed = 0
            await asyncio.sleep(CHECK_EVERY)
