"""A server's life in its cluster: catch up, stand by while another leads, take over, and start again after a fault."""

import asyncio
import logging
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from clew.adapters.avro.events import decode
from clew.adapters.history.caches import Caches
from clew.adapters.history.replica import Replica
from clew.adapters.log.port import Log, Reader
from clew.adapters.log.records import position_of
from clew.adapters.server.keeper import ARCHIVE_EVERY, Keeper
from clew.adapters.server.keys import KeyFileError, Keys
from clew.adapters.server.leader import Leader
from clew.adapters.server.settings import ServerSettings
from clew.adapters.server.surroundings import Surroundings
from clew.adapters.server.vitals import Vitals
from clew.adapters.server.watchers import EVERYTHING, Watchers
from clew.core.cluster import Cluster
from clew.core.engine import BrokenDecisionError
from clew.core.errors import ConflictError, DamagedLogError, FencedError, LogError, NotLeaderError, UnavailableError
from clew.core.event import Event
from clew.core.leadership import FORMAT_LEVEL, ClusterCreated, LeaderElected, Origin
from clew.core.queues.changes import describe_changes
from clew.core.queues.events import QueuesConfigured

log = logging.getLogger(__name__)

TAKEOVER_AFTER = 2.0
"""Seconds for which the logged leader must fail to answer."""
_PROBE_EVERY = 0.25
_PAUSE_AFTER_FAULT = 0.5


class Member:
    def __init__(
        self,
        source: Log,
        caches: Caches,
        load_keys: Callable[[bool], Keys],
        around: Surroundings,
        settings: ServerSettings,
        *,
        url: str,
        former_url: str | None = None,
    ) -> None:
        """`load_keys` is told whether the log is new. `former_url` is that of an earlier run, known to have ended."""
        self.log, self.around, self.settings, self.url = source, around, settings, url
        self.watchers, self.vitals = Watchers(), Vitals()
        self.leader: Leader | None = None
        self.caught_up = asyncio.Event()
        self.stopping = False
        self._caches, self._load_keys, self._own_urls = caches, load_keys, (url, former_url)
        self._keys: Keys | None = None
        self._replica = Replica()
        self._trouble = "The server is catching up with its log."
        self._queues_compared = False

    @property
    def cluster(self) -> Cluster:
        if not self.caught_up.is_set():
            raise UnavailableError(f"{self._trouble} Try again shortly.")
        return self._replica.cluster

    @property
    def keys(self) -> Keys:
        if self._keys is None:
            raise UnavailableError(f"{self._trouble} Try again shortly.")
        return self._keys

    def leading(self) -> Leader:
        """This server's term, or else the error that sends the caller to the leader."""
        if self.leader:
            return self.leader
        cluster = self.cluster
        if not _is_live(cluster):
            raise ConflictError("This log holds imported or simulated history, which can be read and not changed.")
        if cluster.leader is None or cluster.resigned or cluster.leader.url in self._own_urls:
            raise UnavailableError("The cluster is choosing a leader. Try again shortly.")
        raise NotLeaderError(f"This server is a standby. The leader is {cluster.leader.url}.", cluster.leader.url)

    async def run(self) -> None:
        """Until `stop`. Raises only what an operator must mend."""
        while not self.stopping:
            try:
                await self._serve()
            except DamagedLogError:
                raise
            except (LogError, BrokenDecisionError) as error:
                bug = isinstance(error, BrokenDecisionError)
                log.warning("%s Rebuilding the state from the log.", error, exc_info=bug)
                self._trouble = str(error)
                await asyncio.sleep(_PAUSE_AFTER_FAULT)

    def stop(self) -> None:
        self.stopping = True
        if self.leader:
            self.leader.resign()

    async def _serve(self) -> None:
        blocking = self.around.blocking
        self._replica = await blocking(self._caches.open)
        keeper = Keeper(self._caches, self._replica, self.around, self.settings.snapshot_every)
        try:
            reader = await blocking(partial(self.log.reader, self._replica.cluster.position))
            try:
                await self._catch_up(reader, keeper)
                self._check_keys()
                if await self._stand_by(reader, keeper):
                    await self._lead(reader, keeper)
            finally:
                await blocking(reader.close)
            await keeper.finish()
        finally:
            self._withdraw()
            await keeper.settle()

    def _withdraw(self) -> None:
        self.leader = None
        self.caught_up.clear()
        self.watchers.wake_all()

    async def _follow(self, reader: Reader, keeper: Keeper, wait: float = 0) -> bool:
        """Apply the next batch. False if there was none."""
        values = await self.around.blocking(partial(reader.read, wait))
        cluster = self._replica.cluster
        self._replica.feed(values)
        if values:
            self.watchers.wake([*cluster.touched, EVERYTHING])
            cluster.touched.clear()
            if len(cluster.past.unarchived) > 10 * ARCHIVE_EVERY:
                await keeper.settle()
            keeper.store(keeper.capture())
        return bool(values)

    async def _catch_up(self, reader: Reader, keeper: Keeper) -> None:
        while await self._follow(reader, keeper) and not self.stopping:
            pass

    def _check_keys(self) -> None:
        cluster = self._replica.cluster
        self._keys = self._load_keys(cluster.leader is None or not _is_live(cluster))
        if cluster.leader and _is_live(cluster) and cluster.leader.key_id not in self._keys.ids:
            raise KeyFileError(
                f"The key file lacks key {cluster.leader.key_id}, which this log uses. Name the file that was made "
                "with the log, or a copy of it, with --key-file."
            )

    async def _stand_by(self, reader: Reader, keeper: Keeper) -> bool:
        """Follow the log until it is time to take over. False if the server is stopped first."""
        cluster, clock = self._replica.cluster, asyncio.get_running_loop().time
        answered, probed, known = clock(), 0.0, None
        while not self.stopping:
            logged = cluster.leader
            if _is_live(cluster) and (logged is None or cluster.resigned or logged.url in self._own_urls):
                return True
            self.caught_up.set()
            if logged and _is_live(cluster):
                if logged is not known:
                    log.info("Standing by. The leader is %s.", logged.url)
                    known, answered = logged, clock()
                if clock() - probed >= _PROBE_EVERY:
                    probed = clock()
                    if await self.around.leads(logged.url, cluster.id):
                        answered = clock()
            if await self._follow(reader, keeper, _PROBE_EVERY):
                # A leader that writes is alive, even if this server cannot reach it.
                answered = clock()
            elif _is_live(cluster) and clock() - answered >= TAKEOVER_AFTER:
                return True
        return False

    async def _lead(self, reader: Reader, keeper: Keeper) -> None:
        writer = await self.around.blocking(self.log.fence)
        try:
            await self._catch_up(reader, keeper)
            if self.stopping:
                return
            self._check_keys()
            leader = Leader(self._replica, writer, keeper, self.watchers, self.vitals, self.around, self.settings)
            leader.record(self._opening(leader))
            self.leader = leader
            self.caught_up.set()
            self.watchers.wake_all()
            log.info("Leading as epoch %d, from position %d.", leader.cluster.epoch, leader.committed)
            lookout = asyncio.create_task(self._look_for_successor(leader))
            try:
                await leader.run()
            finally:
                self._withdraw()
                lookout.cancel()
        finally:
            await self.around.blocking(writer.close)

    def _opening(self, leader: Leader) -> Iterator[Event]:
        cluster, config = leader.cluster, self.settings.queues
        is_new = cluster.identity is None
        if is_new:
            yield ClusterCreated(str(uuid.UUID(bytes=self.around.random(16), version=4)), FORMAT_LEVEL, Origin.LIVE)
        yield LeaderElected(cluster.id, cluster.epoch + 1, self.url, leader.ids.timestamp, self.keys.current)
        if config and is_new:
            yield QueuesConfigured(config)
        elif config and not self._queues_compared and (changes := describe_changes(cluster.queues.config, config)):
            log.warning(
                "The queue file differs from the log, and is not applied. `clew queue apply FILE` would: %s.",
                "; ".join(changes),
            )
        self._queues_compared = True

    async def _look_for_successor(self, leader: Leader) -> None:
        """A busy leader learns that it was fenced from its next append. An idle one must look."""
        blocking, seen = self.around.blocking, -1
        while True:
            await asyncio.sleep(_PROBE_EVERY)
            idle, seen = seen == leader.cluster.position, leader.cluster.position
            if not idle:
                continue
            with suppress(LogError):
                reader = await blocking(partial(self.log.reader, leader.committed))
                try:
                    while seen == leader.cluster.position:
                        for value in (await blocking(partial(reader.read, _PROBE_EVERY)))[-1:]:
                            if decode(value, position_of(value) or 0).epoch > leader.cluster.epoch:
                                leader.fail(FencedError("Another server has taken over the log."))
                                return
                finally:
                    await blocking(reader.close)


def _is_live(cluster: Cluster) -> bool:
    return cluster.identity is None or cluster.identity.origin is Origin.LIVE
