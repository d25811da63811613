"""The topic `<cluster>.requests`, as the leader reads it. Anyone who can write to it may have written anything."""

from contextlib import ExitStack

from kafka import errors

from clew.adapters.log.kafka import topics
from clew.adapters.log.kafka.connection import Connection, Deadline
from clew.adapters.log.kafka.cursor import Cursor
from clew.adapters.log.port import Arrival, Extent
from clew.core.errors import LogUnavailableError
from clew.core.units import DAY

BATCH_RECORDS = 1_000
IDLE_CHECK_SECONDS = 2


def requests_topic(cluster: str) -> topics.Topic:
    return topics.Topic(
        f"{cluster}.requests",
        rules=(topics.NO_COMPACTION,),
        tuning={
            # The broker then unpacks what producers compress, and applies its size limit to the result.
            "compression.type": "uncompressed",
            "retention.ms": str(7 * DAY),
            "unclean.leader.election.enable": "false",
        },
    )


class KafkaInbox:
    def __init__(self, connection: Connection, topic: topics.Topic) -> None:
        self._connection, self._topic = connection, topic.name
        with ExitStack() as clients:
            self._admin = clients.enter_context(connection.admin())
            topics.ensure(self._admin, topic)
            topic_id = self._topic_id()
            self._cursor = Cursor(connection, topic.name, idle_fetch_ms=1_000)
            clients.callback(self._cursor.close)
            self.extent = Extent(topic.name, topic_id, self._cursor.start(), self._cursor.end())
            self._require_same_topic()
            self._clients = clients.pop_all()

    def seek(self, offset: int) -> None:
        self._cursor.seek(offset)

    def read(self, wait: float) -> list[Arrival]:
        with self._connection.explained():
            try:
                arrivals = [Arrival(each.offset, each.value or b"") for each in self._cursor.poll(wait, BATCH_RECORDS)]
            except (errors.UnsupportedCodecError, errors.CorruptRecordError):
                # An unknown compression, or a header's name that is not UTF-8.
                arrivals = [Arrival(offset, None) for offset in self._cursor.skip()]
            except (errors.OffsetOutOfRangeError, errors.LogTruncationError) as error:
                raise self._changed() from error
            # Had the topic been made again, these would be from the middle of the new one.
            if arrivals or not self._checked.seconds:
                self._require_same_topic()
        return arrivals

    def close(self) -> None:
        self._clients.close()

    def _topic_id(self) -> str:
        return str(self._admin.describe_topics([self._topic])[0].get("topic_id") or "")

    def _require_same_topic(self) -> None:
        if self._topic_id() != self.extent.topic_id:
            raise self._changed()
        self._checked = Deadline(IDLE_CHECK_SECONDS)

    def _changed(self) -> LogUnavailableError:
        return LogUnavailableError(f"Topic {self._topic} was truncated or deleted while it was being read.")
