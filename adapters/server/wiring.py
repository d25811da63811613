"""Constructs a server's handlers and background tasks. Nothing here opens a socket."""

import asyncio

from clew.adapters.history.reader import HistoryReader
from clew.adapters.server.handlers.agents import AgentHandlers
from clew.adapters.server.handlers.explanations import ExplanationHandlers
from clew.adapters.server.handlers.files import FileStore
from clew.adapters.server.handlers.reruns import RerunHandler
from clew.adapters.server.handlers.result_saving import ResultHandlers
from clew.adapters.server.handlers.schedules import ScheduleHandlers
from clew.adapters.server.handlers.status import StatusHandlers
from clew.adapters.server.handlers.submissions import SubmissionHandlers
from clew.adapters.server.handlers.tokens import TokenHandlers
from clew.adapters.server.handlers.upgrades import UpgradeHandlers
from clew.adapters.server.index_refresher import IndexRefresher
from clew.adapters.server.request_consumer import RequestConsumer
from clew.adapters.server.result_removal import ResultRemover
from clew.adapters.server.schedule_keys import ScheduleReencryption
from clew.adapters.server.schedule_runner import ScheduleRunner
from clew.adapters.server.server import Server
from clew.adapters.server.service import Service


class ServerParts:
    def __init__(self, server: Server, history: HistoryReader) -> None:
        self.server = server
        self.service = service = Service(server, history)
        self.files = FileStore(service)
        self.submissions = SubmissionHandlers(service, self.files)
        reruns = RerunHandler(service, self.submissions, self.files)
        schedules = ScheduleHandlers(service, self.submissions, self.files)
        self._schedule_tasks = ScheduleRunner(server, schedules, self.files), ScheduleReencryption(server)
        self._request_consumer = RequestConsumer(server, self.submissions, reruns, schedules, self.files)
        self._results, self._remover = ResultHandlers(service), ResultRemover(service)
        AgentHandlers(service, self._remover)
        ExplanationHandlers(service)
        StatusHandlers(service)
        TokenHandlers(service)
        UpgradeHandlers(service)
        self._index_refresher = IndexRefresher(service)

    async def run(self) -> None:
        """Run the server and its background tasks until `Server.stop` is called."""
        upkeep = (
            self.files.sweep_periodically(),
            self._index_refresher.run(),
            self._results.check_store_periodically(),
            self._remover.expire_periodically(),
        )
        background = [asyncio.create_task(each) for each in upkeep]
        background += [asyncio.create_task(each.run()) for each in self._schedule_tasks]
        consuming = asyncio.create_task(self._request_consumer.run())
        try:
            await self.server.run()
        finally:
            self.server.stop()
            for task in background:
                task.cancel()
            # The consumer stops by itself. Cancelling it is unsafe, since a pool thread may be using its connection.
            await consuming
