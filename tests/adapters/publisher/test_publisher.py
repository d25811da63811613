"""The publisher on a real broker: what it writes, how it resumes, and what it refuses."""

import json
import socket
from contextlib import closing

import pytest

from clew.adapters.api_contract import timestamps
from clew.adapters.history.replay_cursor import ReplayCursor
from clew.adapters.log.interface import MAX_RECORD_BYTES
from clew.adapters.log.kafka.cursor import Cursor
from clew.adapters.log.kafka.derived_topics import DerivedTopics
from clew.adapters.publisher import publisher as publisher_module
from clew.adapters.publisher.publisher import Publisher
from clew.adapters.publisher.settings import PublishFormat, PublishSettings
from clew.adapters.publisher.topics import TOPICS
from clew.core.errors import ConflictError, InvalidRequestError
from clew.core.values.units import HOUR
from tests.adapters.history.logs import Recording
from tests.adapters.log.raw_kafka import own_settings
from tests.adapters.publisher.destination import Destination, reach
from tests.core.world import World
from tests.processes import eventually

ALL_TOPICS = [*(topic.suffix for topic in TOPICS), "publisher"]


@pytest.fixture
def destination(kafka_url, tmp_path):
    return Destination(kafka_url, tmp_path)


@pytest.mark.kafka
def test_it_resumes_after_a_transaction_that_was_left_open(world, recording, destination):
    world.add_node()
    job = world.run(tasks=2)
    destination.publish(recording, format=PublishFormat.JSON)
    job.finish()

    with destination.clients.producer(transactional_id=f"{destination.prefix}.publisher") as dying:
        dying.init_transactions()
        dying.begin_transaction()
        for suffix in ("transitions", "publisher"):
            dying.send(f"{destination.prefix}.{suffix}", b"half", b"checkpoint", partition=0).get(60)
    destination.publish(recording, format=PublishFormat.JSON)

    destination.consume(json.loads).check(world.cluster)
    with destination.clients.admin() as admin:
        policies = {
            each: own_settings(admin, f"{destination.prefix}.{each}").get("cleanup.policy") for each in ALL_TOPICS
        }
    assert policies == dict.fromkeys(ALL_TOPICS, "compact") | {"transitions": None}


@pytest.mark.kafka
def test_a_second_publisher_takes_over_and_the_first_stops(world, recording, destination):
    world.add_node()
    recording.write()
    with destination.publishing(recording.url) as first:
        reach(first, len(world.log))
        with destination.publishing(recording.url) as second:
            for _ in range(500):
                world.run().finish()
                recording.write()
                if first.outcome.done():
                    break
                reach(second, len(world.log))
            with pytest.raises(ConflictError, match="Another publisher has taken over"):
                first.outcome.result(60)
            reach(second, len(world.log))

    destination.consume().check(world.cluster)


@pytest.mark.kafka
def test_a_publisher_that_begins_again_does_not_take_back_its_topics(
    world, recording, destination, tmp_path, monkeypatch
):
    monkeypatch.setattr(publisher_module, "CHECK_INTERVAL", 0.1)
    recording.write()
    with destination.publishing(recording.url) as first:
        eventually(lambda: destination.position() == len(world.log))
        with Destination(destination.url, tmp_path / "second").publishing(recording.url) as second:
            eventually(
                lambda: len({json.loads(each.value)["publisher"] for each in destination.messages("publisher")}) > 1
            )

            # Like an outage, this makes it begin again without having been told that it is fenced.
            (tmp_path / "publisher-cache").rename(tmp_path / "moved")

            with pytest.raises(ConflictError, match="Another publisher has taken over"):
                first.outcome.result(60)
            world.add_node()
            recording.write()
            reach(second, len(world.log))


@pytest.mark.kafka
def test_a_large_transaction_is_sent_as_it_is_made_and_stays_all_or_none(destination):
    topic, value = f"{destination.prefix}.transitions", bytes(MAX_RECORD_BYTES)

    def records(*, fails):
        with closing(Cursor(destination.clients, topic)) as cursor:
            before = cursor.end()
            yield from [(topic, b"key", value)] * 7
            assert cursor.end() > before
        if fails:
            raise RuntimeError

    with closing(DerivedTopics(destination.brokers, f"{destination.prefix}.publisher")) as topics:
        topics.ensure([topic], [])
        topics.fence([])
        topics.commit(records(fails=False), b"first")
        with pytest.raises(RuntimeError):
            topics.commit(records(fails=True), b"second")
    with closing(DerivedTopics(destination.brokers, f"{destination.prefix}.publisher")) as topics:
        topics.fence([])

        assert (topics.checkpoint(), len(destination.messages("transitions"))) == (b"first", 7)


@pytest.mark.kafka
def test_topics_that_are_deleted_beneath_it_are_noticed(world, recording, destination, monkeypatch):
    monkeypatch.setattr(publisher_module, "CHECK_INTERVAL", 0.1)
    recording.write()
    with destination.publishing(recording.url) as publisher:
        reach(publisher, len(world.log))
        with destination.clients.admin() as admin:
            admin.delete_topics([f"{destination.prefix}.transitions"])

        with pytest.raises(ConflictError, match="transitions has been deleted"):
            publisher.outcome.result(60)


@pytest.mark.kafka
def test_the_lag_lasts_until_the_end_of_the_log_however_small_the_batches(
    world, recording, destination, tmp_path, monkeypatch
):
    poll = ReplayCursor.poll
    monkeypatch.setattr(ReplayCursor, "poll", lambda cursor, wait, max_events: poll(cursor, wait, 2))
    world.add_node()
    world.run(tasks=2)
    recording.write()
    statuses = []

    def note(status):
        statuses.append(status)
        if status == (len(world.log), None):
            publisher.stop()

    publisher = Publisher(recording.url, PublishSettings(to=destination.url), tmp_path / "caches", note)
    publisher.run()

    assert len(statuses) > 3 and {each.behind_since for each in statuses[:-1]} == {world.now}


@pytest.mark.kafka
def test_topics_that_do_not_follow_from_the_log_are_refused_until_they_are_deleted(
    world, recording, destination, tmp_path
):
    def refusal(log_url, **settings):
        with pytest.raises(ConflictError) as raised:
            destination.publisher(log_url, **settings).run()
        assert (
            f"delete these topics to have them written again from the start of the log: {destination.prefix}."
            in str(raised.value)
        )
        return str(raised.value)

    def other_log(name, world):
        (tmp_path / name).mkdir()
        with closing(Recording(world, tmp_path / name)) as other:
            other.write()
            return other.url

    world.add_node()
    backup = other_log("backup", world)
    world.run()
    destination.publish(recording)
    diverged = World()
    diverged.add_node("4G")
    diverged.run(tasks=4)

    assert "restored from a backup" in refusal(backup)
    assert "restored from a backup" in refusal(other_log("diverged", diverged))
    assert "this log is of another-cluster" in refusal(other_log("other", World(cluster_id="another-cluster")))
    assert "in the format `avro`" in refusal(recording.url, format=PublishFormat.JSON)
    destination.delete("nodes")
    assert ".nodes has been deleted" in refusal(recording.url)
    destination.delete("publisher")
    assert "does not say up to where" in refusal(recording.url)

    destination.delete(*ALL_TOPICS)
    destination.publish(recording)
    destination.consume().check(world.cluster)


@pytest.mark.kafka
def test_finished_work_is_deleted_once_it_is_old_enough(world, recording, destination, monkeypatch):
    monkeypatch.setattr(timestamps, "now", lambda: world.now)
    world.add_node()
    old, live = world.run(), world.run()
    old.finish()
    world.wait("50m")
    recent = world.run()
    recent.finish()
    destination.publish(recording, keep_finished_ms=HOUR)
    assert len(destination.consume().tables["applications"]) == 3

    # Time alone does it, with no new event, and after a restart.
    with destination.publishing(recording.url, keep_finished_ms=HOUR):
        world.wait("20m")
        eventually(lambda: destination.messages("applications")[-1].value is None)

    tables = destination.consume().tables
    assert set(tables["applications"]) == {live.id, recent.id}
    assert {each["application_id"] for each in tables["containers"].values()} == {live.id, recent.id}


@pytest.mark.kafka
def test_work_that_is_published_after_keep_finished_was_dropped_stays(world, recording, destination):
    world.add_node()
    world.run().finish()
    destination.publish(recording, keep_finished_ms=HOUR)
    world.wait("1s")
    later = world.run()
    later.finish()

    destination.publish(recording)

    assert set(destination.consume().tables["applications"]) == {later.id}


@pytest.mark.kafka
def test_a_log_that_is_replaced_beneath_it_is_noticed(world, recording, destination, tmp_path, monkeypatch):
    monkeypatch.setattr(publisher_module, "CHECK_INTERVAL", 0.1)
    world.add_node()
    recording.write()
    with destination.publishing(recording.url) as publisher:
        reach(publisher, len(world.log))
        for file in tmp_path.glob("events.db*"):
            file.unlink()
        with closing(Recording(World(), tmp_path)) as shorter:
            shorter.write()

            with pytest.raises(ConflictError, match="restored from a backup"):
                publisher.outcome.result(60)


def test_an_unreachable_broker_is_waited_for_and_shows_as_lag(world, recording, tmp_path, caplog):
    recording.write()
    started = timestamps.now()
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        destination = Destination(f"kafka://127.0.0.1:{unused.getsockname()[1]}/clew", tmp_path)
        with destination.publishing(recording.url) as publisher:
            eventually(lambda: caplog.text.count("Publishing is delayed. Cannot reach Kafka") >= 2)

            assert not publisher.outcome.done()
            # Without the checkpoint it cannot know that the log's old events are unpublished.
            assert publisher.status.position == 0 and publisher.status.behind_since >= started


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        (PublishSettings(), "say where to publish"),
        (PublishSettings(to="kafka://k:1/p", format=PublishFormat.CONFLUENT), "Give --registry URL"),
        (PublishSettings(to="kafka://k:1/p", format=PublishFormat.CONFLUENT, registry="k:8081"), "takes a URL"),
    ],
)
def test_settings_that_cannot_work_are_refused_at_once(settings, problem):
    with pytest.raises(InvalidRequestError, match=problem):
        settings.destination("sqlite:///events.db")
