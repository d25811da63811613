"""Makes topics, and refuses one whose settings would lose or reorder what it holds."""

import time
from collections.abc import Mapping

from kafka import KafkaAdminClient, errors
from kafka.admin import ConfigResource
from msgspec import Struct

from clew.adapters.log.kafka.connection import Deadline
from clew.core.errors import LogError


class Rule(Struct, frozen=True):
    setting: str
    value: str
    harm: str
    """What any other value does."""


CLEAN_ELECTION = Rule("unclean.leader.election.enable", "false", "lets a replica that lacks records become the leader")
NO_COMPACTION = Rule("cleanup.policy", "delete", "drops all but the last record of each key")
KEEP_EVERYTHING = (
    NO_COMPACTION,
    Rule("retention.ms", "-1", "deletes old records"),
    Rule("retention.bytes", "-1", "deletes old records"),
    CLEAN_ELECTION,
)


class Topic(Struct, frozen=True):
    name: str
    rules: tuple[Rule, ...]
    partitions: int = 1
    tuning: Mapping[str, str] = {}
    """Settings for a new topic that its operator may change."""


def exists(admin: KafkaAdminClient, name: str) -> bool:
    return _partition_count(admin, name) > 0


def _partition_count(admin: KafkaAdminClient, name: str) -> int:
    (topic,) = admin.describe_topics([name])
    if errors.for_code(topic["error_code"]) is errors.TopicAuthorizationFailedError:
        raise errors.TopicAuthorizationFailedError(name)
    return len(topic["partitions"])


def ensure(admin: KafkaAdminClient, topic: Topic) -> None:
    """Make the topic unless it exists, and check it."""
    if not exists(admin, topic.name):
        _create(admin, topic)
    # Brokers learn of a new topic one by one, and any of them may be asked.
    deadline = Deadline()
    while not check(admin, topic):
        if not deadline.seconds:
            raise LogError(f"Cannot read the settings of topic {topic.name}. Grant DescribeConfigs on it.")
        time.sleep(0.02)


def _create(admin: KafkaAdminClient, topic: Topic) -> None:
    replicas = min(3, len(admin.describe_cluster()["brokers"]))
    settings = {
        # Writes go on with one broker down, and with three replicas each write is still on two.
        "min.insync.replicas": str(max(1, replicas - 1)),
        "max.message.bytes": str(2**20 + 12),
        **topic.tuning,
        **{rule.setting: rule.value for rule in topic.rules},
    }
    try:
        admin.create_topics(
            {topic.name: {"num_partitions": topic.partitions, "replication_factor": replicas, "configs": settings}}
        )
    except errors.TopicAlreadyExistsError:
        pass  # Another server made it first.
    except (errors.PolicyViolationError, errors.InvalidTopicError, errors.InvalidConfigurationError) as error:
        raise LogError(f"Kafka refused to make topic {topic.name} ({error}). Make it as docs/log.md says.") from error


def check(admin: KafkaAdminClient, topic: Topic) -> bool:
    """Refuse a topic that breaks its rules. False if the broker did not show its settings."""
    partitions = _partition_count(admin, topic.name)
    if partitions and partitions != topic.partitions:
        raise LogError(
            f"Topic {topic.name} has a partition count of {partitions}, and Clew can keep its order only with "
            f"{topic.partitions}. Use another cluster name, or delete the topic if it holds nothing."
        )
    settings = admin.describe_configs([ConfigResource("topic", topic.name)], config_filter="all")["topic"][topic.name]
    if not partitions or not settings:
        return False
    if broken := [rule for rule in topic.rules if settings[rule.setting]["value"] != rule.value]:
        harms = "; ".join(f"{rule.setting}={settings[rule.setting]['value']} {rule.harm}" for rule in broken)
        fix = ",".join(f"{rule.setting}={rule.value}" for rule in broken)
        raise LogError(
            f"Topic {topic.name} could lose data: {harms}. Mend it with: kafka-configs.sh --bootstrap-server "
            f"{admin.config['bootstrap_servers'][0]} --alter --topic {topic.name} --add-config {fix}"
        )
    return True
