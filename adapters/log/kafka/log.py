"""The Kafka log. Each event is one record of `<cluster>.events`, and each append is one transaction."""

import logging
from collections.abc import Sequence
from contextlib import closing, suppress

from kafka import errors

from clew.adapters.log.checked_writer import CheckedWriter
from clew.adapters.log.interface import HangingTransactionError, LogBlockedError, LogNotFoundError, Record
from clew.adapters.log.kafka import topics
from clew.adapters.log.kafka.blobs import KafkaBlobs, files_topic
from clew.adapters.log.kafka.client_factory import Deadline, KafkaClientFactory
from clew.adapters.log.kafka.cursor import Cursor, Message
from clew.adapters.log.kafka.hanging import hanging_topics
from clew.adapters.log.kafka.request_topic import KafkaRequestReader, requests_topic
from clew.adapters.log.positions import ends_decision, position_of
from clew.core.errors import DamagedLogError, LogError, LogUnavailableError

logger = logging.getLogger(__name__)

NEAR_OFFSETS = 500
"""Reading through this many records costs about as much as one more step of a search."""


def events_topic(cluster: str) -> topics.TopicSpec:
    return topics.TopicSpec(
        f"{cluster}.events",
        required_settings=topics.KEEP_EVERYTHING,
        takes_large_records=True,
        pinned=("retention.ms", "retention.bytes"),
    )


class KafkaLog:
    def __init__(self, brokers: Sequence[str], cluster: str, *, create: bool) -> None:
        self._clients = clients = KafkaClientFactory(brokers)
        self._topic, self._requests = f"{cluster}.events", requests_topic(cluster)
        self.url = f"kafka://{clients.address}/{cluster}"
        events, files = events_topic(cluster), files_topic(cluster)
        with clients.translate_errors(), clients.admin() as admin:
            if create:
                topics.warn_of_risks([topics.ensure(admin, events), topics.ensure(admin, files)])
                # A cluster can do without producers. `request_reader` retries, and reports the error.
                with suppress(LogError, errors.AuthorizationError):
                    topics.ensure(admin, self._requests)
            elif topics.exists(admin, events.name):
                topics.check(admin, events)
            else:
                raise LogNotFoundError(
                    f"There is no log at {self.url}: topic {events.name} does not exist. "
                    "Check the cluster's name, or start a server on it to make one."
                )
        self.blobs = KafkaBlobs(clients, files.name)

    def reader(self, after: int = 0) -> "KafkaReader":
        with self._clients.translate_errors():
            return KafkaReader(self._clients, self._topic, after)

    def event_at(self, position: int) -> bytes | None:
        try:
            with closing(self.reader(position - 1)) as reader:
                if values := reader.read():
                    return values[0]
                # A commit is acknowledged before its marker is written, so even a server's own transaction may hold it.
                reader.require_read_to_end()
                return None
        except LogBlockedError:
            with self._clients.translate_errors():
                if _is_hanging(self._clients, self._topic):
                    raise HangingTransactionError(
                        f"Kafka has lost the end of a transaction in topic {self._topic}. "
                        "A server repairs this when it takes over."
                    ) from None
            raise

    def fence(self) -> "KafkaWriter":
        with self._clients.translate_errors():
            return KafkaWriter(self._clients, self._topic)

    def request_reader(self) -> KafkaRequestReader:
        with self._clients.translate_errors():
            return KafkaRequestReader(self._clients, self._requests)

    def close(self) -> None:
        self.blobs.close()


class KafkaWriter(CheckedWriter):
    def __init__(self, clients: KafkaClientFactory, topic: str) -> None:
        super().__init__(f"topic {topic}")
        self._clients = clients
        self._topic = topic
        self._producer = clients.producer(transactional_id=topic)
        try:
            self._producer.partitions_for(topic)
            self._fence()
            with closing(Cursor(clients, topic)) as cursor:
                self._require_no_open_transaction(cursor)
        except BaseException:
            self._producer.close()
            raise

    def _fence(self) -> None:
        """Returns only once the last writer's transaction is committed or aborted, and marked so in the topic."""
        try:
            self._producer.init_transactions()
        except errors.KafkaTimeoutError as error:
            raise LogUnavailableError(
                f"Kafka at {self._clients.address} has no transaction coordinator that answers. Check that its "
                "brokers run. With fewer than three, lower their transaction.state.log.replication.factor and "
                "transaction.state.log.min.isr."
            ) from error

    def _require_no_open_transaction(self, cursor: Cursor) -> None:
        """Fencing aborts only Clew's own transactions. Another producer's would hide the end of the log."""
        end = cursor.end()
        if cursor.stable_end() < end and _is_hanging(self._clients, self._topic):
            self._end_hanging_transaction(cursor.hidden())
        if (stable_end := cursor.stable_end()) < end:
            raise cursor.blocked_at(stable_end)

    def _end_hanging_transaction(self, hidden: list[Message]) -> None:
        """Commit it if it ends with a whole decision, since it may have been acknowledged. Otherwise it cannot have."""
        events = [each.value for each in hidden if each.value and position_of(each.value)]
        commit = bool(events) and ends_decision(events[-1])
        self._producer.write_markers([self._topic], commit=commit)
        outcome = "committed" if commit else "aborted"
        logger.warning("Kafka had lost the end of a transaction in topic %s. It is now %s.", self._topic, outcome)
        # A commit is acknowledged before its marker is written, and `_fence` is the only way to wait for that.
        self._producer.close()
        self._producer = self._clients.producer(transactional_id=self._topic)
        self._fence()

    def _commit(self, records: Sequence[Record]) -> None:
        with self._clients.translate_errors():
            self._producer.transact((self._topic, key.encode(), value) for key, value in records)

    def _disconnect(self) -> None:
        self._producer.close()


def _is_hanging(clients: KafkaClientFactory, topic: str) -> bool:
    with clients.admin() as admin:
        return bool(hanging_topics(admin, topic, [topic]))


class KafkaReader:
    def __init__(self, clients: KafkaClientFactory, topic: str, after: int) -> None:
        self._clients = clients
        self._topic = topic
        self._after = after
        self._cursor = Cursor(clients, topic)
        try:
            if start := self._cursor.start():
                raise self._damaged(f"it was truncated, and its records before offset {start} are gone")
            offset, self._next = self._find(after + 1)
            self._cursor.seek(offset)
        except BaseException:
            self._cursor.close()
            raise

    def _find(self, position: int) -> tuple[int, int]:
        """Find an offset a little before `position`, and return it with the position of the first event from there.

        Transaction markers and aborted records take offsets too, so this is a binary search. Events are at least one
        offset apart, which lets each probe rule out more than half of the range.
        """
        found = 0, 1
        low, high = position - 1, self._cursor.stable_end()
        while position - found[1] > NEAR_OFFSETS and high - found[0] > NEAR_OFFSETS:
            probe = min((low + high) // 2, high - NEAR_OFFSETS)
            self._cursor.seek(probe)
            try:
                messages = self._cursor.read(limit=1)
            except LogBlockedError:
                messages = []  # What lies before the open transaction can still be read.
            seen = position_of(messages[0].value or b"") if messages else None
            if seen is None:
                high = probe
            elif seen > position:
                high = min(probe, messages[0].offset - (seen - position))
            else:
                found = messages[0].offset, seen
                low = messages[0].offset + position - seen
        return found

    def read(self, wait: float = 0) -> list[bytes]:
        deadline = Deadline(wait)
        with self._clients.translate_errors():
            while messages := self._cursor.read(deadline.seconds):
                if values := self._in_order(messages):
                    return values
        return []

    def require_read_to_end(self) -> None:
        self._cursor.require_read_to_end()

    def _in_order(self, messages: list[Message]) -> list[bytes]:
        """The values after position `after`. Damage is raised only once everything before it has been returned."""
        values: list[bytes] = []
        for message in messages:
            value = message.value or b""
            position = position_of(value)
            if position != self._next:
                self._cursor.seek(message.offset)
                if values:
                    break
                held = "a record that is not an event" if position is None else f"position {position}"
                raise self._damaged(f"offset {message.offset} holds {held}, where position {self._next} belongs")
            if self._next > self._after:
                values.append(value)
            self._next += 1
        return values

    def _damaged(self, problem: str) -> DamagedLogError:
        return DamagedLogError(f"Topic {self._topic} is damaged: {problem}. Restore it from a backup.")

    def close(self) -> None:
        self._cursor.close()
