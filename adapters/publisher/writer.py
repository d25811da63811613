"""Writes the topics of one prefix together with their checkpoint, and refuses topics that it cannot continue."""

from collections.abc import Iterable

import msgspec

from clew.adapters.avro.event_codec import CHAIN_START
from clew.adapters.history.replica import Replica
from clew.adapters.log.kafka.derived_topics import DerivedTopics
from clew.adapters.publisher.encoding import Encoder, encoder
from clew.adapters.publisher.projection import Update
from clew.adapters.publisher.settings import PublishFormat, PublishSettings
from clew.adapters.publisher.topics import REPORT_TOPICS, TOPICS, TRANSITIONS, Topic
from clew.core.errors import ConflictError


class PublisherCheckpoint(msgspec.Struct, frozen=True, kw_only=True):
    """How far the topics have come. It is stored as JSON, and later releases must be able to read it."""

    publisher: str = ""
    """A random id of the process that wrote it. Empty if nothing has been written."""
    format: PublishFormat
    topic_ids: dict[str, str]
    cluster_id: str = ""
    position: int = 0
    chain: str = CHAIN_START.hex()
    """The log's hash chain at `position`."""
    expired_position: int = 0
    expired_until: int = 0


class TopicWriter:
    """Creates the topics that are missing. It is for one thread, and unusable after an error."""

    def __init__(self, brokers: list[str], prefix: str, settings: PublishSettings) -> None:
        self._prefix, self._settings = prefix, settings
        self._names = {topic: f"{prefix}.{topic.suffix}" for topic in TOPICS}
        self._checkpoint_topic = f"{prefix}.publisher"
        self._topics = DerivedTopics(brokers, self._checkpoint_topic)
        compacted = [self._names[topic] for topic in REPORT_TOPICS.values()]
        self._topic_ids = self._topics.ensure([self._names[TRANSITIONS]], compacted)
        self._encoders: dict[Topic, Encoder] = {}

    def read_checkpoint(self) -> PublisherCheckpoint:
        """The stored checkpoint, or a new one if the topics are empty."""
        topics, wanted = self._topics, self._settings.format
        if not (stored := topics.checkpoint()):
            used = next((name for name in self._names.values() if topics.last_value(name) is not None), None)
            # Another publisher may have just begun.
            if used and not (stored := topics.checkpoint()):
                raise self._refusal(f"Topic {used} has records, but {self._checkpoint_topic} does not say up to where.")
        if not stored:
            return PublisherCheckpoint(format=wanted, topic_ids=self._topic_ids)
        try:
            checkpoint = msgspec.json.decode(stored, type=PublisherCheckpoint)
        except msgspec.DecodeError as error:
            raise self._refusal(f"The last record of {self._checkpoint_topic} is not a checkpoint: {error}.") from None
        for name, topic_id in checkpoint.topic_ids.items():
            if self._topic_ids.get(name, topic_id) != topic_id:
                raise self._refusal(f"Topic {name} has been deleted, so it lacks what was published before.")
        if checkpoint.format is not wanted:
            raise self._refusal(f"These topics are in the format `{checkpoint.format}`, and not `{wanted}`.")
        return checkpoint

    def require_same_events(self, checkpoint: PublisherCheckpoint, replica: Replica) -> None:
        """Raises unless a replica that was advanced to the checkpoint has applied exactly the published events."""
        if replica.chain.hex() == checkpoint.chain:
            return
        if replica.cluster.id == checkpoint.cluster_id:
            problem = "this log no longer has the same events up to there, as when it is restored from a backup."
        else:
            problem = (
                f"this log is of {replica.cluster.id or 'no cluster yet'}. It is another cluster's, or was restored "
                "from a backup, which gives a cluster a new id."
            )
        raise self._refusal(
            f"The topics {self._prefix}.* reach position {checkpoint.position:,} of cluster {checkpoint.cluster_id}, "
            f"and {problem}"
        )

    def is_current(self) -> bool:
        """False once a topic has been deleted. Kafka would let the writer go on if one of the same name appeared."""
        return self._topics.ids(self._topic_ids) == self._topic_ids

    def register_schemas(self) -> None:
        """Call it before `commit`."""
        self._encoders = {topic: encoder(topic, name, self._settings) for topic, name in self._names.items()}

    def fence(self) -> None:
        """Become the only writer. Call it before `commit`."""
        self._topics.fence(self._topic_ids)

    def commit(self, updates: Iterable[Update], checkpoint: PublisherCheckpoint) -> None:
        records = (
            (self._names[topic], key.encode(), None if value is None else self._encoders[topic](value))
            for topic, key, value in updates
        )
        self._topics.commit(records, msgspec.json.encode(checkpoint))

    def close(self) -> None:
        self._topics.close()

    def _refusal(self, problem: str) -> ConflictError:
        return ConflictError(
            f"{problem} Publish under another prefix, or delete these topics to have them written again from the "
            f"start of the log: {', '.join([*self._names.values(), self._checkpoint_topic])}."
        )
