"""The leader's reader of `<cluster>.requests`. Its records are untrusted, since any producer may have written them."""

import logging
from contextlib import ExitStack

from kafka import errors

from clew.adapters.log.interface import RequestRecord, TopicRange
from clew.adapters.log.kafka import topics
from clew.adapters.log.kafka.client_factory import Deadline, KafkaClientFactory
from clew.adapters.log.kafka.cursor import Cursor
from clew.core.errors import LogUnavailableError
from clew.core.values.units import DAY

log = logging.getLogger(__name__)

BATCH_RECORDS = 1_000
MAX_BATCH_BYTES = 2**21
"""The limit on a decompressed batch. It is twice what a broker accepts uncompressed by default."""
IDLE_CHECK_SECONDS = 2
WARN_AFTER_SECONDS = 10


def requests_topic(cluster: str) -> topics.TopicSpec:
    return topics.TopicSpec(
        f"{cluster}.requests",
        required_settings=(topics.NO_COMPACTION,),
        tuning={"retention.ms": str(7 * DAY), "unclean.leader.election.enable": "false"},
    )


class KafkaRequestReader:
    def __init__(self, clients: KafkaClientFactory, topic: topics.TopicSpec) -> None:
        self._clients, self._topic = clients, topic.name
        self._unreadable = range(0)
        self._open_transaction: tuple[int, Deadline | None] | None = None
        """The offset of an open transaction, and when to warn about it (None once that is done)."""
        with ExitStack() as stack:
            self._admin = stack.enter_context(clients.admin())
            topics.ensure(self._admin, topic)
            topic_id = self._topic_id()
            self._cursor = Cursor(clients, topic.name, idle_fetch_ms=1_000, max_batch_bytes=MAX_BATCH_BYTES)
            stack.callback(self._cursor.close)
            self.topic_range = TopicRange(topic.name, topic_id, self._cursor.start(), self._cursor.end())
            self._require_same_topic()
            self._resources = stack.pop_all()

    def seek(self, offset: int) -> None:
        self._unreadable = range(0)
        self._cursor.seek(offset)

    def read(self, wait: float) -> list[RequestRecord]:
        with self._clients.translate_errors():
            records = [] if self._unreadable else self._poll(wait)
            if self._unreadable:
                records = [RequestRecord(offset, None) for offset in self._unreadable[:BATCH_RECORDS]]
                self._unreadable = self._unreadable[BATCH_RECORDS:]
            # If the topic had been recreated, these records would come from the middle of the new one.
            if records:
                self._require_same_topic()
            elif not self._next_check.seconds:
                self._require_same_topic()
                self._warn_if_blocked()
        return records

    def _poll(self, wait: float) -> list[RequestRecord]:
        try:
            return [RequestRecord(each.offset, each.value or b"") for each in self._cursor.poll(wait, BATCH_RECORDS)]
        except errors.CorruptRecordError:
            # The batch decompresses past the limit, or a header's name is not UTF-8.
            self._unreadable = self._cursor.skip()
            return []
        except (errors.OffsetOutOfRangeError, errors.LogTruncationError) as error:
            raise self._changed() from error

    def _warn_if_blocked(self) -> None:
        if (offset := self._cursor.offset()) >= self._cursor.end():
            self._open_transaction = None
        elif self._open_transaction is None or self._open_transaction[0] != offset:
            self._open_transaction = offset, Deadline(WARN_AFTER_SECONDS)
        elif self._open_transaction[1] and not self._open_transaction[1].seconds:
            self._open_transaction = offset, None
            log.warning("Requests from producers must wait. %s", self._cursor.blocked_at(offset))

    def close(self) -> None:
        self._resources.close()

    def _topic_id(self) -> str:
        return topics.topic_ids(self._admin, [self._topic]).get(self._topic, "")

    def _require_same_topic(self) -> None:
        if self._topic_id() != self.topic_range.topic_id:
            raise self._changed()
        self._next_check = Deadline(IDLE_CHECK_SECONDS)

    def _changed(self) -> LogUnavailableError:
        return LogUnavailableError(f"Topic {self._topic} was truncated or deleted while it was being read.")
