"""A server's lifecycle: catch up with the log, stand by, take over as leader, and start again after an error.

`Server.run` repeats these steps until it is stopped:
- Restore the newest cached state, and replay the log from there.
- Stand by: apply new events, answer queries, and probe the leader that the log names.
- Take over at once if the log names no leader or it has resigned, and otherwise when it falls silent. Fence the log so
  that no earlier leader can append, replay its last events, and log a new epoch.
- Lead (see `leader.py`) until the log fails or another server fences it. Then discard the state, which may hold
  uncommitted events, and begin again.

There is no election. If two standbys take over together, the later fence wins and the other stands by again.
"""

import asyncio
import logging
import uuid
from collections.abc import Callable, Iterator
from functools import partial

from clew.adapters.history.caches import Caches
from clew.adapters.history.database import DamagedCacheError
from clew.adapters.history.replica import Replica
from clew.adapters.home import HomeFiles, MemoryHomeFiles
from clew.adapters.log.interface import HangingTransactionError, Log, Reader, Writer
from clew.adapters.server.cache_writer import ARCHIVE_EVERY, CacheWriter
from clew.adapters.server.clock_sync import ClockSync
from clew.adapters.server.failure_detector import PROBE_EVERY, TAKEOVER_AFTER, LeaderProbe, watch_for_fencing
from clew.adapters.server.high_water_marks import HighWaterMarks
from clew.adapters.server.keys import KeyFileError, Keys
from clew.adapters.server.leader import Leader
from clew.adapters.server.long_polls import EVERYTHING, Watchers
from clew.adapters.server.metrics import ServerMetrics
from clew.adapters.server.peers import Peers, introduce
from clew.adapters.server.runtime import ServerRuntime
from clew.adapters.server.settings import ServerSettings
from clew.adapters.store.interface import Store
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
from clew.core.state.leadership import LeaderTerm, Origin
from clew.core.values.units import SECOND

log = logging.getLogger(__name__)

_RETRY_BACKOFF = 0.5
_SAVE_HOME_FILES_EVERY = 1.0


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
        home_files: HomeFiles | None = None,
        high_water_marks: HighWaterMarks | None = None,
        store: Store | None = None,
    ) -> None:
        """`load_keys(create)` loads the key file. `create` is true if the log uses no key yet, so a new one will do.

        `former_url` is this server's address in an earlier run, which is known to have ended.
        """
        self.log, self.runtime, self.settings, self.url = source, runtime, settings, url
        self.store = store
        """Its calls block, so make them through `runtime.run_blocking`."""
        self.watchers, self.metrics = Watchers(), ServerMetrics()
        home_files = MemoryHomeFiles() if home_files is None else home_files
        self._clock_sync = ClockSync(runtime, home_files)
        self._high_water_marks = high_water_marks or HighWaterMarks(home_files, source.url)
        self._saving, self._save_failed = asyncio.Lock(), False
        self.leader: Leader | None = None
        """The current term, while this server leads."""
        self.caught_up = asyncio.Event()
        self.stopping = False
        self._caches, self._load_keys, self._former_url = caches, load_keys, former_url
        self._keys: Keys | None = None
        self._replica = Replica()
        self._last_error: str | None = None
        self._leader_answered = False
        self.peers = Peers(runtime)
        self._own_terms: set[LeaderTerm | None] = set()
        """The terms that this server, or an earlier run of it, began. Not all of them reached the log."""
        self._times_fenced = 0
        """How many times in a row this server was fenced without then finding another leader."""
        self._starting = True
        """True until the log has been read to its end. Until then, a term at this URL may belong to an earlier run."""
        self._queues_compared = False

    @property
    def cluster(self) -> Cluster:
        """The current state. Raises `UnavailableError` while it is being loaded or rebuilt."""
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
        """The current term. If this server does not lead, raises an error that redirects or says to retry."""
        if self.leader:
            return self.leader
        cluster = self.cluster
        if not _is_live(cluster):
            raise ConflictError("This log holds imported or simulated history, which can be read and not changed.")
        if cluster.leader is None or self._has_no_leader() or (self._last_error and not self._leader_answered):
            raise self._unavailable("The cluster is choosing a leader.")
        raise NotLeaderError(f"This server is a standby. The leader is {cluster.leader.url}.", cluster.leader.url)

    def answer_probe(self, introduction: str = "", version: str = VERSION) -> str | None:
        """The cluster's id if this server leads, and otherwise None. A standby that introduces itself is recorded."""
        if self.leader and introduction:
            self.peers.record_probe(introduction, version, self.keys, self.leader.cluster.id)
        return self.leader.cluster.id if self.leader else None

    def signed_time(self) -> str | None:
        """The cluster's time, signed for a standby, or None if this server does not lead."""
        return self._clock_sync.signed_time(self.keys, self.leader.cluster.id) if self.leader else None

    def other_servers(self) -> list[str]:
        """The URLs that replies advertise: a leader's standbys, or a standby's leader."""
        logged = self._replica.cluster.leader
        if self.leader:
            return list(self.peers.standbys())
        return [logged.url] if logged and not self._has_no_leader() else []

    async def run(self) -> None:
        """Run until `stop` is called. Transient errors are retried, so it raises only what an operator must fix."""
        saving = asyncio.create_task(self._save_home_files_periodically())
        try:
            while not self.stopping:
                try:
                    await self._run_once()
                except DamagedLogError:
                    raise
                except (LogError, BrokenDecisionError, DamagedCacheError) as error:
                    self._times_fenced = min(self._times_fenced + 1, 4) if isinstance(error, FencedError) else 0
                    await self._back_off(error)
        finally:
            # Cancel it only between writes. A cancelled write could otherwise finish after the final one.
            async with self._saving:
                saving.cancel()
            await self.save_home_files()

    async def save_home_files(self) -> None:
        """Record the log's high-water mark and the cluster's time in the server's home."""
        async with self._saving:
            try:
                if save := self._high_water_marks.prepare_save():
                    await self.runtime.run_blocking(save)
                if self.caught_up.is_set():
                    await self._clock_sync.save(self._replica.cluster.id)
                self._save_failed = False
            except OSError as error:
                if not self._save_failed:
                    log.warning("The log's position cannot be recorded in the server's home: %s.", error.strerror)
                self._save_failed = True

    async def _save_home_files_periodically(self) -> None:
        while True:
            await self.caught_up.wait()
            self._clock_sync.log_offset_changes()
            await self.save_home_files()
            await asyncio.sleep(_SAVE_HOME_FILES_EVERY)

    def stop(self) -> None:
        self.stopping = True
        if self.leader:
            self.leader.resign()
        self.watchers.wake_all()

    def _unavailable(self, default_cause: str) -> UnavailableError:
        cause = "The server is shutting down." if self.stopping else self._last_error or default_cause
        return UnavailableError(f"{cause} Try again shortly.")

    async def _back_off(self, error: Exception) -> None:
        if str(error) != self._last_error:
            bug = error if isinstance(error, BrokenDecisionError) else None
            log.warning("%s Containers keep running, and this server keeps trying.", error, exc_info=bug)
        self._last_error = str(error)
        await asyncio.sleep(_RETRY_BACKOFF)

    async def _run_once(self) -> None:
        """Load the state, stand by, and lead for one term. Any uncommitted events are discarded with the state."""
        blocking = self.runtime.run_blocking
        try:
            # Check the log first, because opening the caches deletes those that do not match it.
            await self._require_complete_log()
            self._replica = replica = await blocking(self._caches.open)
        except HangingTransactionError:
            await blocking(lambda: self.log.fence().close())
            raise
        cache_writer = CacheWriter(self._caches, replica, self.runtime, self.settings.snapshot_every)
        try:
            reader = await blocking(partial(self.log.reader, replica.cluster.position))
            try:
                await self._catch_up_to_now(reader, cache_writer)
                if not self.stopping and (writer := await self._stand_by(reader, cache_writer)):
                    try:
                        await self._require_complete_log()
                        await self._catch_up(reader, cache_writer)
                        if not self.stopping:
                            await self._lead(writer, cache_writer)
                    finally:
                        await blocking(writer.close)
            finally:
                await blocking(reader.close)
            await cache_writer.finish()
        finally:
            self._stop_serving()
            await cache_writer.wait_until_idle()

    async def _require_complete_log(self) -> None:
        await self.runtime.run_blocking(partial(self._high_water_marks.prepare_check(), self.log))

    def _stop_serving(self) -> None:
        self.leader = None
        self.caught_up.clear()
        self.watchers.wake_all()

    async def _apply_next_batch(self, reader: Reader, cache_writer: CacheWriter, wait: float = 0) -> bool:
        """Read and apply the next batch of events. Returns False if there was none."""
        cache_writer.require_intact()
        values = await self.runtime.run_blocking(partial(reader.read, wait))
        cluster = self._replica.cluster
        self._replica.feed(values)
        self.metrics.lag.set(max(self.runtime.now() - cluster.time, 0) / SECOND if values else 0)
        if values or self.caught_up.is_set():
            self._last_error = None
        if values:
            if self.caught_up.is_set():
                self._record_progress()
            self.watchers.wake([*cluster.changed_subjects, EVERYTHING])
            cluster.changed_subjects.clear()
            if len(cluster.finished_store.unarchived) > 10 * ARCHIVE_EVERY:
                await cache_writer.wait_until_idle()
            cache_writer.store(cache_writer.prepare())
        return bool(values)

    def _record_progress(self) -> None:
        """Advance the high-water mark and the clock. The state must be one read from the log, and so committed."""
        cluster = self._replica.cluster
        if cluster.identity:
            self._high_water_marks.advance(cluster, self._replica.last)
        if _is_live(cluster):
            self.runtime.clock.advance_to(cluster.time)

    async def _catch_up(self, reader: Reader, cache_writer: CacheWriter) -> None:
        while await self._apply_next_batch(reader, cache_writer) and not self.stopping:
            pass

    async def _catch_up_to_now(self, reader: Reader, cache_writer: CacheWriter) -> None:
        """Replay to the end of the log, or until the events are current. A busy leader's log never ends."""
        began, cluster = self.runtime.now(), self._replica.cluster
        while await self._apply_next_batch(reader, cache_writer) and not self.stopping:
            if cluster.time > began and await self._leader_answers():
                return

    async def _stand_by(self, reader: Reader, cache_writer: CacheWriter) -> Writer | None:
        """Follow the log until it is time to take over, then fence it. Returns None if the server is stopped first.

        All of a standby's state is durable, so it keeps answering queries while the log is unreachable.
        """
        cluster, checked_leader = self._replica.cluster, None
        if _is_live(cluster):
            self._clock_sync.resume(cluster)
        await self._check_keys_and_url()
        self._record_progress()
        probe, jitter = LeaderProbe(self._leader_answers, self.runtime), self.runtime.random(1)[0] / 255
        async with probe.probing():
            while not self.stopping:
                if cluster.leader is not checked_leader:
                    checked_leader = cluster.leader
                    await self._check_keys_and_url()
                    if checked_leader and not self._has_no_leader():
                        log.info("Standing by. The leader is %s.", checked_leader.url)
                # Randomised exponential backoff keeps two servers from fencing each other for ever.
                timeout = TAKEOVER_AFTER * (1 + jitter * (2**self._times_fenced - 1))
                is_vacant = self._has_no_leader() and not self._times_fenced
                take_over = _is_live(cluster) and (probe.silent_seconds() >= timeout or is_vacant)
                if cluster.identity and not take_over:
                    self.caught_up.set()
                try:
                    if await self._apply_next_batch(reader, cache_writer, 0 if take_over else PROBE_EVERY):
                        # A leader that writes is alive, even if this server cannot reach it.
                        probe.reset()
                    elif take_over:
                        return await self.runtime.run_blocking(self.log.fence)
                    else:
                        self._starting = False
                except LogUnavailableError as error:
                    await self._back_off(error)
                    # The leader could not write during the outage either, so give it the full timeout to recover.
                    probe.reset()
        return None

    def _has_no_leader(self) -> bool:
        """Whether the log names no leader, or one that has resigned, or an ended term of this server."""
        cluster = self._replica.cluster
        return cluster.leader is None or cluster.resigned or cluster.leader in self._own_terms

    async def _recognise_earlier_run(self) -> None:
        """Skip the takeover delay if the logged leader is an earlier run of this server.

        Another server may have been given that run's address since, so the address is probed first.
        """
        logged = self._replica.cluster.leader if self._starting and not self._has_no_leader() else None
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
            self._times_fenced = 0
            if self._keys:
                self._clock_sync.sync_with_leader(reply.signed_time, self._keys, cluster, asked_at)
        return self._leader_answered

    async def _check_keys_and_url(self) -> None:
        """Check that this server has the logged leader's key and a different URL, so that it could take over."""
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
        if logged and logged.url == self.url and not self._has_no_leader():
            raise ConflictError(
                f"Another server leads this log as {self.url}, which is this server's address too. "
                "Give each the address at which the others reach it, with --advertise."
            )

    async def _lead(self, writer: Writer, cache_writer: CacheWriter) -> None:
        await self._check_keys_and_url()
        self._starting = False
        self._record_progress()
        leader = Leader(
            self._replica,
            writer,
            cache_writer,
            self.watchers,
            self.metrics,
            self.runtime,
            self.settings,
            self._high_water_marks,
        )
        leader.record(self._first_events_of_term(leader))
        self._own_terms.add(leader.cluster.leader)
        self.leader, self._last_error = leader, None
        self.caught_up.set()
        self.watchers.wake_all()
        log.info("Leading as epoch %d, from position %d.", leader.cluster.epoch, leader.committed)
        fencing_watch = asyncio.create_task(watch_for_fencing(leader, self.log, self.runtime))
        try:
            await leader.run()
        except LogError as error:
            log.warning("No longer leading. %s", error)
            self._last_error = str(error)
            raise
        finally:
            self._stop_serving()
            await fencing_watch

    def _first_events_of_term(self, leader: Leader) -> Iterator[Event]:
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
