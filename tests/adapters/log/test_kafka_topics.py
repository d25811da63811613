"""The settings that topics are made with and checked for, on Apache Kafka and on brokers that offer less."""

import os
import time
from contextlib import closing
from functools import partialmethod

import pytest
from kafka import KafkaAdminClient, KafkaProducer, errors

from clew.adapters.log.kafka import topics
from clew.adapters.log.kafka.log import events_topic
from clew.adapters.log.urls import open_log
from clew.core.errors import LogError
from tests.adapters.log.events import events, read_all, values, write
from tests.adapters.log.raw_kafka import configure, own_settings
from tools.jar_cluster import jar_cluster

pytestmark = pytest.mark.kafka

STAMPED = {"message.timestamp.type": "LogAppendTime"}


@pytest.fixture
def log_url(kafka_url):
    return kafka_url


@pytest.fixture
def forbid(monkeypatch):
    """Refuse to make topics with these settings, as a broker's create.topic.policy does."""
    create, forbidden = KafkaAdminClient.create_topics, set()

    def create_by_policy(admin, new_topics, **options):
        if named := forbidden & {name for each in new_topics.values() for name in each["configs"]}:
            raise errors.PolicyViolationError(f"{named} cannot be set")
        return create(admin, new_topics, **options)

    monkeypatch.setattr(KafkaAdminClient, "create_topics", create_by_policy)
    return lambda *names: forbidden.update(names)


def test_topics_get_only_the_settings_that_they_need(log, admin, cluster):
    assert [own_settings(admin, f"{cluster}.{kind}") for kind in ("events", "files", "requests")] == [
        STAMPED | {"retention.ms": "-1", "retention.bytes": "-1"},
        STAMPED | {"cleanup.policy": "compact", "segment.ms": "600000", "max.compaction.lag.ms": "3600000"},
        STAMPED,
    ]


def test_forbidden_settings_are_left_out_with_a_warning_where_that_is_safe(log_url, admin, cluster, forbid, caplog):
    forbid("segment.ms", "retention.bytes", "unclean.leader.election.enable", "compression.type", *STAMPED)

    open_log(log_url, create=True).close()

    assert own_settings(admin, f"{cluster}.events") == {"retention.ms": "-1"}
    assert own_settings(admin, f"{cluster}.files") == {"cleanup.policy": "compact", "max.compaction.lag.ms": "3600000"}
    assert f"LogAppendTime,segment.ms=600000, so topic {cluster}.files has" in caplog.text


def test_a_writer_whose_clock_is_far_ahead_is_told_so_by_a_topic_that_keeps_its_times(log_url, forbid, monkeypatch):
    forbid(*STAMPED)
    send, ahead = KafkaProducer.send, int((time.time() + 86_400) * 1000)
    monkeypatch.setattr(KafkaProducer, "send", partialmethod(send, timestamp_ms=ahead))

    with closing(open_log(log_url, create=True)) as log, pytest.raises(LogError, match="Set the clock"):
        write(log, events(1, 1))


def test_no_log_is_made_where_it_could_not_be_kept_for_ever(log_url, admin, topic, forbid):
    forbid("retention.ms")

    with pytest.raises(LogError, match=f"refused to make topic {topic} .*retention.ms"):
        open_log(log_url, create=True)
    assert topic not in admin.list_topics()


def test_a_broker_that_describes_fewer_settings_is_used_with_a_warning(log_url, monkeypatch, caplog):
    describe, create = KafkaAdminClient.describe_configs, KafkaAdminClient.create_topics

    def describe_fewer(*arguments, **options):
        described = describe(*arguments, **options)
        for settings in filter(None, described["topic"].values()):
            del settings["unclean.leader.election.enable"], settings["min.insync.replicas"]
            settings["max.message.bytes"]["value"] = None
        return described

    def create_in_silence(*arguments, **options):
        return {"topics": [made | {"configs": None} for made in create(*arguments, **options)["topics"]]}

    monkeypatch.setattr(KafkaAdminClient, "describe_configs", describe_fewer)
    monkeypatch.setattr(KafkaAdminClient, "create_topics", create_in_silence)

    with closing(open_log(log_url, create=True)) as log:
        write(log, events(1, 2))
    with closing(open_log(log_url)) as log:
        assert read_all(log) == values(events(1, 2))
    assert caplog.text.count("Clew assumes unclean.leader.election.enable=false.") == 1


@pytest.mark.parametrize("kind", ["events", "files"])
def test_a_topic_too_small_for_a_record_is_refused_to_servers_and_can_still_be_read(log, admin, cluster, kind):
    configure(admin, f"{cluster}.{kind}", {"max.message.bytes": "999999"})

    with pytest.raises(LogError, match=f"max.message.bytes=999999, .* --topic {cluster}.{kind} --add-config max"):
        open_log(log.url, create=True)
    open_log(log.url).close()


def test_the_smallest_limit_that_is_allowed_takes_the_largest_event(log, admin, topic):
    configure(admin, topic, {"max.message.bytes": str(topics.MIN_MESSAGE_BYTES)})
    open_log(log.url, create=True).close()
    group = events(1, 3, bytes(899_989))

    write(log, group)

    assert read_all(log) == values(group)


def test_a_single_replica_is_warned_of_once(log_url, admin, cluster, caplog):
    for kind, partitions, settings in (
        ("events", 1, {"retention.ms": "-1"}),
        ("files", 2, {"cleanup.policy": "compact"}),
    ):
        options = {"num_partitions": partitions, "replication_factor": 1, "configs": settings}
        admin.create_topics({f"{cluster}.{kind}": options})

    open_log(log_url, create=True).close()

    (warning,) = caplog.messages
    assert warning.startswith(f"Topics {cluster}.events and {cluster}.files: the replication factor is 1")


@pytest.mark.parametrize(("in_sync", "warnings"), [("1", 1), ("2", 0)])
def test_three_replicas_are_warned_of_if_one_can_acknowledge_alone(caplog, in_sync, warnings):
    topic = events_topic("clew")
    settings = {rule.setting: rule.value for rule in topic.required_settings} | {"min.insync.replicas": in_sync}

    topics.warn_of_risks([topics.TopicDescription(topic, 3, settings)])

    assert len(caplog.messages) == caplog.text.count("min.insync.replicas is 1") == warnings


@pytest.mark.slow
def test_unsafe_defaults_of_a_broker_are_overridden():
    unsafe = {
        "unclean.leader.election.enable": "true",
        "message.max.bytes": 500_000,
        "log.cleanup.policy": "compact",
        "min.insync.replicas": 2,
        "compression.type": "lz4",
    }
    with jar_cluster(settings=unsafe) as kafka, closing(open_log(f"kafka://{kafka.address}/clew", create=True)) as log:
        group = events(1, 3, os.urandom(899_000))
        write(log, group)

        assert read_all(log) == values(group)
