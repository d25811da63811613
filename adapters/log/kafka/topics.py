"""Create topics, and refuse an existing one whose settings could lose or reorder its records.

Brokers other than Apache Kafka's lack some settings, and managed services forbid some. So a new topic is given only
the settings in which it must differ from the broker's defaults, and a setting that is not described is not an error.
"""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from kafka import KafkaAdminClient, errors
from kafka.admin import ConfigResource
from msgspec import Struct

from clew.adapters.log.kafka.client_factory import Deadline
from clew.core.errors import LogError

log = logging.getLogger(__name__)

SAFE_REPLICAS = 3
MIN_MESSAGE_BYTES = 1_000_000
"""Enough for the largest record with its key, its batch's header, and what compression adds to random bytes."""
_MESSAGE_BYTES, _MIN_IN_SYNC = "max.message.bytes", "min.insync.replicas"
_KAFKA_DEFAULTS = {
    "cleanup.policy": "delete",
    "delete.retention.ms": "86400000",
    _MESSAGE_BYTES: "1048588",
    _MIN_IN_SYNC: "1",
    "retention.bytes": "-1",
    "retention.ms": "604800000",
    "unclean.leader.election.enable": "false",
}
"""Assumed for any default that a broker does not report."""
_BROKER_TIMESTAMPS = {"message.timestamp.type": "LogAppendTime"}
"""Otherwise Kafka 4 refuses the records of a writer whose clock is over an hour ahead."""
_REFUSALS = (errors.PolicyViolationError, errors.InvalidConfigurationError, errors.InvalidRequestError)


class RequiredSetting(Struct, frozen=True):
    setting: str
    value: str
    risk: str
    """What any other value does, for the error message."""


CLEAN_ELECTION = RequiredSetting(
    "unclean.leader.election.enable", "false", "lets a replica that lacks records become the leader"
)
NO_COMPACTION = RequiredSetting("cleanup.policy", "delete", "drops all but the last record of each key")
KEEP_EVERYTHING = (
    NO_COMPACTION,
    RequiredSetting("retention.ms", "-1", "deletes old records"),
    RequiredSetting("retention.bytes", "-1", "deletes old records"),
    CLEAN_ELECTION,
)


class TopicSpec(Struct, frozen=True):
    name: str
    required_settings: tuple[RequiredSetting, ...]
    partitions: int = 1
    tuning: Mapping[str, str] = {}
    """Settings for a new topic that its operator may change, and that are left out if the broker forbids them."""
    pinned: tuple[str, ...] = ()
    """Required settings that are set on a new topic even if they match the broker's defaults, which can change."""
    takes_large_records: bool = False


class TopicDescription(Struct, frozen=True):
    """A topic as the broker has it."""

    topic: TopicSpec
    replicas: int
    settings: Mapping[str, str]


def exists(admin: KafkaAdminClient, name: str) -> bool:
    return bool(_partitions(admin, name))


def _partitions(admin: KafkaAdminClient, name: str) -> list[dict[str, Any]]:
    (topic,) = admin.describe_topics([name])
    if errors.for_code(topic["error_code"]) is errors.TopicAuthorizationFailedError:
        raise errors.TopicAuthorizationFailedError(name)
    return list(topic["partitions"])


def ensure(admin: KafkaAdminClient, topic: TopicSpec) -> TopicDescription:
    """Create the topic unless it exists, and check that it can be written to."""
    if not exists(admin, topic.name):
        _create(admin, topic)
    # Brokers learn of a new topic one by one, and any of them may be asked.
    deadline = Deadline()
    while (found := check(admin, topic)) is None:
        if not deadline.seconds:
            raise LogError(f"Cannot read the settings of topic {topic.name}. Grant DescribeConfigs on it.")
        time.sleep(0.02)
    if topic.takes_large_records and _limits_messages(found.settings):
        raise LogError(
            f"Topic {topic.name} has {_MESSAGE_BYTES}={found.settings[_MESSAGE_BYTES]}, and Clew needs at least "
            f"{MIN_MESSAGE_BYTES}. {_how_to_set(admin, topic, {_MESSAGE_BYTES: _KAFKA_DEFAULTS[_MESSAGE_BYTES]})}"
        )
    return found


def _limits_messages(settings: Mapping[str, str]) -> bool:
    return int(settings.get(_MESSAGE_BYTES, MIN_MESSAGE_BYTES)) < MIN_MESSAGE_BYTES


def _create(admin: KafkaAdminClient, topic: TopicSpec) -> None:
    replicas = min(SAFE_REPLICAS, len(admin.describe_cluster()["brokers"]))

    def create(settings: Mapping[str, str], *, dry_run: bool = False) -> dict[str, str]:
        """Returns all the settings that the topic gets, if the broker reports them."""
        options = {"num_partitions": topic.partitions, "replication_factor": replicas, "configs": dict(settings)}
        (created,) = admin.create_topics({topic.name: options}, validate_only=dry_run)["topics"]
        return _values(created.get("configs") or {})

    def validate(settings: Mapping[str, str]) -> dict[str, str] | None:
        try:
            return create(settings, dry_run=True)
        except _REFUSALS:
            return None

    try:
        required, optional = _differences(topic, replicas, _KAFKA_DEFAULTS | (validate({}) or {}))
        try:
            create(required | optional)
        except _REFUSALS:
            allowed = {
                name: value for name, value in optional.items() if validate(required | {name: value}) is not None
            }
            create(required | allowed)
            forbidden = {name: value for name, value in optional.items() if name not in allowed}
            log.warning("Kafka forbids %s, so topic %s has the broker's defaults.", _listed(forbidden), topic.name)
    except errors.TopicAlreadyExistsError:
        pass  # Another server created it first.
    except (*_REFUSALS, errors.InvalidTopicError, errors.InvalidReplicationFactorError) as error:
        raise LogError(
            f"Kafka refused to make topic {topic.name} ({error}). Make it as docs/operating/log.md says."
        ) from error


def _differences(topic: TopicSpec, replicas: int, defaults: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """The settings to give a new topic: those that are required, and those that are optional."""
    required = {
        each.setting: each.value for each in topic.required_settings if each.value != defaults.get(each.setting)
    }
    # Writes go on with one broker down, and with three replicas each write is still on two.
    wanted = {_MIN_IN_SYNC: str(max(1, replicas - 1)), **_BROKER_TIMESTAMPS, **topic.tuning}
    optional = {name: value for name, value in wanted.items() if value != defaults.get(name)}
    optional |= {each.setting: each.value for each in topic.required_settings if each.setting in topic.pinned}
    if _limits_messages(defaults):
        (required if topic.takes_large_records else optional)[_MESSAGE_BYTES] = _KAFKA_DEFAULTS[_MESSAGE_BYTES]
    return required, {name: value for name, value in optional.items() if name not in required}


def check(admin: KafkaAdminClient, topic: TopicSpec) -> TopicDescription | None:
    """Raise unless the topic has its required settings. Returns None if the broker did not report them."""
    partitions = _partitions(admin, topic.name)
    if partitions and len(partitions) != topic.partitions:
        raise LogError(
            f"Topic {topic.name} has a partition count of {len(partitions)}, and Clew can keep its order only with "
            f"{topic.partitions}. Use another cluster name, or delete the topic if it holds nothing."
        )
    described = admin.describe_configs([ConfigResource("topic", topic.name)], config_filter="all")
    settings = _values(described["topic"][topic.name])
    if not partitions or not settings:
        return None
    if broken := [each for each in topic.required_settings if settings.get(each.setting, each.value) != each.value]:
        risks = "; ".join(f"{each.setting}={settings[each.setting]} {each.risk}" for each in broken)
        fix = _how_to_set(admin, topic, {each.setting: each.value for each in broken})
        raise LogError(f"Topic {topic.name} could lose data: {risks}. {fix}")
    return TopicDescription(topic, min(len(partition["replica_nodes"]) for partition in partitions), settings)


def warn_of_risks(found: Iterable[TopicDescription]) -> None:
    """One warning for each risk, however many topics share it."""
    affected: dict[str, list[str]] = {}
    for each in found:
        for risk in _risks(each):
            affected.setdefault(risk, []).append(each.topic.name)
    for risk, names in affected.items():
        log.warning("%s %s: %s", "Topics" if len(names) > 1 else "Topic", " and ".join(names), risk)


def _risks(found: TopicDescription) -> Iterator[str]:
    if found.replicas < SAFE_REPLICAS:
        yield (
            f"the replication factor is {found.replicas}, so acknowledged work can be lost with one broker. "
            f"Use {SAFE_REPLICAS} replicas in production."
        )
    elif found.settings.get(_MIN_IN_SYNC) == "1":
        yield f"{_MIN_IN_SYNC} is 1, so acknowledged work can be lost with one broker. Set it to 2."
    if unknown := {
        each.setting: each.value for each in found.topic.required_settings if each.setting not in found.settings
    }:
        yield f"the broker does not describe all the settings that Clew checks. Clew assumes {_listed(unknown)}."


def _values(described: Mapping[str, Mapping[str, str | None]]) -> dict[str, str]:
    return {name: value for name, setting in described.items() if (value := setting["value"]) is not None}


def _listed(settings: Mapping[str, str]) -> str:
    return ",".join(f"{name}={value}" for name, value in settings.items())


def _how_to_set(admin: KafkaAdminClient, topic: TopicSpec, settings: Mapping[str, str]) -> str:
    return (
        f"Fix it with: kafka-configs.sh --bootstrap-server {admin.config['bootstrap_servers'][0]} "
        f"--alter --topic {topic.name} --add-config {_listed(settings)}"
    )


def topic_ids(admin: KafkaAdminClient, names: list[str]) -> dict[str, str]:
    """The id of each of these topics that exists. A topic that is deleted and created again gets a new one."""
    described = admin.describe_topics(names)
    return {each["name"]: str(each.get("topic_id") or "") for each in described if each["partitions"]}
