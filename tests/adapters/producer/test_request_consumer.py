"""What the leader makes of whatever is written to the topic of requests."""

import random
from contextlib import closing

import pytest
from kafka import KafkaProducer, TopicPartition

from clew.adapters.log.interface import TopicRange
from clew.adapters.log.kafka import topics
from clew.adapters.log.kafka.cursor import Cursor
from clew.adapters.producer.requests import KillRequest, MoveRequest, encode
from clew.adapters.server.request_consumer import topic_opened_event
from clew.core.applications.events import ApplicationAccepted
from clew.core.events.leadership import ClusterCreated
from clew.core.request_topic.events import RequestTopicOpened
from clew.core.state.cluster import Cluster
from clew.core.state.leadership import Origin
from clew.core.values.units import DAY, HOUR
from tests.adapters.log.events import wait_until
from tests.adapters.producer.topic import sealed, submission

pytestmark = pytest.mark.kafka


def identity(cluster, user):
    client = cluster.client()
    return client.create_token(user=user).token, client.get_cluster_metrics().cluster_id


def names(cluster):
    return sorted(app.name for app in cluster.client().get_applications())


def make_again(topic):
    """With the broker's default settings, unless a leader makes it first."""
    with topic.connection.admin() as admin:
        old = admin.describe_topics([topic.name])[0]["topic_id"]
        admin.delete_topics([topic.name])
        wait_until(lambda: admin.describe_topics([topic.name])[0]["topic_id"] != old)
        topics.ensure(admin, topics.TopicSpec(topic.name, ()))


def test_an_outcome_ends_the_decision_that_executes_its_request(start, topic):
    with start(auth="simple"):
        topic.write(submission("first", user="alice"))
        (outcome,) = topic.outcomes(1)

    decision = [entry for entry in topic.events() if entry.request_id == "first"]
    assert (decision[0].type, decision[-1]) == ("ApplicationSubmitted", outcome)
    assert [entry.ends_decision for entry in decision] == [False] * (len(decision) - 1) + [True]
    assert (outcome.subject, outcome.actor, outcome.application_id) == ("first", "alice", decision[0].application_id)


def test_garbage_is_refused_as_one_range_and_the_next_request_is_executed(start, topic):
    good, noise = submission("good", name="good"), random.Random(1)
    endless_list = good[: good.index(b"true") - 2] + b"\xfe" + b"\xff" * 8 + b"\x01"
    garbage = [None, b"", b'{"command": "true"}', b"\xc3\x01" + bytes(20), good[:-1], good + b"\0", endless_list]
    garbage += [good + bytes(800_000), submission(""), submission("x" * 257), submission("odd", user="a b")]
    garbage += [good[:10] + noise.randbytes(noise.randrange(200)) for _ in range(1_000)]
    topic.write(*garbage, good)

    with start(auth="simple") as cluster:
        run, accepted = topic.outcomes(2)

        assert (run.first_offset, run.last_offset, accepted.offset) == (0, len(garbage) - 1, len(garbage))
        assert sum(run.reasons.values()) == len(garbage)
        assert len(run.reasons) == 6
        assert names(cluster) == ["good"]


@pytest.mark.slow
def test_a_request_that_is_damaged_anywhere_gets_an_answer(start, topic):
    noise, mutants = random.Random(2), []
    for number in range(600):
        mutant = bytearray(submission(f"request {number}", env={"A": "b"}, queue="default", priority=3, tags=("t",)))
        at = noise.randrange(20, len(mutant))
        mutant[at : at + 1] = noise.choice([noise.randbytes(1), b"\xfe" + b"\xff" * 8 + b"\x01", b"\x01"])
        mutants.append(bytes(mutant))
    last = topic.write(*mutants, submission("last"))

    with start(auth="simple"):
        wait_until(lambda: any(entry.offset == last for entry in topic.events("RequestAccepted")))

    assert len(topic.events("LeaderElected")) == 1
    assert {entry.error for entry in topic.events("RequestRefused")} <= {"InvalidRequestError", "QueueNotFoundError"}
    runs = sum(entry.last_offset - entry.first_offset + 1 for entry in topic.events("RecordsRefused"))
    assert runs + len(topic.events("RequestAccepted", "RequestRefused")) == last + 1


def test_a_record_that_kafkas_client_cannot_unpack_is_passed_over(start, topic):
    class NotUtf8(str):
        def encode(self, *_):
            return b"\xff\xfe"

    topic.write(submission("before", name="before"))
    last = topic.write(*[submission("odd", name="odd")] * 3_000, headers=[(NotUtf8("ab"), b"")])
    topic.write(submission("after", name="after"))

    with start(auth="simple") as cluster:
        _, run, _ = topic.outcomes(3)

        assert (run.first_offset, run.last_offset) == (1, last)
        assert names(cluster) == ["after", "before"]


def test_a_request_that_decompresses_past_the_limit_does_not_block_the_topic(start, topic, kafka):
    with KafkaProducer(bootstrap_servers=kafka, compression_type="gzip", max_request_size=2**24) as producer:
        producer.send(topic.name, submission("packed", env={"PADDING": "x" * 2**22})).get(30)
    topic.write(submission("after", name="after"))

    with start(auth="simple") as cluster:
        run, _ = topic.outcomes(2)

        assert (run.last_offset, names(cluster)) == (0, ["after"])


def test_compressed_requests_are_executed_and_aborted_ones_are_not(start, topic, kafka):
    with KafkaProducer(bootstrap_servers=kafka, compression_type="gzip", transactional_id=topic.name) as producer:
        producer.init_transactions()
        for name, end in ("aborted", producer.abort_transaction), ("committed", producer.commit_transaction):
            producer.begin_transaction()
            producer.send(topic.name, submission(name, name=name, env={"PADDING": "x" * 9_000})).get(30)
            end()

    with start(auth="simple") as cluster:
        topic.outcomes(1)
        assert names(cluster) == ["committed"]


def test_no_one_can_act_as_another(start, topic):
    with start() as cluster:
        (alice, cluster_id), (mallory, _) = identity(cluster, "alice"), identity(cluster, "mallory")
        agent = cluster.client().create_token(agent="node1").token
        genuine = sealed(submission("genuine", name="genuine"), alice, cluster_id)
        topic.write(
            submission("plain", user="alice"),
            sealed(submission("borrowed id"), mallory, cluster_id, token_id=alice.split(".")[1]),
            sealed(submission("owner's id"), mallory, cluster_id, token_id="owner_root"),
            sealed(submission("other cluster"), alice, "00000000-0000-4000-8000-000000000000"),
            sealed(submission("agent"), agent, cluster_id),
            *(genuine[:at] + bytes([genuine[at] ^ 2]) + genuine[at + 1 :] for at in range(len(genuine))),
            sealed(submission("claim", user="alice"), mallory, cluster_id),
            genuine,
        )
        run, claim, accepted = topic.outcomes(3)

        assert run.last_offset == 4 + len(genuine)
        assert (claim.user, claim.error) == ("mallory", "AccessDeniedError")
        assert (accepted.user, names(cluster)) == ("alice", ["genuine"])


def test_neither_topic_shows_a_token_or_an_environment(start, topic):
    with start() as cluster:
        token, cluster_id = identity(cluster, "alice")
        topic.write(sealed(submission("secret", env={"PASSWORD": "swordfish"}), token, cluster_id))
        assert topic.outcomes(1)[0].type == "RequestAccepted"

    for name in (topic.name, topic.name.replace(".requests", ".events")):
        with closing(Cursor(topic.connection, name)) as cursor:
            stored = b"".join(message.value for batch in iter(cursor.read, []) for message in batch)
        assert token.split(".")[1].encode() in stored
        assert not any(secret.encode() in stored for secret in ("PASSWORD", "swordfish", token.split(".")[2]))


def test_a_copied_record_does_not_run_again_even_under_a_new_leader(start, topic, tmp_path):
    queues = tmp_path / "queues.toml"
    queues.write_text("[queues.default]\nmax_apps = 1\n[queues.slow]\n")
    with start(queues=queues) as cluster:
        alice = identity(cluster, "alice")
        topic.write(sealed(submission("first"), *alice), no_room := sealed(submission("second"), *alice))
        accepted, refused = topic.outcomes(2)
        app = accepted.application_id
        topic.write(move := sealed(encode(MoveRequest(request_id="move", application_id=app, queue="slow")), *alice))
        assert (refused.error, topic.outcomes(3)[-1].type) == ("ConflictError", "RequestAccepted")

    with start() as cluster:
        topic.write(no_room, move, sealed(encode(KillRequest(request_id="kill", application_id=app)), *alice))
        run = topic.outcomes(5)[3]

        assert run.reasons == {"It is a copy of an earlier record, or repeats its nonce.": 2}
        assert len(cluster.client().get_applications()) == 1


def test_a_seals_times_must_make_sense(start, topic):
    with start() as cluster:
        alice = identity(cluster, "alice")
        times = [{"age": 2 * HOUR}, {"life": 2 * DAY}, {"age": 2 * DAY}, {"age": -HOUR}]
        topic.write(*(sealed(submission("late"), *alice, **each) for each in times))
        expired, too_long, run = topic.outcomes(3)

        assert "expired at" in expired.message
        assert "by a day at most" in too_long.message
        assert list(run.reasons.values()) == [1, 1]
        assert names(cluster) == []


def test_a_topic_that_is_made_again_is_reported_and_read_from_its_start(start, topic, caplog):
    with start(auth="simple"):
        topic.write(submission("a", name="a"))
        topic.outcomes(1)
    make_again(topic)
    topic.write(submission("b", name="b"), submission("c", name="c"))

    with start(auth="simple") as cluster:
        topic.outcomes(3)
        make_again(topic)
        topic.write(*(submission(name, name=name) for name in "def"))
        topic.outcomes(6)

        assert names(cluster) == list("abcdef")
    assert [problem.split(". ")[0][-8:] for problem in topic.problems()] == ["offset 1", "offset 2"]
    assert "was deleted and made again" in caplog.text


def test_requests_from_before_a_restore_are_not_executed_after_it():
    cluster = Cluster()
    for event in ClusterCreated("old", 1, Origin.LIVE), RequestTopicOpened("requests", "id", 5, None):
        cluster.apply(event, 0)
    assert topic_opened_event(cluster, TopicRange("requests", "id", 0, 9)) is None
    assert (
        "it was read to offset 5, and ends at 3"
        in topic_opened_event(cluster, TopicRange("requests", "id", 0, 3)).problem
    )

    cluster.apply(ClusterCreated("new", 1, Origin.LIVE), 0)

    assert topic_opened_event(cluster, TopicRange("requests", "id", 0, 9)).offset == 9


def test_requests_that_were_deleted_unread_are_reported(start, topic):
    with start(auth="simple"):
        topic.write(submission("a", name="a"))
        topic.outcomes(1)
    last = topic.write(*(submission(name, name=name) for name in "bcd"))
    with topic.connection.admin() as admin:
        admin.delete_records({TopicPartition(topic.name, 0): last})

    with start(auth="simple") as cluster:
        topic.outcomes(2)

        assert names(cluster) == ["a", "d"]
        assert "offsets 1 to 2 went unread" in topic.problems()[0]


def test_a_topic_with_several_partitions_is_named_and_the_server_goes_on(start, kafka_url, caplog, topic):
    with topic.connection.admin() as admin:
        admin.create_partitions({topic.name: 3})

    with start() as cluster:
        wait_until(lambda: "Requests from producers must wait" in caplog.text)

        assert "has a partition count of 3" in caplog.text
        assert cluster.client().create_application()


@pytest.mark.slow
def test_a_request_that_trips_a_bug_is_refused_and_its_neighbours_are_executed(start, topic, monkeypatch):
    sound = ApplicationAccepted.apply

    def faulty(event, cluster):
        if cluster.applications[event.application_id].spec.name == "poison":
            raise ZeroDivisionError
        sound(event, cluster)

    monkeypatch.setattr(ApplicationAccepted, "apply", faulty)
    topic.write(*(submission(name, name=name) for name in ("before", "poison", "after")))

    with start(auth="simple") as cluster:
        _, refused, _ = topic.outcomes(3)

        assert (refused.request_id, "Internal server error" in refused.message) == ("poison", True)
        assert names(cluster) == ["after", "before"]
