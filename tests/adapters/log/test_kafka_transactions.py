"""An open transaction hides the records after it, and must never be taken for the end of a topic."""

import logging
from contextlib import closing

import pytest

from clew import Submission
from clew.adapters.log.interface import LogBlockedError
from clew.adapters.log.kafka import blobs, cursor, request_topic
from tests.adapters.log.blobs import get, put
from tests.adapters.log.events import catch_up, event, events, read_all, values, write
from tests.adapters.log.raw_kafka import die_in_mid_append, open_transaction, send
from tests.processes import Processes, eventually

pytestmark = pytest.mark.kafka


@pytest.fixture
def log_url(kafka_url):
    return kafka_url


@pytest.fixture(autouse=True)
def short_wait_for_markers(monkeypatch):
    monkeypatch.setattr(cursor, "MARKER_SECONDS", 0.05)


def written_and_marked(log, *groups):
    """The second fence returns only once the markers of the first writer are in the topic."""
    write(log, *groups)
    write(log)


def test_a_reader_gives_what_it_can_and_then_says_what_it_waits_for(log, clients, topic):
    written_and_marked(log, events(1, 2000))
    with closing(log.fence()) as writer, closing(log.reader(1998)) as reader:
        with open_transaction(clients, topic) as offset:
            writer.append(events(2001, 4000))
            writer.append(events(4001, 4001))

            assert reader.read() == values(events(1999, 2000))
            for _ in range(2):
                with pytest.raises(LogBlockedError, match=f"open transaction at offset {offset} of topic {topic}"):
                    reader.read()
            assert log.event_at(1500) == event(1500).value
            with pytest.raises(LogBlockedError):
                log.event_at(3000)

        assert catch_up(reader) == values(events(2001, 4001))


def test_no_one_becomes_the_writer_behind_an_open_transaction(log, clients, topic):
    write(log, events(1, 2))
    with open_transaction(clients, topic) as offset, pytest.raises(LogBlockedError, match=f"--start-offset {offset}"):
        log.fence()

    write(log, events(3, 3))
    assert read_all(log) == values(events(1, 3))


def test_a_dead_writers_group_stops_no_reader_but_leaves_the_end_in_doubt(log, clients, topic):
    written_and_marked(log, events(1, 2))
    die_in_mid_append(clients, topic, events(3, 4))

    assert read_all(log) == values(events(1, 2))
    with pytest.raises(LogBlockedError):
        log.event_at(3)
    write(log)
    assert log.event_at(3) is None


@pytest.mark.parametrize("partition", [blobs.CATALOGUE, blobs.CHUNKS])
def test_a_blob_behind_an_open_transaction_is_neither_missing_nor_damaged(log, clients, cluster, partition):
    with open_transaction(clients, f"{cluster}.files", partition), pytest.raises(LogBlockedError):
        put(log, "file", b"data")
        get(log, "file")

    put(log, "file", b"data")
    assert get(log, "file") == b"data"


def test_requests_behind_an_open_transaction_wait_with_one_warning(log, clients, cluster, caplog, monkeypatch):
    monkeypatch.setattr(request_topic, "IDLE_CHECK_SECONDS", 0)
    monkeypatch.setattr(request_topic, "WARN_AFTER_SECONDS", 0)
    requests = f"{cluster}.requests"
    with closing(log.request_reader()) as opened, clients.producer() as producer, caplog.at_level(logging.WARNING):
        with open_transaction(clients, requests):
            send(producer, requests, [("key", b"request")])
            assert [opened.read(0.01) for _ in range(5)] == [[]] * 5

        assert [arrival.value for arrival in eventually(lambda: opened.read(0.1))] == [b"request"]
    (warning,) = caplog.messages
    assert f"open transaction at offset 0 of topic {requests}" in warning


def test_a_successor_waits_for_a_strangers_transaction_and_loses_no_job(tmp_path, log_url, clients, topic):
    with Processes(tmp_path, log_url) as processes:
        leader, standby = processes.add_server(), processes.add_server()
        client = processes.client()
        with open_transaction(clients, topic) as offset:
            hidden = client.submit_application(Submission(command=["true"]))
            leader.kill()

            eventually(lambda: f"Waiting for an open transaction at offset {offset}" in standby.output)
            for command in ["verify"], ["export", tmp_path / "events.jsonl"]:
                done = processes.clew(*command, "--log", log_url, check=False)
                assert done.returncode and "open transaction" in done.stderr
            assert "Leading" not in standby.output

        later = client.submit_application(Submission(command=["true"]))

        assert {app.application_id for app in client.get_applications()} == {hidden, later}
        assert processes.json("verify")["ok"]
