"""The publisher's loop: resume from the checkpoint, and then replay, encode and commit until it is stopped."""

import logging
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from clew.adapters.api_contract import timestamps
from clew.adapters.avro.event_codec import decode
from clew.adapters.history.caches import Caches
from clew.adapters.history.database import CacheError
from clew.adapters.history.replay_cursor import ReplayCursor
from clew.adapters.log.interface import Log
from clew.adapters.log.urls import open_log
from clew.adapters.publisher.expiry import Expiry
from clew.adapters.publisher.metrics import PublisherStatus
from clew.adapters.publisher.projection import Projection
from clew.adapters.publisher.settings import PublishSettings
from clew.adapters.publisher.writer import PublisherCheckpoint, TopicWriter
from clew.core.errors import ClewError, ConflictError, FencedError, UnavailableError

log = logging.getLogger(__name__)

EVENTS_PER_TRANSACTION = 2_000
"""A transaction covers this many events at most, plus the rest of a decision that an earlier batch began."""
CHECK_INTERVAL = 10.0
"""Seconds between checks that the log, the caches and the topics have not been replaced."""
_IDLE_WAIT = 0.25
_FIRST_RETRY, _LONGEST_RETRY = 0.5, 10.0
_TAKEOVER_WAIT = 3.0
"""Seconds that a publisher which has fenced this one is given to write its first checkpoint."""


class Publisher:
    def __init__(
        self,
        log_url: str,
        settings: PublishSettings,
        caches: Path,
        on_status: Callable[[PublisherStatus], None] = lambda status: None,
    ) -> None:
        self.status = PublisherStatus()
        self._brokers, self._prefix = settings.destination(log_url)
        self._log_url, self._settings, self._caches, self._on_status = log_url, settings, caches, on_status
        self._id = uuid.uuid4().hex
        self._knows_position = self._has_written = False
        self._stopping = threading.Event()
        self._retry_delay = _FIRST_RETRY

    def stop(self) -> None:
        """Safe to call from any thread, or from a signal handler."""
        self._stopping.set()

    def run(self) -> None:
        """Publish until `stop`. It waits out any outage, and raises an error that only an operator can mend."""
        while not self._stopping.is_set():
            try:
                with ExitStack() as resources:
                    self._publish(resources)
            except FencedError:
                # Kafka also fences a writer whose transaction timed out. The checkpoint will show which happened.
                self._stopping.wait(_TAKEOVER_WAIT)
            except (UnavailableError, CacheError) as error:
                log.warning("Publishing is delayed. %s", error)
                self._measure_lag(self.status.position)
                self._stopping.wait(self._retry_delay)
                self._retry_delay = min(2 * self._retry_delay, _LONGEST_RETRY)

    def _publish(self, resources: ExitStack) -> None:
        source = resources.enter_context(closing(open_log(self._log_url)))
        writer = resources.enter_context(closing(TopicWriter(self._brokers, self._prefix, self._settings)))
        # A publisher that is going to be refused must not fence one that is working, so check before and after.
        checkpoint = self._read_checkpoint(writer)
        writer.register_schemas()
        caches = Caches(self._caches, source)
        cursor = ReplayCursor(source, caches, caches.restore(checkpoint.position), self._on_replay_progress)
        resources.callback(cursor.close)
        cursor.advance(checkpoint.position)
        writer.require_same_events(checkpoint, cursor.replica)

        writer.fence()
        checkpoint = self._read_checkpoint(writer)
        cursor.advance(checkpoint.position)
        writer.require_same_events(checkpoint, cursor.replica)
        writer.commit([], checkpoint)
        self._has_written = True
        log.info("Publishing to the topics %s.* from position %s.", self._prefix, f"{checkpoint.position + 1:,}")
        expiry = None
        if self._settings.keep_finished_ms is not None:
            expiry = resources.enter_context(closing(Expiry(source, checkpoint.expired_position)))
        self._follow(source, cursor, expiry, writer, checkpoint)

    def _read_checkpoint(self, writer: TopicWriter) -> PublisherCheckpoint:
        """The checkpoint, made this publisher's own. Once it has lost the topics, a publisher never takes them back."""
        checkpoint = writer.read_checkpoint()
        if self._has_written and checkpoint.publisher not in ("", self._id):
            raise ConflictError(f"Another publisher has taken over the topics {self._prefix}.*, so this one stops.")
        self._knows_position = True
        self._measure_lag(checkpoint.position)
        return replace(checkpoint, publisher=self._id)

    def _follow(
        self,
        source: Log,
        cursor: ReplayCursor,
        expiry: Expiry | None,
        writer: TopicWriter,
        checkpoint: PublisherCheckpoint,
    ) -> None:
        """Returns when it is stopped, or when it must begin again because its log, caches or topics were replaced."""
        replica, cluster = cursor.replica, cursor.cluster
        projection, check_at, found_events = Projection(replica), time.monotonic() + CHECK_INTERVAL, True
        while not self._stopping.is_set():
            # Only an empty read shows that the lag is over, so do not wait before it.
            is_busy = found_events or (expiry and expiry.is_behind)
            found_events = cursor.poll(0 if is_busy else _IDLE_WAIT, EVENTS_PER_TRANSACTION)
            if projection.oldest_time or not found_events:
                self._set_status(PublisherStatus(checkpoint.position, projection.oldest_time))
            reached = replace(checkpoint, cluster_id=cluster.id, position=cluster.position, chain=replica.chain.hex())
            tombstones = []
            if expiry:
                # The limit is stored. If it ran ahead of the replay, it would bind a later run with other settings.
                until = min(timestamps.now() - (self._settings.keep_finished_ms or 0), cluster.time)
                until = max(until, checkpoint.expired_until)
                tombstones = expiry.take(until, cluster.position)
                reached = replace(reached, expired_position=expiry.position, expired_until=until)
            if tombstones or reached.position > checkpoint.position:
                writer.commit(chain(projection.take(reached.expired_until), tombstones), reached)
                checkpoint = reached
            if time.monotonic() >= check_at:
                is_same_log = not cluster.position or source.event_at(cluster.position) == replica.last
                if not (is_same_log and cursor.is_current() and writer.is_current()):
                    return
                check_at, self._retry_delay = time.monotonic() + CHECK_INTERVAL, _FIRST_RETRY

    def _on_replay_progress(self, position: int) -> None:
        """New events may be logged during a long replay to the checkpoint."""
        if position < self.status.position and not self.status.behind_since:
            self._measure_lag(self.status.position)

    def _measure_lag(self, position: int) -> None:
        """While nothing is being published, the lag is read from the log. If it is unknown, it counts from now."""
        since: int | None = self.status.behind_since or timestamps.now()
        if self._knows_position:
            with suppress(ClewError), closing(open_log(self._log_url)) as source:
                following = source.event_at(position + 1)
                since = decode(following, position + 1).time if following else None
        self._set_status(PublisherStatus(position, since))

    def _set_status(self, status: PublisherStatus) -> None:
        if status != self.status:
            self.status = status
            self._on_status(status)
