"""Read the committed records of one partition, and tell when the end has been reached.

Kafka shows a read_committed consumer nothing beyond the last stable offset, which is where the oldest open transaction
begins. The partition really ends at its high watermark, and committed records can lie between the two.
"""

from contextlib import ExitStack
from typing import Protocol

from kafka import TopicPartition, errors

from clew.adapters.log.interface import LogBlockedError
from clew.adapters.log.kafka.client_factory import IDLE_FETCH_MS, Deadline, KafkaClientFactory
from clew.adapters.log.kafka.consumer import MAX_BATCH_BYTES
from clew.core.errors import DamagedLogError

BATCH_RECORDS = 4000
MARKER_SECONDS = 1
"""How long to wait for an open transaction. A commit is acknowledged just before its marker makes it readable."""


class Message(Protocol):
    offset: int
    key: bytes | None
    value: bytes | None


class Cursor:
    """For one thread at a time. It raises the library's errors, so use it inside `translate_errors`."""

    def __init__(
        self,
        clients: KafkaClientFactory,
        topic: str,
        partition: int = 0,
        idle_fetch_ms: int = IDLE_FETCH_MS,
        max_batch_bytes: int = MAX_BATCH_BYTES,
    ) -> None:
        self._brokers = clients.address
        self._partition = TopicPartition(topic, partition)
        with ExitStack() as stack:
            self._consumer = stack.enter_context(clients.consumer("read_committed", idle_fetch_ms))
            # A second consumer, for offset queries. On the first, each would wait behind its idle fetch.
            self._uncommitted = stack.enter_context(clients.consumer("read_uncommitted"))
            self._consumer.max_batch_bytes = max_batch_bytes
            self._consumer.assign([self._partition])
            self._uncommitted.assign([self._partition])
            self._resources = stack.pop_all()
        self._stalled_at: int | None = None
        self.seek(0)

    def start(self) -> int:
        """The first offset that the partition still holds."""
        return int(self._uncommitted.beginning_offsets([self._partition])[self._partition])

    def end(self) -> int:
        """The offset after the last record, committed or not."""
        return int(self._uncommitted.end_offsets([self._partition])[self._partition])

    def offset(self) -> int:
        """The next offset to be read."""
        return self._offset(Deadline())

    def stable_end(self) -> int:
        """The last stable offset."""
        return int(self._consumer.end_offsets([self._partition])[self._partition])

    def require_read_to_end(self) -> None:
        """After an empty `read`: raise if it stopped at an open transaction, even one that hides nothing."""
        if self._stalled_at is not None:
            raise self.blocked_at(self._stalled_at)

    def blocked_at(self, offset: int) -> LogBlockedError:
        topic, partition = self._partition
        return LogBlockedError(
            f"Waiting for an open transaction at offset {offset} of topic {topic}, which hides the records after it. "
            "Kafka aborts it after its producer's transaction.timeout.ms. If that producer is not a Clew server, stop "
            f"it and run `kafka-transactions.sh --bootstrap-server {self._brokers} abort --topic {topic} "
            f"--partition {partition} --start-offset {offset}`."
        )

    def seek(self, offset: int) -> None:
        self._consumer.seek(self._partition, offset)

    def skip(self) -> range:
        """Skip the rest of a batch that could not be unpacked, and return its offsets."""
        offset = self.offset()
        skipped = range(offset, max(self._consumer.batch_end, offset + 1))
        self.seek(skipped.stop)
        return skipped

    def read(self, wait: float = 0, limit: int = BATCH_RECORDS) -> list[Message]:
        """The next records. Empty means that nothing more was committed when the call began, nor within `wait`."""
        try:
            return self.poll(wait, limit) or self._read_to_end(limit)
        except (errors.OffsetOutOfRangeError, errors.LogTruncationError) as error:
            raise DamagedLogError(
                f"Topic {self._partition.topic} no longer holds the offset that was being read: "
                "it was truncated, or deleted and made again. Restore it from a backup."
            ) from error

    def _read_to_end(self, limit: int) -> list[Message]:
        """An empty poll does not prove that the end was reached, so compare offsets with the broker's."""
        end = self.end()
        deadline, grace = Deadline(), Deadline(MARKER_SECONDS)
        stalled_at, self._stalled_at = self._stalled_at, None
        while (offset := self._offset(deadline)) < end:
            if (offset == stalled_at or not grace.seconds) and offset >= self.stable_end():
                hidden = self._hides_records(offset, end, deadline)
                # The transaction may have ended meanwhile.
                if offset >= (stable_end := self.stable_end()):
                    self._stalled_at = offset
                    if hidden:
                        raise self.blocked_at(stable_end)
                    return []
            if not deadline.seconds:
                raise errors.KafkaTimeoutError
            # A poll that finds only markers moves on but does not return, so keep it short.
            if messages := self.poll(0.002, limit):
                return messages
        if offset > end and offset > self.end():
            raise errors.OffsetOutOfRangeError
        return []

    def _hides_records(self, start: int, end: int, deadline: Deadline) -> bool:
        """Whether any committed record lies between these offsets. None follows a dead leader's open transaction."""
        consumer = self._uncommitted
        if consumer.visible_end <= start:
            consumer.seek(self._partition, start)
        while consumer.visible_end <= start and (consumer.position(self._partition, deadline.milliseconds) or 0) < end:
            if not deadline.seconds:
                raise errors.KafkaTimeoutError
            consumer.poll(10, BATCH_RECORDS)
        return bool(consumer.visible_end > start)

    def hidden(self) -> list[Message]:
        """The records from the last stable offset on, committed or not."""
        consumer, end, deadline = self._uncommitted, self.end(), Deadline()
        consumer.seek(self._partition, self.stable_end())
        messages: list[Message] = []
        while (consumer.position(self._partition, deadline.milliseconds) or 0) < end:
            if not deadline.seconds:
                raise errors.KafkaTimeoutError
            messages += consumer.poll(10, BATCH_RECORDS).get(self._partition, [])
        return messages

    def _offset(self, deadline: Deadline) -> int:
        offset = self._consumer.position(self._partition, deadline.milliseconds)
        if offset is None:
            raise errors.KafkaTimeoutError
        return int(offset)

    def poll(self, seconds: float, limit: int) -> list[Message]:
        """Like `read`, but an empty result does not prove that the end was reached."""
        messages: list[Message] = self._consumer.poll(seconds * 1000, limit).get(self._partition, [])
        return messages

    def close(self) -> None:
        self._resources.close()
