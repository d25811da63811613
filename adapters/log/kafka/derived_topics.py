"""A set of topics that are derived from a log, and written in transactions together with a checkpoint."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain

from clew.adapters.log.kafka import topics
from clew.adapters.log.kafka.client_factory import BoundedProducer, KafkaClientFactory, OutgoingMessage
from clew.adapters.log.kafka.cursor import Cursor
from clew.adapters.log.kafka.hanging import hanging_topics, last_was_committed
from clew.core.errors import LogUnavailableError

_TRANSACTION_TIMEOUT_MS = 600_000
"""A large transaction must be able to finish. One that is left open hides nothing, as no other writer follows it."""
_PART_RECORDS, _PART_BYTES = 5_000, 2**22
_CHECKPOINT_KEY = b"checkpoint"
_COMPACTED = topics.RequiredSetting(
    "cleanup.policy", "compact", "deletes a key's last record, or keeps all its old ones"
)


class DerivedTopics:
    """For one thread, and unusable after an error. The name of the checkpoint's topic is also the transactional id."""

    def __init__(self, brokers: Sequence[str], checkpoint_topic: str) -> None:
        self._clients, self._checkpoint_topic = KafkaClientFactory(brokers), checkpoint_topic
        self._producer: BoundedProducer | None = None

    def ensure(self, streams: Iterable[str], tables: Iterable[str]) -> dict[str, str]:
        """Create the topics that are missing, and return the id of each. Only `tables` are compacted."""
        forever = {"retention.ms": "-1", "retention.bytes": "-1"}
        specs = [topics.TopicSpec(name, (topics.NO_COMPACTION,), tuning=forever) for name in streams]
        specs += [topics.TopicSpec(name, (_COMPACTED,), takes_large_records=True) for name in tables]
        # Kafka compacts only closed segments, and this topic gains a record with every transaction.
        specs.append(topics.TopicSpec(self._checkpoint_topic, (_COMPACTED,), tuning={"segment.bytes": str(2**24)}))
        with self._clients.translate_errors(), self._clients.admin() as admin:
            for spec in specs:
                topics.ensure(admin, spec)
            ids = topics.topic_ids(admin, [spec.name for spec in specs])
        if len(ids) < len(specs):
            raise LogUnavailableError(f"Some brokers do not know the topics beside {self._checkpoint_topic} yet.")
        return ids

    def ids(self, names: Iterable[str]) -> dict[str, str]:
        """The id of each of these topics that exists. A topic that is deleted and created again has another id."""
        with self._clients.translate_errors(), self._clients.admin() as admin:
            return topics.topic_ids(admin, list(names))

    def fence(self, names: Iterable[str]) -> None:
        """Become the only writer. Once this returns, an earlier writer's last transaction is committed or aborted."""
        own_id, names = self._checkpoint_topic, list(names)
        with self._clients.translate_errors(), self._clients.admin() as admin:
            was_committed = bool(hanging_topics(admin, own_id, names)) and last_was_committed(admin, own_id)
            producer = self._new_producer()
            if hanging := hanging_topics(admin, own_id, names):
                producer.write_markers(hanging, commit=was_committed)
                self._new_producer()  # This waits for the markers.

    def _new_producer(self) -> BoundedProducer:
        self.close()
        self._producer = self._clients.producer(self._checkpoint_topic, _TRANSACTION_TIMEOUT_MS)
        self._producer.init_transactions()
        return self._producer

    def checkpoint(self) -> bytes | None:
        return self.last_value(self._checkpoint_topic)

    def last_value(self, topic: str) -> bytes | None:
        """That of the last committed record, which is empty for a tombstone. None if the topic has no record."""
        with self._clients.translate_errors(), closing(Cursor(self._clients, topic)) as cursor:
            start, end, window = cursor.start(), cursor.end(), 16
            while True:
                # Transaction markers and aborted records take offsets too, so the search widens until it finds one.
                cursor.seek(max(start, end - window))
                last = None
                while messages := cursor.read():
                    last = messages[-1].value or b""
                    if messages[-1].offset >= end:
                        break
                if last is not None or end - window <= start:
                    return last
                window *= 16

    def commit(self, records: Iterable[OutgoingMessage], checkpoint: bytes) -> None:
        """Write the records and the checkpoint, all or none. Only a few megabytes of records are held at a time."""
        assert self._producer is not None
        with self._clients.translate_errors():
            last = self._checkpoint_topic, _CHECKPOINT_KEY, checkpoint
            self._producer.transact_in_parts(_parts(chain(records, [last])))

    def close(self) -> None:
        if self._producer:
            self._producer.close()


def _parts(records: Iterable[OutgoingMessage]) -> Iterator[list[OutgoingMessage]]:
    part: list[OutgoingMessage] = []
    size = 0
    for record in records:
        if len(part) >= _PART_RECORDS or size >= _PART_BYTES:
            yield part
            part, size = [], 0
        part.append(record)
        size += len(record[2] or b"")
    yield part
