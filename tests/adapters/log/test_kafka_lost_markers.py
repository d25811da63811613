"""Kafka can end a transaction without writing its marker. That must neither stop a cluster nor lose its events."""

import uuid
from contextlib import closing

import pytest

from clew.adapters.avro.event_codec import decode, format_at
from clew.adapters.history.replica import Replica
from clew.adapters.home import Home
from clew.adapters.log.interface import HangingTransactionError, Record
from clew.adapters.log.kafka.derived_topics import DerivedTopics
from clew.adapters.log.positions import ends_decision
from clew.adapters.log.urls import open_log
from clew.adapters.server.high_water_marks import HighWaterMarks
from clew.core.events.base import Entry
from clew.core.events.leadership import LeaderResigned
from clew.core.formats.versions import FORMAT_LEVEL
from tests.adapters.log.events import read_all, values, write
from tests.adapters.log.raw_kafka import lose_marker, stored
from tests.processes import Processes
from tests.tools.jars import own_cluster

pytestmark = pytest.mark.kafka


@pytest.fixture(scope="module")
def kafka():
    with own_cluster(settings={"transaction.partition.verification.enable": "false"}) as cluster:
        yield cluster.address


def resignation(position, *, last, like=None):
    epoch, time, cluster_id = (like.epoch, like.time, like.cluster_id) if like else (1, 1, str(uuid.uuid4()))
    entry = Entry(position, epoch, time, "clew", "request", last, LeaderResigned(cluster_id))
    return Record(cluster_id, format_at(LeaderResigned, FORMAT_LEVEL).encode(entry))


def test_lost_markers_are_repaired(kafka, clients, tmp_path):
    """One test, so that its cases share a broker however the tests are distributed."""
    a_whole_decision_is_kept_and_a_partial_one_is_dropped(kafka, clients)
    a_lone_server_starts_with_what_it_acknowledged(kafka, clients, tmp_path)
    a_publisher_follows_the_coordinator(kafka, clients)


def a_whole_decision_is_kept_and_a_partial_one_is_dropped(kafka, clients):
    for whole in True, False:
        topic = f"whole-{whole}.events"
        first, hidden = resignation(1, last=True), [resignation(2, last=False), resignation(3, last=whole)]
        assert [ends_decision(each.value) for each in hidden] == [False, whole]
        with closing(open_log(f"kafka://{kafka}/whole-{whole}", create=True)) as log:
            write(log, [first])
            lose_marker(clients, topic, [(topic, *each) for each in hidden], committed=whole)
            with pytest.raises(HangingTransactionError):
                log.event_at(2)

            following = resignation(4 if whole else 2, last=True)
            write(log, [following])

            assert read_all(log) == values([first, *(hidden if whole else []), following])


def a_lone_server_starts_with_what_it_acknowledged(kafka, clients, tmp_path):
    with (
        Processes(tmp_path, f"kafka://{kafka}/lone") as processes,
        closing(open_log(processes.log_url, create=True)) as log,
    ):
        server = processes.add_server()
        server.stop()
        logged = read_all(log)
        hidden = resignation(len(logged) + 1, last=True, like=decode(logged[-1], len(logged)))
        lose_marker(clients, "lone.events", [("lone.events", *hidden)], committed=True)
        replica, marks = Replica(), HighWaterMarks(Home(server.home), log.url)
        replica.feed([*logged, hidden.value])
        marks.advance(replica.cluster, hidden.value)
        marks.prepare_save()()

        server.start()
        processes.client().create_token(user="ana")

        assert read_all(log)[len(logged)] == hidden.value
        assert "Kafka has lost the end" in server.output and "It is now committed" in server.output


def a_publisher_follows_the_coordinator(kafka, clients):
    for committed in True, False:
        checkpoints, stream = f"derived-{committed}.publisher", f"derived-{committed}.stream"
        with closing(DerivedTopics([kafka], checkpoints)) as topics:
            names = topics.ensure([stream], [])
            records = [(stream, "key", b"lost"), (checkpoints, "checkpoint", b"1")]
            lose_marker(clients, checkpoints, records, committed=committed)

            topics.fence(names)

            assert topics.checkpoint() == (b"1" if committed else None)
            topics.commit([(stream, b"key", b"next")], b"2")
        assert [each.value for each in stored(clients, stream)] == [b"lost"] * committed + [b"next"]
