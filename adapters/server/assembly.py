"""A server's parts, put together. Nothing here touches a socket."""

import asyncio

from clew.adapters.history.timeline import Historian
from clew.adapters.server.agents import Agents
from clew.adapters.server.files import Files
from clew.adapters.server.history import History
from clew.adapters.server.member import Member
from clew.adapters.server.reception import Reception
from clew.adapters.server.service import Service
from clew.adapters.server.status import Status
from clew.adapters.server.submissions import Submissions
from clew.adapters.server.tokens import Tokens
from clew.adapters.server.upgrades import Upgrades


class Assembly:
    def __init__(self, member: Member, historian: Historian) -> None:
        self.member = member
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
            await self.member.run()
        finally:
            self.member.stop()
            for chore in chores:
                chore.cancel()
            # It is not cancelled, since a thread may be using its connection.
            await receiving
