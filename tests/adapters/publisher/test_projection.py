"""The records that a log gives, with no broker."""

import json
import random
from contextlib import closing

import pytest

from clew.adapters.history.replica import Replica
from clew.adapters.log.interface import MAX_RECORD_BYTES
from clew.adapters.publisher.encoding import encoder
from clew.adapters.publisher.expiry import Expiry
from clew.adapters.publisher.projection import Projection
from clew.adapters.publisher.settings import PublishFormat, PublishSettings
from clew.adapters.publisher.topics import REPORT_TOPICS, TOPICS, topic_schema
from clew.adapters.serialization import from_json, to_json
from clew.core.applications.commands import MoveApplication
from clew.core.resources import MAX_AMOUNT
from clew.core.state.snapshot import Snapshot
from clew.core.values.limits import MAX_TASKS
from tests.adapters.history.every_event import world_of_every_event
from tests.adapters.history.logs import Recording
from tests.adapters.publisher.consumer import Consumed, answers, decode_avro
from tests.core.moves import WEIGHTS, Moves
from tests.core.world import World

DECODERS = {PublishFormat.AVRO: decode_avro, PublishFormat.JSON: json.loads}


def publish(log, batch_sizes, value_format=PublishFormat.AVRO, after_each=lambda consumed, cluster: None):
    replica, consumed = Replica(), Consumed()
    projection = Projection(replica)
    encoders = {topic: encoder(topic, topic.suffix, PublishSettings(format=value_format)) for topic in TOPICS}
    while replica.received < len(log):
        replica.feed(log[replica.received : replica.received + batch_sizes()])
        for topic, key, value in projection.take():
            consumed.add(topic.suffix, key, value and DECODERS[value_format](encoders[topic](value)))
        after_each(consumed, replica.cluster)
    return consumed


def random_history(seed, steps=150):
    chance = random.Random(seed)
    moves = Moves(world := World(), chance)
    for name in ["add_node"] * 3 + chance.choices(list(WEIGHTS), list(WEIGHTS.values()), k=steps):
        moves.make(name)
    return world, chance


def check_history(world, chance, most=40):
    def check(consumed, cluster):
        if cluster.position:
            consumed.check(cluster)

    consumed = publish(world.log, lambda: chance.randint(1, most), after_each=check)

    # Publishing again, in other batches, gives the same transitions and the same last values.
    again = publish(world.log, lambda: len(world.log))
    assert again.transitions == consumed.transitions
    for suffix in ("applications", "containers"):
        assert again.tables[suffix] == consumed.tables[suffix]
    # At the position that it names, a record is the query's answer in every field.
    for kind, topic in REPORT_TOPICS.items():
        table = consumed.tables[topic.suffix]
        for key in chance.sample(sorted(table), min(len(table), 2)):
            then = world.replay(position=table[key]["position"]).cluster
            assert consumed.report(kind, key) == answers(then)[0][kind][key]


@pytest.mark.parametrize("seed", range(6))
def test_the_topics_agree_with_the_queries_in_random_histories(seed):
    check_history(*random_history(seed))


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_many_more_histories():
    for seed in range(6, 150):
        check_history(*random_history(seed, steps=200))


def test_the_topics_agree_with_the_queries_after_every_kind_of_event():
    check_history(world_of_every_event(), random.Random(0), most=3)


def test_the_queue_that_a_job_leaves_is_published_again(world):
    world.configure({"default": {}, "other": {}})
    world.add_node()
    leaving, *_ = world.run(), world.run(), world.run(queue="other")

    world.do(MoveApplication(leaving.id, "other"))

    publish(world.log, lambda: 1).check(world.cluster)


@pytest.mark.parametrize(("seed", "keep_ms"), [(0, 0), (1, 60_000)])
def test_expiry_leaves_exactly_the_work_that_is_live_or_recent(seed, keep_ms, tmp_path):
    (world, chance), replica, consumed = random_history(seed), Replica(), Consumed()
    projection = Projection(replica)
    with closing(Recording(world, tmp_path)) as recording, closing(Expiry(recording.log, 0)) as expiry:
        recording.write()
        while replica.received < len(world.log):
            replica.feed(world.log[replica.received :][: chance.randint(1, 30)])
            until = replica.cluster.time - keep_ms
            for topic, key, value in [*projection.take(until), *expiry.take(until, replica.cluster.position)]:
                consumed.add(topic.suffix, key, value)

    for kind, reports in answers(replica.cluster)[0].items():
        kept = {key for key, report in reports.items() if not 0 < getattr(report, "finish_time", 0) <= until}
        assert set(consumed.tables[REPORT_TOPICS[kind].suffix]) == kept
    assert any(each["to_state"] == "COMPLETE" and each["time"] <= until for each in consumed.transitions)


def test_json_has_the_same_values_as_avro():
    world = world_of_every_event()

    as_json, as_avro = (publish(world.log, lambda: 50, each) for each in (PublishFormat.JSON, PublishFormat.AVRO))

    assert (as_json.transitions, as_json.tables) == (as_avro.transitions, as_avro.tables)


def test_a_jobs_transitions_name_its_user_queue_node_and_outcome(world):
    world.add_node()
    job = world.run("2G")
    world.exit(job.container, 3)

    transitions = publish(world.log, lambda: 1).transitions

    steps = [(each["kind"], each["from_state"], each["to_state"]) for each in transitions if each["application_id"]]
    assert [step[1:] for step in steps if step[0] == "container"] == [
        (None, "GRANTED"),
        ("GRANTED", "LAUNCHING"),
        ("LAUNCHING", "RUNNING"),
        ("RUNNING", "COMPLETE"),
    ]
    [end] = [each for each in transitions if each["to_state"] == "COMPLETE"]
    assert (end["user"], end["queue"], end["node"], end["exit_status"]) == ("alice", "root.default", "node1", 3)
    assert end["resource"] == {"memory_mb": 2048, "vcores": 1}
    assert (steps[-1], transitions[-1]["exit_status"]) == (("application", "RUNNING", "FAILED"), 3)


def test_a_projection_that_starts_from_a_snapshot_repeats_no_transition():
    world = world_of_every_event()
    whole = publish(world.log, lambda: 100).transitions
    first = world.replay(position=len(world.log) // 2)
    cluster = from_json(to_json(Snapshot.of(first.cluster)), Snapshot).restore(first.cluster.finished_store)
    start, replica = cluster.position, Replica(cluster, first.chain)
    projection = Projection(replica)

    replica.feed(world.log[start:])

    later = [value for topic, _, value in projection.take() if topic.suffix == "transitions"]
    assert later == [each for each in whole if each["position"] > start]


@pytest.mark.parametrize("value_format", DECODERS)
def test_a_report_too_large_for_kafka_loses_its_longest_list_and_says_so(world, value_format):
    world.run()
    [value] = publish(world.log, lambda: 100).tables["applications"].values()
    topic = REPORT_TOPICS["application"]

    data = encoder(topic, "", PublishSettings(format=value_format))(value | {"command": ["x" * MAX_RECORD_BYTES]})

    assert DECODERS[value_format](data) == value | {"command": [], "truncated": True}


def test_a_sum_too_large_for_a_long_is_capped_and_says_so(world):
    for _ in range(90):
        world.run(vcores=MAX_AMOUNT, tasks=MAX_TASKS)

    queue = publish(world.log, lambda: len(world.log)).tables["queues"]["root.default"]

    assert queue["pending"] == {"memory_mb": 90 * MAX_TASKS * 1024, "vcores": 2**63 - 1} and queue["truncated"]


def test_times_are_timestamps_and_no_field_could_hold_a_secret():
    fields = {(topic.suffix, each["name"]): each["type"] for topic in TOPICS for each in topic_schema(topic)["fields"]}

    times = {
        name for (_, name), kind in fields.items() if "timestamp-millis" in str(kind) and "record" not in str(kind)
    }
    assert times == {
        *("time", "start_time", "launch_time", "finish_time", "accept_time", "deadline", "waiting_since"),
        "time_limit_at",
        *("preempt_at", "since", "last_heard", "drain_deadline", "suspended_until", "add_time", "next_time"),
        "scheduled_time",
    }
    assert not [name for _, name in fields if "token" in name or "env" in name]
