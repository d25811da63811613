"""A server's parts, put together. Nothing here touches a socket."""

import asyncio

from clew.adapters.history.timeline import Timeline
from clew.adapters.server.agents import Agents
from clew.adapters.server.files import Files
from clew.adapters.server.history import History
from clew.adapters.server.member import Member
from clew.adapters.server.reception import Reception
from clew.adapters.server.service import Service
from clew.adapters.server.submissions import Submissions
from clew.adapters.server.tokens import Tokens


class Assembly:
    def __init__(self, member: Member, timeline: Timeline) -> None:
        self.member = member
        self.service = service = Service(member, timeline)
        self.files = Files(service)
        self.submissions = Submissions(service, self.files)
        self._reception = Reception(member, self.submissions, self.files)
        Agents(service)
        Tokens(service)
        History(service)

    async def run(self) -> None:
        """Until the member is stopped."""
        sweeping = asyncio.create_task(self.files.sweep_for_ever())
        receiving = asyncio.create_task(self._reception.run())
        # A leader that had stopped hearing producers must not go on as if all were well.
        receiving.add_done_callback(lambda task: task.cancelled() or (task.exception() and self.member.stop()))
        try:
            await self.member.run()
        finally:
            self.member.stop()
            sweeping.cancel()
            await receiving
