"""The publisher's loop: resume from the checkpoint, and then replay, encode and commit until it is stopped."""

import logging
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from clew.adapters.api_contract import timestamps
from clew.adapters.avro.event_codec import CHAIN_START, decode
from clew.adapters.history.caches import Caches
from clew.adapters.history.database import CacheError
from clew.adapters.history.replay_cursor import ReplayCursor
from clew.adapters.log.interface import Log
from clew.adapters.log.kafka.derived_topics import DerivedTopics
from clew.adapters.log.urls import open_log
from clew.adapters.publisher.encoding import encoder
from clew.adapters.publisher.expiry import Expiry
from clew.adapters.publisher.projection import Projection, Update
from clew.adapters.publisher.settings import PublishFormat, PublishSettings
from clew.adapters.publisher.topics import REPORT_TOPICS, TOPICS, TRANSITIONS, Topic
from clew.core.errors import ClewError, ConflictError, FencedError, LogUnavailableError, UnavailableError

log = logging.getLogger(__name__)

EVENTS_PER_TRANSACTION = 2_000
"""A transaction covers this many events at most, plus the rest of a decision that an earlier batch began."""
LOG_CHECK_INTERVAL = 10.0
"""Seconds between checks, while idle, that the log has not been replaced."""
_IDLE_WAIT = 0.25
_FIRST_RETRY, _LONGEST_RETRY = 0.5, 10.0
_TAKEOVER_WAIT = 3.0
"""Seconds that a publisher which has fenced this one is given to write its first checkpoint."""


class Checkpoint(msgspec.Struct, frozen=True, kw_only=True):
    """How far the topics have come. It is stored as JSON, and later releases must be able to read it."""

    publisher: str
    """A random id of the process that wrote it."""
    format: PublishFormat
    topic_ids: dict[str, str]
    cluster_id: str = ""
    position: int = 0
    chain: str = CHAIN_START.hex()
    """The log's hash chain at `position`."""
    expired_position: int = 0
    expired_until: int = 0


class PublisherStatus(NamedTuple):
    position: int = 0
    behind_since: int | None = None
    """The time of the oldest event that is not published yet."""

    def lag_seconds(self) -> float:
        return max(timestamps.now() - self.behind_since, 0) / 1000 if self.behind_since else 0.0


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
        self._stopping = threading.Event()
        self._retry_delay = _FIRST_RETRY

    def stop(self) -> None:
        """Safe to call from any thread, or from a signal handler."""
        self._stopping.set()

    def run(self) -> None:
        """Publish until `stop`. It waits out any outage, and raises an error that only an operator can mend."""
        was_fenced = False
        while not self._stopping.is_set():
            try:
                if was_fenced:
                    self._require_no_successor()
                    was_fenced = False
                with ExitStack() as resources:
                    self._publish(resources)
            except FencedError:
                # Kafka also fences a writer whose transaction timed out, so this may have been an outage.
                was_fenced = True
                self._stopping.wait(_TAKEOVER_WAIT)
            except (LogUnavailableError, UnavailableError, CacheError) as error:
                log.warning("Publishing is delayed. %s", error)
                self._measure_lag()
                self._stopping.wait(self._retry_delay)
                self._retry_delay = min(2 * self._retry_delay, _LONGEST_RETRY)

    def _publish(self, resources: ExitStack) -> None:
        source = resources.enter_context(closing(open_log(self._log_url)))
        topics = resources.enter_context(closing(self._topics()))
        topic_ids = topics.ensure([self._name(TRANSITIONS)], map(self._name, REPORT_TOPICS.values()))
        # A publisher that is going to be refused must not fence one that is working, so check before and after.
        checkpoint = self._read_checkpoint(topics, topic_ids)
        self._set_status(PublisherStatus(checkpoint.position, self.status.behind_since))
        self._measure_lag()
        caches = Caches(self._caches, source)
        cursor = ReplayCursor(source, caches, caches.restore(checkpoint.position), lambda position: None)
        resources.callback(cursor.close)
        self._replay_to(cursor, checkpoint)
        encoders = {topic: encoder(topic, self._name(topic), self._settings) for topic in TOPICS}
        topics.fence()
        checkpoint = self._read_checkpoint(topics, topic_ids)
        self._replay_to(cursor, checkpoint)

        def commit(updates: list[Update], checkpoint: Checkpoint) -> None:
            records = (
                (self._name(topic), key.encode(), None if value is None else encoders[topic](value))
                for topic, key, value in updates
            )
            topics.commit(records, msgspec.json.encode(checkpoint))

        commit([], checkpoint)
        self._retry_delay = _FIRST_RETRY
        log.info("Publishing to the topics %s.* from position %s.", self._prefix, f"{checkpoint.position + 1:,}")
        expiry = None
        if self._settings.keep_finished_ms is not None:
            expiry = resources.enter_context(closing(Expiry(source, checkpoint.expired_position)))
        self._follow(source, cursor, expiry, checkpoint, commit)

    def _follow(
        self,
        source: Log,
        cursor: ReplayCursor,
        expiry: Expiry | None,
        checkpoint: Checkpoint,
        commit: Callable[[list[Update], Checkpoint], None],
    ) -> None:
        """Returns when it is stopped, or when it must begin again because its log or its caches were replaced."""
        replica, cluster = cursor.replica, cursor.cluster
        projection, check_at = Projection(replica), time.monotonic() + LOG_CHECK_INTERVAL
        while not self._stopping.is_set():
            received = replica.received
            cursor.poll(0 if expiry and expiry.is_behind else _IDLE_WAIT, EVENTS_PER_TRANSACTION)
            if projection.oldest_time:
                self._set_status(PublisherStatus(checkpoint.position, projection.oldest_time))
            reached = replace(checkpoint, cluster_id=cluster.id, position=cluster.position, chain=replica.chain.hex())
            tombstones = []
            if expiry:
                until = max(timestamps.now() - (self._settings.keep_finished_ms or 0), checkpoint.expired_until)
                tombstones = expiry.take(until, cluster.position)
                reached = replace(reached, expired_position=expiry.position, expired_until=until)
            if tombstones or reached.position > checkpoint.position:
                commit(projection.take(reached.expired_until) + tombstones, reached)
                checkpoint = reached
            has_more = replica.received - received >= EVENTS_PER_TRANSACTION
            self._set_status(PublisherStatus(checkpoint.position, cluster.time if has_more else None))
            if time.monotonic() >= check_at:
                if not cursor.is_current() or (cluster.position and source.event_at(cluster.position) != replica.last):
                    return
                check_at = time.monotonic() + LOG_CHECK_INTERVAL

    def _read_checkpoint(self, topics: DerivedTopics, topic_ids: dict[str, str]) -> Checkpoint:
        """The stored checkpoint, made this publisher's own, or a new one if the topics are empty."""
        wanted = self._settings.format
        if not (stored := topics.checkpoint()):
            used = next((name for name in map(self._name, TOPICS) if topics.last_value(name) is not None), None)
            # Another publisher may have just begun.
            if used and not (stored := topics.checkpoint()):
                raise self._refusal(f"Topic {used} has records, but {self._prefix}.publisher does not say up to where.")
        if not stored:
            return Checkpoint(publisher=self._id, format=wanted, topic_ids=topic_ids)
        checkpoint = self._decode(stored)
        for name, topic_id in checkpoint.topic_ids.items():
            if topic_ids.get(name, topic_id) != topic_id:
                raise self._refusal(f"Topic {name} has been deleted, so it lacks what was published before.")
        if checkpoint.format is not wanted:
            raise self._refusal(f"These topics are in the format `{checkpoint.format}`, and not `{wanted}`.")
        return replace(checkpoint, publisher=self._id)

    def _decode(self, stored: bytes) -> Checkpoint:
        try:
            return msgspec.json.decode(stored, type=Checkpoint)
        except msgspec.DecodeError as error:
            raise self._refusal(f"The last record of {self._prefix}.publisher is not a checkpoint: {error}.") from None

    def _replay_to(self, cursor: ReplayCursor, checkpoint: Checkpoint) -> None:
        """Raises unless the log holds exactly the events that were published."""
        cursor.advance(checkpoint.position)
        cluster = cursor.cluster
        if checkpoint.position and cursor.replica.chain.hex() != checkpoint.chain:
            if cluster.id != checkpoint.cluster_id:
                problem = (
                    f"were published from cluster {checkpoint.cluster_id}, and this log is of {cluster.id or 'none'}."
                )
            else:
                problem = (
                    f"reach position {checkpoint.position:,}, and this log no longer has the same events up to there, "
                    "as happens when it is restored from a backup."
                )
            raise self._refusal(f"The topics {self._prefix}.* {problem}")

    def _require_no_successor(self) -> None:
        with closing(self._topics()) as topics:
            stored = topics.checkpoint()
        if stored and self._decode(stored).publisher != self._id:
            raise ConflictError(f"Another publisher has taken over the topics {self._prefix}.*, so this one stops.")

    def _refusal(self, problem: str) -> ConflictError:
        names = ", ".join(f"{self._prefix}.{suffix}" for suffix in (*(each.suffix for each in TOPICS), "publisher"))
        return ConflictError(
            f"{problem} Publish under another prefix, or delete these topics to have them written again from the "
            f"start of the log: {names}."
        )

    def _measure_lag(self) -> None:
        """While nothing can be published, the lag is read from the log."""
        with suppress(ClewError), closing(open_log(self._log_url)) as source:
            position = self.status.position
            following = source.event_at(position + 1)
            self._set_status(PublisherStatus(position, decode(following, position + 1).time if following else None))

    def _set_status(self, status: PublisherStatus) -> None:
        if status != self.status:
            self.status = status
            self._on_status(status)

    def _topics(self) -> DerivedTopics:
        return DerivedTopics(self._brokers, f"{self._prefix}.publisher")

    def _name(self, topic: Topic) -> str:
        return f"{self._prefix}.{topic.suffix}"
