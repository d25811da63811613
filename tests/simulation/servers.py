"""Real servers in simulated processes, and the unreliable network over which they are called."""

import asyncio
from contextlib import suppress
from typing import NamedTuple

from clew.adapters.history.caches import Caches
from clew.adapters.history.reader import InProcessReader
from clew.adapters.home import MemoryHomeFiles
from clew.adapters.server.keys import Keys
from clew.adapters.server.long_polls import EVERYTHING
from clew.adapters.server.runtime import ProbeReply
from clew.adapters.server.server import Server
from clew.adapters.server.settings import ServerSettings
from clew.adapters.server.wiring import ServerParts
from clew.adapters.store.folder import FolderStore
from clew.core.errors import ClewError, NotLeaderError, UnavailableError
from clew.core.values.clock import Clock
from tests.simulation.log import WouldBlock

START = 1_700_000_000_000
KEY = bytes(32)
_REPLY_TIMEOUT = 12


class _Reply(NamedTuple):
    value: object = None
    position: int = 0
    cluster_id: str = ""


class ServerHost:
    """A simulated machine that runs a server. It also acts as that server's `ServerRuntime`."""

    def __init__(self, world, url, settings: ServerSettings):
        self.url, self.skew, self.boot_id, self._home_files = url, 0, "boot", MemoryHomeFiles()
        self._world, self._settings, self._faults = world, settings, world.faults
        self.start()

    def start(self):
        self.process = self._world.loop.process()
        self.running = self.process.spawn(self.assemble().run())

    def assemble(self):
        log, self.clock = self._world.log, Clock(self.wall, self.uptime)
        caches = Caches(self._world.folder / self.url, log)
        self._world.closing.callback(caches.close)
        # Checked tokens are cached with their keys, so a method of this object would keep every world alive.
        keys = Keys([KEY], self._faults.random.randbytes)
        store = FolderStore(self._world.folder / "store", create=True) if self._world.results.enabled else None
        self.server = Server(
            log,
            caches,
            lambda is_new: keys,
            self,
            self._settings,
            url=self.url,
            home_files=self._home_files,
            store=store,
        )
        self.parts = ServerParts(self.server, InProcessReader(log, caches))
        return self.parts

    @property
    def is_up(self):
        return self.process.alive and not self.running.done()

    def now(self):
        return self.clock.now()

    def wall(self):
        return START + self.uptime() + self.skew

    def uptime(self):
        return int(self.elapsed() * 1000)

    def elapsed(self):
        return self._world.loop.time()

    def random(self, count):
        return self._faults.random.randbytes(count)

    async def run_blocking(self, work):
        await asyncio.sleep(self._faults.delay("slow log"))
        try:
            result = work()
        except WouldBlock as read:
            await self._world.log.appended.wait(EVERYTHING, read.seconds)
            return read.reader.read()
        await asyncio.sleep(self._faults.delay("slow log"))
        return result

    async def probe(self, url, introduction):
        other = self._world.servers[url]
        if other.process.paused or self._faults.happens("request lost"):
            await asyncio.sleep(0.5)
            return ProbeReply()
        if not other.is_up:
            return ProbeReply()
        return ProbeReply(other.server.answer_probe(introduction), other.server.signed_time() or "")

    async def serve(self, request, token, seen, answer):
        """Handle a request as the HTTP API does."""
        service, process = self.parts.service, self.process
        try:
            cluster_id = self.server.cluster.id
            await service.wait_for_position(seen.position if seen.cluster_id == cluster_id else 0)
            reply = await service.reply(request, service.authenticate(token))
            outcome = _Reply(reply.value, reply.position, cluster_id)
            assert outcome.position <= len(self._world.log.values), f"The reply to {request} left before its commit."
        except ClewError as error:
            outcome = error
        if process.alive and not self._faults.happens("reply lost"):
            await asyncio.sleep(self._faults.delay("message late"))
            if not answer.done():
                answer.set_result(outcome)


class SimulatedClient:
    """Like the real client, it follows redirects, and never accepts a state older than one that it has seen."""

    def __init__(self, world, token):
        self._world, self._faults, self._token, self._seen = world, world.faults, token, _Reply()
        self._url = self._faults.random.choice(list(world.servers))
        self.is_partitioned = False

    async def send(self, request):
        while True:
            with suppress(UnavailableError):
                return await self.send_once(request)
            await asyncio.sleep(0.2)

    async def send_once(self, request):
        host, loop, faults = self._world.servers[self._url], self._world.loop, self._faults
        answer = loop.create_future()
        if self.is_partitioned or not host.is_up:
            loop.call_later(0.01, _time_out, answer)
        elif not faults.happens("request lost"):
            host.process.spawn(self._deliver(host, request, answer, faults.delay("message late")))
            if faults.happens("message repeated"):
                host.process.spawn(self._deliver(host, request, loop.create_future(), faults.random.uniform(0, 15)))
        timer = loop.call_later(_REPLY_TIMEOUT if faults.active else 6, _time_out, answer)
        outcome = await answer
        timer.cancel()
        if isinstance(outcome, UnavailableError):
            leader = outcome.leader if isinstance(outcome, NotLeaderError) else None
            self._url = leader or faults.random.choice(list(self._world.servers))
        if isinstance(outcome, ClewError):
            raise outcome
        if outcome.cluster_id != self._seen.cluster_id or outcome.position > self._seen.position:
            self._seen = outcome
        return outcome.value

    def _deliver(self, host, request, answer, delay):
        seen = self._seen

        async def deliver():
            await asyncio.sleep(delay)
            await host.serve(request, self._token, seen, answer)

        return deliver()


def _time_out(answer):
    if not answer.done():
        answer.set_result(UnavailableError("No reply."))
