"""Runs a scenario against a leader with no sockets, whose clock the scenario can move forward."""

import asyncio

from clew.adapters.history.caches import Caches
from clew.adapters.history.reader import InProcessReader
from clew.adapters.log.urls import open_log
from clew.adapters.server.keys import Keys
from clew.adapters.server.runtime import ServerRuntime
from clew.adapters.server.server import Server
from clew.adapters.server.settings import ServerSettings
from clew.adapters.server.wiring import ServerParts
from clew.core.access.caller import Caller

ANN = Caller("ann")


class FastForwardRuntime(ServerRuntime):
    ahead = 0

    def wall(self):
        return super().wall() + self.ahead

    def uptime(self):
        return super().uptime() + self.ahead


def serve(tmp_path, scenario, **settings):
    async def main():
        server = Server(log, caches, lambda is_new: Keys([bytes(32)]), runtime, ServerSettings(**settings), url="here")
        parts = ServerParts(server, InProcessReader(log, caches))
        running = asyncio.create_task(parts.run())
        await server.caught_up.wait()
        try:
            await scenario(parts, runtime)
        finally:
            server.stop()
            await running

    log, runtime = open_log(f"sqlite:///{tmp_path / 'events.db'}", create=True), FastForwardRuntime()
    caches = Caches(tmp_path, log)
    asyncio.run(main())
    for each in (caches, runtime, log):
        each.close()
