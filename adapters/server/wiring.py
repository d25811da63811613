"""A server's parts, put together. Nothing here touches a socket."""

import asyncio

from clew.adapters.history.reader import HistoryReader
from clew.adapters.server.handlers.agents import Agents
from clew.adapters.server.handlers.files import Files
from clew.adapters.server.handlers.status import Status
from clew.adapters.server.handlers.submissions import Submissions
from clew.adapters.server.handlers.tokens import Tokens
from clew.adapters.server.handlers.upgrades import Upgrades
from clew.adapters.server.index_refresher import History
from clew.adapters.server.request_consumer import Reception
from clew.adapters.server.server import Member
from clew.adapters.server.service import Service


class Assembly:
    def __init__(self, member: Member, historian: HistoryReader) -> None:
        self.server = member
        self.service = service = Service(member, historian)
        self.files = Files(service)
        self.submissions = Submissions(service, self.files)
        self._reception = Reception(member, self.submissions, self.files)
        Agents(service)
        Status(service)
        Tokens(service)
        Upgrades(service)
        self._history = History(service)

    async def run(self) -> None:
        """Until the member is stopped."""
        chores = [asyncio.create_task(chore) for chore in (self.files.sweep_for_ever(), self._history.index_for_ever())]
        receiving = asyncio.create_task(self._reception.run())
        try:
            await self.server.run()
        finally:
            self.server.stop()
            for chore in chores:
                chore.cancel()
            # It is not cancelled, since a thread may be using its connection.
            await receiving
