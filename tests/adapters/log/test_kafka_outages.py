"""Brokers that die, hang and come back."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
from kafka.admin import ConfigResource

from clew.adapters.log.kafka.client_factory import KafkaClientFactory
from clew.adapters.log.urls import open_log
from clew.core.errors import LogError, LogUnavailableError
from tests.adapters.log.blobs import get, put
from tests.adapters.log.events import catch_up, events, read_all, values, wait_until, write
from tests.tools.jars import own_cluster

pytestmark = [pytest.mark.kafka, pytest.mark.timeout(400)]


def extend_to(log, position):
    """Do as a leader does after an outage: fence, catch up and write what is missing, until that works."""

    def attempt():
        with suppress(LogUnavailableError), closing(log.fence()) as writer:
            writer.append(events(len(read_all(log)) + 1, position))
            return True
        return False

    wait_until(attempt)


def assert_all_unavailable(*calls):
    with ThreadPoolExecutor(len(calls)) as pool:
        for outcome in [pool.submit(call) for call in calls]:
            with pytest.raises(LogUnavailableError, match=r"Kafka at 127\.0\.0\.1"):
                outcome.result(timeout=60)


@pytest.mark.parametrize("fault", ["killed", pytest.param("hung", marks=pytest.mark.slow)])
def test_without_its_broker_every_call_fails_in_time_and_nothing_is_lost(fault):
    threads = set(threading.enumerate())
    with own_cluster() as kafka, closing(open_log(f"kafka://{kafka.address}/clew", create=True)) as log:
        (broker,) = kafka.brokers
        with closing(log.fence()) as writer, closing(log.reader()) as reader:
            writer.append(events(1, 3))
            put(log, "file", b"content")
            assert catch_up(reader) == values(events(1, 3))
            calls = [lambda: writer.append(events(4, 6)), reader.read, log.fence, log.reader, log.blobs.sizes]

            if fault == "killed":
                broker.kill()
                assert_all_unavailable(*calls)
                broker.start()
            else:
                with broker.paused():
                    assert_all_unavailable(*calls)

            extend_to(log, 9)
            assert catch_up(reader) == values(events(4, 9))
            assert get(log, "file") == b"content"

    wait_until(lambda: set(threading.enumerate()) <= threads)


@pytest.mark.slow
def test_three_brokers_hold_three_copies_and_outlive_the_partitions_leader():
    with own_cluster(3) as kafka, closing(open_log(f"kafka://{kafka.address}/clew", create=True)) as log:
        with KafkaClientFactory(kafka.address.split(",")).admin() as admin:
            admin.wait_for_topics(["clew.events"])
            (partition,) = admin.describe_topics(["clew.events"])[0]["partitions"]
            settings = admin.describe_configs([ConfigResource("topic", "clew.events")])["topic"]["clew.events"]
        assert (len(partition["replica_nodes"]), settings["min.insync.replicas"]["value"]) == (3, "2")
        extend_to(log, 3)
        with closing(log.reader()) as standby:
            assert catch_up(standby) == values(events(1, 3))

            kafka.brokers[partition["leader_id"] - 1].kill()

            extend_to(log, 6)
            write(log, events(7, 9))
            assert catch_up(standby) == values(events(4, 9))


@pytest.mark.slow
def test_a_rolling_restart_of_three_brokers_loses_nothing():
    with own_cluster(3) as kafka, closing(open_log(f"kafka://{kafka.address}/clew", create=True)) as log:
        for position, broker in enumerate(kafka.brokers, 1):
            broker.stop()
            extend_to(log, position)
            broker.start()

        assert read_all(log) == values(events(1, 3))


@pytest.mark.slow
def test_a_lone_broker_with_kafkas_default_of_three_transaction_replicas_is_told_what_to_set():
    with (
        own_cluster(settings={"transaction.state.log.replication.factor": 3}) as kafka,
        closing(open_log(f"kafka://{kafka.address}/clew", create=True)) as log,
        pytest.raises(LogUnavailableError, match=r"lower their transaction\.state\.log\.replication\.factor"),
    ):
        log.fence()


@pytest.mark.slow
def test_a_writer_so_idle_that_kafka_forgot_it_cannot_unseat_its_successor():
    forgetful = {
        "transactional.id.expiration.ms": 3000,
        "transaction.remove.expired.transaction.cleanup.interval.ms": 100,
    }
    with (
        own_cluster(settings=forgetful) as kafka,
        closing(open_log(f"kafka://{kafka.address}/clew", create=True)) as log,
        KafkaClientFactory([kafka.address]).admin() as admin,
        closing(log.fence()) as old,
    ):
        old.append(events(1, 3))
        wait_until(lambda: not any(admin.list_transactions().values()))

        with closing(log.fence()) as new:
            with pytest.raises(LogError):
                old.append(events(4, 6, b"stale"))
            new.append(events(4, 6))

        assert read_all(log) == values(events(1, 6))
