"""A server's life in its cluster: catch up, stand by while another leads, take over, and start again after a fault."""

import asyncio
import logging
import uuid
from collections.abc import Callable, Iterator
from functools import partial

from clew.adapters.history.caches import Caches
from clew.adapters.history.database import DamagedCacheError
from clew.adapters.history.replica import Replica
from clew.adapters.home import HomeFiles, MemoryHomeFiles
from clew.adapters.log.interface import Log, Reader, Writer
from clew.adapters.server.cache_writer import ARCHIVE_EVERY, CacheWriter
from clew.adapters.server.clock_sync import ClockSync
from clew.adapters.server.failure_detector import PROBE_EVERY, TAKEOVER_AFTER, LeaderProbe, watch_for_fencing
from clew.adapters.server.high_water_marks import HighWaterMarks
from clew.adapters.server.keys import KeyFileError, Keys
from clew.adapters.server.leader import Leader
from clew.adapters.server.metrics import ServerMetrics
from clew.adapters.server.peers import Peers, introduce
from clew.adapters.server.runtime import ServerRuntime
from clew.adapters.server.settings import ServerSettings
from clew.adapters.server.watchers import EVERYTHING, Watchers
from clew.core.commands.engine import BrokenDecisionError
from clew.core.errors import (
    ConflictError,
    DamagedLogError,
    FencedError,
    LogError,
    LogUnavailableError,
    NotLeaderError,
    UnavailableError,
)
from clew.core.events.base import Event
from clew.core.events.leadership import ClusterCreated, FormatLevelRaised, LeaderElected
from clew.core.formats.versions import FORMAT_LEVEL, VERSION
from clew.core.queues.config_decisions import configuration_events
from clew.core.queues.config_diff import describe_changes
from clew.core.state.cluster import Cluster
from clew.core.state.leadership import Origin
from clew.core.values.units import SECOND

log = logging.getLogger(__name__)

_RETRY_BACKOFF = 0.5
_SAVE_NOTES_EVERY = 1.0


class Server:
    def __init__(
        self,
        source: Log,
        caches: Caches,
        load_keys: Callable[[bool], Keys],
        runtime: ServerRuntime,
        settings: ServerSettings,
        *,
        url: str,
        former_url: str | None = None,
        notes: HomeFiles | None = None,
        seen: HighWaterMarks | None = None,
    ) -> None:
        """`load_keys` is told whether any key will do. `former_url` is that of an earlier run, known to have ended."""
        self.log, self.runtime, self.settings, self.url = source, runtime, settings, url
        self.watchers, self.metrics = Watchers(), ServerMetrics()
        notes = MemoryHomeFiles() if notes is None else notes
        self._clock_sync, self._seen = ClockSync(runtime, notes), seen or HighWaterMarks(notes, source.url)
        self._saving_notes, self._notes_failed = asyncio.Lock(), False
        self.leader: Leader | None = None
        self.caught_up = asyncio.Event()
        self.stopping = False
        self._caches, self._load_keys, self._former_url = caches, load_keys, former_url
        self._keys: Keys | None = None
        self._replica = Replica()
        self._trouble: str | None = None
        self._leader_answered = False
        self.peers = Peers(runtime)
        self._own_terms: set[LeaderElected | None] = set()
        """Those that this server, or an earlier run of it, began. Not all of them reached the log."""
        self._outbid = 0
        """How often in a row this server was fenced, with no other then found to lead."""
        self._starting = True
        """Until it has read to the log's end, a term at this server's address may be that of an earlier run."""
        self._queues_compared = False

    @property
    def cluster(self) -> Cluster:
        if damage := self._caches.damage:
            raise self._unavailable(str(damage))
        if not self.caught_up.is_set():
            raise self._unavailable("The server is catching up with its log.")
        return self._replica.cluster

    @property
    def keys(self) -> Keys:
        if self._keys is None:
            raise self._unavailable("The server is catching up with its log.")
        return self._keys

    def require_leader(self) -> Leader:
        """This server's term, or else the error that sends the caller to the leader."""
        if self.leader:
            return self.leader
        cluster = self.cluster
        if not _is_live(cluster):
            raise ConflictError("This log holds imported or simulated history, which can be read and not changed.")
        if cluster.leader is None or self._is_vacant() or (self._trouble and not self._leader_answered):
            raise self._unavailable("The cluster is choosing a leader.")
        raise NotLeaderError(f"This server is a standby. The leader is {cluster.leader.url}.", cluster.leader.url)

    def answer_probe(self, introduction: str = "", version: str = VERSION) -> str | None:
        """The id of the cluster that this server leads, if it does."""
        if self.leader and introduction:
            self.peers.hear(introduction, version, self.keys, self.leader.cluster.id)
        return self.leader.cluster.id if self.leader else None

    def signed_time(self) -> str | None:
        """The cluster's time, if this server leads."""
        return self._clock_sync.signed_time(self.keys, self.leader.cluster.id) if self.leader else None

    def other_servers(self) -> list[str]:
        logged = self._replica.cluster.leader
        if self.leader:
            return list(self.peers.standbys())
        return [logged.url] if logged and not self._is_vacant() else []

    async def run(self) -> None:
        """Until `stop`. Raises only what an operator must mend."""
        saving = asyncio.create_task(self._save_notes_regularly())
        try:
            while not self.stopping:
                try:
                    await self._serve()
                except DamagedLogError:
                    raise
                except (LogError, BrokenDecisionError, DamagedCacheError) as error:
                    self._outbid = min(self._outbid + 1, 4) if isinstance(error, FencedError) else 0
                    await self._suffer(error)
        finally:
            # It is not cancelled while it writes, since that write could then finish after the last one.
            async with self._saving_notes:
                saving.cancel()
            await self.save_notes()

    async def save_notes(self) -> None:
        """Record in the home how far the log has come, and the cluster's time."""
        async with self._saving_notes:
            try:
                if save := self._seen.unsaved():
                    await self.runtime.run_blocking(save)
                if self.caught_up.is_set():
                    await self._clock_sync.save(self._replica.cluster.id)
                self._notes_failed = False
            except OSError as error:
                if not self._notes_failed:
                    log.warning("The home cannot record how far the log has come: %s.", error.strerror)
                self._notes_failed = True

    async def _save_notes_regularly(self) -> None:
        while True:
            await self.caught_up.wait()
            self._clock_sync.report()
            await self.save_notes()
            await asyncio.sleep(_SAVE_NOTES_EVERY)

    def stop(self) -> None:
        self.stopping = True
        if self.leader:
            self.leader.resign()
        self.watchers.wake_all()

    def _unavailable(self, otherwise: str) -> UnavailableError:
        cause = "The server is shutting down." if self.stopping else self._trouble or otherwise
        return UnavailableError(f"{cause} Try again shortly.")

    async def _suffer(self, error: Exception) -> None:
        if str(error) != self._trouble:
            bug = error if isinstance(error, BrokenDecisionError) else None
            log.warning("%s Running containers go on, and this server keeps trying.", error, exc_info=bug)
        self._trouble = str(error)
        await asyncio.sleep(_RETRY_BACKOFF)

    async def _serve(self) -> None:
        """From the caches and the log to the end of one term. What a leader had not committed goes with its state."""
        blocking = self.runtime.run_blocking
        # Opening the caches deletes those that do not fit the log.
        await self._require_whole_log()
        self._replica = await blocking(self._caches.open)
        cache_writer = CacheWriter(self._caches, self._replica, self.runtime, self.settings.snapshot_every)
        try:
            reader = await blocking(partial(self.log.reader, self._replica.cluster.position))
            try:
                await self._join(reader, cache_writer)
                if not self.stopping and (writer := await self._stand_by(reader, cache_writer)):
                    try:
                        await self._require_whole_log()
                        await self._catch_up(reader, cache_writer)
                        if not self.stopping:
                            await self._lead(writer, cache_writer)
                    finally:
                        await blocking(writer.close)
            finally:
                await blocking(reader.close)
            await cache_writer.finish()
        finally:
            self._withdraw()
            await cache_writer.settle()

    async def _require_whole_log(self) -> None:
        await self.runtime.run_blocking(partial(self._seen.check(), self.log))

    def _withdraw(self) -> None:
        self.leader = None
        self.caught_up.clear()
        self.watchers.wake_all()

    async def _follow(self, reader: Reader, cache_writer: CacheWriter, wait: float = 0) -> bool:
        """Apply the next batch. False if there was none."""
        cache_writer.require_sound()
        values = await self.runtime.run_blocking(partial(reader.read, wait))
        cluster = self._replica.cluster
        self._replica.feed(values)
        self.metrics.lag.set(max(self.runtime.now() - cluster.time, 0) / SECOND if values else 0)
        if values or self.caught_up.is_set():
            self._trouble = None
        if values:
            if self.caught_up.is_set():
                self._note_progress()
            self.watchers.wake([*cluster.touched, EVERYTHING])
            cluster.touched.clear()
            if len(cluster.finished_store.unarchived) > 10 * ARCHIVE_EVERY:
                await cache_writer.settle()
            cache_writer.store(cache_writer.capture())
        return bool(values)

    def _note_progress(self) -> None:
        """For a state that was read from the log, and so is committed."""
        cluster = self._replica.cluster
        if cluster.identity:
            self._seen.advance(cluster, self._replica.last)
        if _is_live(cluster):
            self.runtime.clock.advance_to(cluster.time)

    async def _catch_up(self, reader: Reader, cache_writer: CacheWriter) -> None:
        while await self._follow(reader, cache_writer) and not self.stopping:
            pass

    async def _join(self, reader: Reader, cache_writer: CacheWriter) -> None:
        """Catch up, if only with the present: the log of a busy leader has no end."""
        began, cluster = self.runtime.now(), self._replica.cluster
        while await self._follow(reader, cache_writer) and not self.stopping:
            if cluster.time > began and await self._leader_answers():
                return

    async def _stand_by(self, reader: Reader, cache_writer: CacheWriter) -> Writer | None:
        """Follow the log until it is time to take over, and then fence it. None if the server is stopped first.

        A standby's state is all durable, so it goes on answering queries while the log is out of reach.
        """
        cluster, known = self._replica.cluster, None
        if _is_live(cluster):
            self._clock_sync.resume(cluster)
        await self._meet_leader()
        self._note_progress()
        silence, luck = LeaderProbe(self._leader_answers, self.runtime), self.runtime.random(1)[0] / 255
        async with silence.probing():
            while not self.stopping:
                if cluster.leader is not known:
                    known = cluster.leader
                    await self._meet_leader()
                    if known and not self._is_vacant():
                        log.info("Standing by. The leader is %s.", known.url)
                # Servers that fenced each other would do so for ever, unless each waited longer, and not alike.
                patience = TAKEOVER_AFTER * (1 + luck * (2**self._outbid - 1))
                due = _is_live(cluster) and (silence.seconds() >= patience or (self._is_vacant() and not self._outbid))
                if cluster.identity and not due:
                    self.caught_up.set()
                try:
                    if await self._follow(reader, cache_writer, 0 if due else PROBE_EVERY):
                        # A leader that writes is alive, even if this server cannot reach it.
                        silence.end()
                    elif due:
                        return await self.runtime.run_blocking(self.log.fence)
                    else:
                        self._starting = False
                except LogUnavailableError as error:
                    await self._suffer(error)
                    # The leader could not write either, and must be given time to start again.
                    silence.end()
        return None

    def _is_vacant(self) -> bool:
        cluster = self._replica.cluster
        return cluster.leader is None or cluster.resigned or cluster.leader in self._own_terms

    async def _recognise_earlier_run(self) -> None:
        """A server that starts again need not wait for itself. Another may have been given its former address."""
        logged = self._replica.cluster.leader if self._starting and not self._is_vacant() else None
        if logged and logged.url in (self.url, self._former_url) and not await self._leader_answers():
            self._own_terms.add(logged)

    async def _leader_answers(self) -> bool:
        cluster = self._replica.cluster
        if cluster.leader is None or not _is_live(cluster):
            return False
        introduction = introduce(self.url, self._keys, cluster.id) if self._keys else ""
        asked_at = self.runtime.uptime()
        reply = await self.runtime.probe(cluster.leader.url, introduction)
        self._leader_answered = reply.leads == cluster.id
        if self._leader_answered:
            self._outbid = 0
            if self._keys:
                self._clock_sync.hear(reply.signed_time, self._keys, cluster, asked_at)
        return self._leader_answered

    async def _meet_leader(self) -> None:
        """Make sure that this server could follow the logged leader into office."""
        await self._recognise_earlier_run()
        cluster = self._replica.cluster
        logged = cluster.leader if _is_live(cluster) else None
        key_id = logged.key_id if logged else ""
        if self._keys is None or (key_id and key_id not in self._keys.ids):
            self._keys = self._load_keys(not key_id)
        if key_id and key_id not in self._keys.ids:
            raise KeyFileError(
                f"The key file lacks key {key_id}, which this log uses. Name the file that was made "
                "with the log, or a copy of it, with --key-file."
            )
        if logged and logged.url == self.url and not self._is_vacant():
            raise ConflictError(
                f"Another server leads this log as {self.url}, which is this server's address too. "
                "Give each the address at which the others reach it, with --advertise."
            )

    async def _lead(self, writer: Writer, cache_writer: CacheWriter) -> None:
        await self._meet_leader()
        self._starting = False
        self._note_progress()
        leader = Leader(
            self._replica, writer, cache_writer, self.watchers, self.metrics, self.runtime, self.settings, self._seen
        )
        leader.record(self._opening(leader))
        self._own_terms.add(leader.cluster.leader)
        self.leader, self._trouble = leader, None
        self.caught_up.set()
        self.watchers.wake_all()
        log.info("Leading as epoch %d, from position %d.", leader.cluster.epoch, leader.committed)
        lookout = asyncio.create_task(watch_for_fencing(leader, self.log, self.runtime))
        try:
            await leader.run()
        except LogError as error:
            log.warning("No longer leading. %s", error)
            self._trouble = str(error)
            raise
        finally:
            self._withdraw()
            await lookout

    def _opening(self, leader: Leader) -> Iterator[Event]:
        cluster, config = leader.cluster, self.settings.queues
        is_new = cluster.identity is None
        level = self.settings.format_level or FORMAT_LEVEL
        if is_new:
            yield ClusterCreated(str(uuid.UUID(bytes=self.runtime.random(16), version=4)), level, Origin.LIVE)
        yield LeaderElected(cluster.id, cluster.epoch + 1, self.url, leader.ids.timestamp, self.keys.current)
        if cluster.format_level < level and self.settings.auto_upgrade:
            log.info("Raising the log's format level from %d to %d.", cluster.format_level, level)
            yield FormatLevelRaised(cluster.id, level)
        elif cluster.format_level < level:
            log.info("The log is at format level %d. `clew upgrade` raises it to %d.", cluster.format_level, level)
        elif cluster.format_level > level:
            log.warning("--format-level is ignored: the log is already at level %d.", cluster.format_level)
        if config and is_new:
            yield from configuration_events(config, cluster.format_level)
        elif config and not self._queues_compared and (changes := describe_changes(cluster.queues.config, config)):
            log.warning(
                "The queue file differs from the log, and is not applied. `clew queue apply FILE` would: %s.",
                "; ".join(changes),
            )
        self._queues_compared = True


def _is_live(cluster: Cluster) -> bool:
    return cluster.identity is None or cluster.identity.origin is Origin.LIVE
