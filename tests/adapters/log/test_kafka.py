"""The faults of a log on Kafka that need no broker of their own."""

import gc
import random
import socket
import subprocess
import sys
import threading
import tracemalloc
from contextlib import closing

import pytest
from kafka import TopicPartition
from kafka.admin import ConfigResource

from clew.adapters.log.kafka import blobs
from clew.adapters.log.kafka.cursor import Cursor
from clew.adapters.log.urls import open_log
from clew.core.errors import DamagedLogError, LogError, LogUnavailableError
from tests.adapters.log.blobs import get, names, put
from tests.adapters.log.events import catch_up, event, events, read_all, values, wait_until, write
from tests.adapters.log.raw_kafka import configure, die_in_mid_append, send, stored

pytestmark = pytest.mark.kafka


@pytest.fixture
def log_url(kafka_url):
    return kafka_url


def test_any_consumer_sees_one_keyed_record_for_each_event(log, clients, topic):
    write(log, events(1, 5), events(6, 7))

    assert [(message.key.decode(), message.value) for message in stored(clients, topic)] == events(1, 7)


def test_half_a_group_from_a_dead_writer_is_never_read(log, clients, topic):
    write(log, events(1, 2))
    die_in_mid_append(clients, topic, events(3, 4, b"lost"))

    with closing(log.reader()) as standby:
        assert catch_up(standby) == values(events(1, 2))
        write(log, events(3, 3))
        assert catch_up(standby) == values(events(3, 3))


def test_a_position_is_found_among_aborted_records_without_reading_from_the_start(log, clients, topic, monkeypatch):
    position = 0
    for committed, aborted in [(3000, 2500), (1, 700), (6000, 1), (800, 1500), (2200, 900)]:
        write(log, events(position + 1, position + committed))
        position += committed
        die_in_mid_append(clients, topic, events(position + 1, position + aborted, b"lost"))
    write(log)
    fetched, read = [], Cursor.read

    def counted_read(*arguments, **options):
        fetched.extend(messages := read(*arguments, **options))
        return messages

    monkeypatch.setattr(Cursor, "read", counted_read)

    for after in [2999, 3000, 3001, 9001, position - 1, position, *random.Random(1).sample(range(position), 4)]:
        fetched.clear()
        assert read_all(log, after) == values(events(after + 1, position))
        assert len(fetched) - (position - after) < 600


@pytest.mark.parametrize(
    ("intruder", "message"),
    [(("key", b"hello"), "a record that is not an event"), (event(9), "position 9"), (event(2), "position 2")],
)
def test_a_record_out_of_place_stops_the_reader_there(log, clients, topic, intruder, message):
    with clients.producer() as producer:
        send(producer, topic, [*events(1, 2), intruder, event(3)])

    seen = []
    with closing(log.reader()) as reader:
        for _ in range(2):
            with pytest.raises(DamagedLogError, match=f"offset 2 holds {message}, where position 3 belongs"):
                seen.extend(value for batch in iter(reader.read, []) for value in batch)

    assert seen == values(events(1, 2))


@pytest.mark.parametrize("cut", [3, 11])
def test_a_truncated_topic_is_damaged(log, admin, topic, cut):
    write(log, events(1, 10))
    assert len(read_all(log)) == 10
    with closing(log.reader()) as behind:
        admin.delete_records({TopicPartition(topic, 0): cut})

        with pytest.raises(DamagedLogError, match="truncated"):
            behind.read()
    with pytest.raises(DamagedLogError, match=f"before offset {cut} are gone"):
        log.reader(after=5)


def test_a_deleted_topic_is_not_made_again_by_its_reader(log, admin, topic):
    write(log, events(1, 10))
    with closing(log.reader()) as reader:
        catch_up(reader)
        admin.delete_topics([topic])
        wait_until(lambda: topic not in admin.list_topics())

        with pytest.raises(LogError):
            reader.read(wait=0.2)

        assert topic not in admin.list_topics()
        open_log(log.url, create=True).close()
        with pytest.raises(DamagedLogError, match="deleted and made again"):
            reader.read()


@pytest.mark.parametrize(
    ("setting", "value", "fix"),
    [
        ("retention.ms", "604800000", "-1"),
        ("retention.bytes", "1000000", "-1"),
        ("cleanup.policy", "compact", "delete"),
        ("unclean.leader.election.enable", "true", "false"),
    ],
)
def test_a_topic_that_could_lose_history_is_refused_with_the_fix(log_url, admin, topic, setting, value, fix):
    admin.create_topics({topic: {"num_partitions": 1, "configs": {"retention.ms": "-1", setting: value}}})

    with pytest.raises(LogError, match=f"{setting}={value} .* --topic {topic} --add-config {setting}={fix}$"):
        open_log(log_url, create=True)


def test_a_topic_of_several_partitions_is_refused(log_url, admin, topic):
    admin.create_topics({topic: {"num_partitions": 3, "configs": {"retention.ms": "-1"}}}, wait_for_metadata=True)

    with pytest.raises(LogError, match="partition count of 3"):
        open_log(log_url)


def test_compaction_frees_deleted_and_abandoned_blobs_and_keeps_the_rest(log, clients, admin, cluster, monkeypatch):
    files = f"{cluster}.files"
    put(log, "kept", b"old" * 400_000)
    put(log, "kept", b"new" * 400_000)
    put(log, "deleted", bytes(3_000_000))

    def cut_off():
        yield bytes(1_000_000)
        raise KeyboardInterrupt

    monkeypatch.setattr(blobs, "ABANDONED_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        log.blobs.put("abandoned", cut_off(), 3_000_000)
    assert names(log) == {"kept", "deleted"}
    log.blobs.delete("deleted")

    admin.alter_configs([ConfigResource("topic", files, {"segment.ms": "100", "max.compaction.lag.ms": "100"})])

    def only_the_kept_blob_is_stored():
        put(log, "a write lets Kafka close the segment", b"")
        return sum(len(chunk.value or b"") for chunk in stored(clients, files, blobs.CHUNKS)) == 1_200_000

    wait_until(only_the_kept_blob_is_stored)
    with closing(open_log(log.url)) as fresh:
        assert get(fresh, "kept") == b"new" * 400_000


def test_what_has_been_read_is_freed_without_the_cycle_collector(log, tmp_path):
    size = 30 * 2**20
    put(log, "file", bytes(size))
    gc.disable()
    tracemalloc.start()
    try:
        log.blobs.open("file", tmp_path).close()

        assert tracemalloc.get_traced_memory()[1] < size / 2
    finally:
        tracemalloc.stop()
        gc.enable()


def test_a_group_that_the_broker_half_refuses_is_not_committed(log, admin, topic):
    configure(admin, topic, {"max.message.bytes": "400000"})

    with pytest.raises(LogError, match="too large"):
        write(log, [event(1, bytes(300_000)), event(2, bytes(500_000))])

    write(log)
    assert read_all(log) == []


@pytest.fixture
def closed_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield unused.getsockname()[1]


def test_an_unreachable_broker_is_named_and_leaves_no_thread(closed_port):
    threads = set(threading.enumerate())

    with pytest.raises(LogUnavailableError, match=f"Cannot reach Kafka at 127.0.0.1:{closed_port} .*ECONNREFUSED"):
        open_log(f"kafka://127.0.0.1:{closed_port}/clew")

    assert set(threading.enumerate()) <= threads


def test_a_dead_and_a_silent_broker_in_the_url_are_passed_over_without_a_word(log, closed_port):
    script = """
import logging, sys
from clew.adapters.log.urls import open_log
logging.basicConfig(level=logging.INFO)
open_log(sys.argv[1]).fence().close()
"""
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = log.url.replace("//", f"//127.0.0.1:{closed_port},127.0.0.1:{silent.getsockname()[1]},")

        done = subprocess.run([sys.executable, "-c", script, url], capture_output=True, text=True)

    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
