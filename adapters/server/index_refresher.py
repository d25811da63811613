"""Background upkeep of the history: keeps the event index close to the end of the log, and checks the caches.

Without it, the first query after a busy period would have to wait for the indexing.
"""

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
"""The number of new events that triggers indexing. A quiet cluster thus starts no history process."""
CHECK_EVERY = 3_600.0
"""Seconds between checks of the cache files for damage."""
_POLL_EVERY = 1.0
_RETRY_BACKOFF = 60.0


class IndexRefresher:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._indexed = 0

    async def run(self) -> None:
        await asyncio.gather(self._index_periodically(), self._check_periodically())

    async def _index_periodically(self) -> None:
        server = self._service.server
        while True:
            await asyncio.sleep(_POLL_EVERY)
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

    async def _check_periodically(self) -> None:
        """The first check follows the first indexing. The small caches of a short log are checked on opening."""
        clock = asyncio.get_running_loop().time
        due = clock() + CHECK_EVERY
        while not self._indexed and clock() < due:
            await asyncio.sleep(_POLL_EVERY)
        while True:
            try:
                await self._service.call(CheckCaches(), CLEW)
            except ClewError as error:
                log.warning("The caches cannot be checked for now. %s", error)
            # The check may have deleted a damaged index. This triggers its rebuild.
            self._indexed = 0
            await asyncio.sleep(CHECK_EVERY)
