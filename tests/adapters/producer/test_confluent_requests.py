"""Requests that confluent-kafka's own serializer framed, with a real broker and a real registry."""

import json
import subprocess
import sys
from contextlib import closing

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient, record_subject_name_strategy
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from clew import Client, InvalidRequestError, Submission
from clew.adapters.avro.registry import FOLDER
from clew.adapters.producer.requests import decode
from clew.adapters.schema_registry.framing import prefix_of
from clew.adapters.serialization import to_plain
from tests.adapters.log.events import wait_until
from tests.adapters.producer.registry_gateway import Gateway
from tests.adapters.producer.test_request_consumer import identity, names
from tests.adapters.producer.topic import sealed, submission
from tests.manual.pages import PAGES
from tests.processes import Processes, clean_env, run_clew

pytestmark = [pytest.mark.kafka, pytest.mark.registry]
UNUSED_ID = 2_000_000_000
NOT_FOUND = 404, b'{"error_code": 40403, "message": "Schema not found"}'


@pytest.fixture
def serialize(registry_url):
    def serialized(schema, fields):
        text = (FOLDER / f"requests/{schema}.avsc").read_text() if isinstance(schema, str) else json.dumps(schema)
        settings = {"subject.name.strategy": record_subject_name_strategy}
        return AvroSerializer(client, text, conf=settings)(fields, SerializationContext("any", MessageField.VALUE))

    with SchemaRegistryClient({"url": registry_url}) as client:
        yield serialized


@pytest.fixture
def framed(serialize):
    def job(name, schema="SubmitRequest", **fields):
        return serialize(
            schema, {"request_id": name, "spec": {"name": name, "launch": {"command": ["true"]}}, **fields}
        )

    return job


@pytest.fixture
def gateway(registry_url):
    with closing(Gateway(registry_url)) as opened:
        yield opened


def keys(outcomes):
    return [(entry.type, getattr(entry, "request_key", None)) for entry in outcomes]


def accepted(*request_ids):
    return [("RequestAccepted", each) for each in request_ids]


def test_the_manuals_example_submits_a_job_that_runs(start, topic, registry_url, tmp_path):
    (example,) = [each.code for each in PAGES["docs/building/producers.md"].blocks if "AvroSerializer" in each.code]
    with start(1, auth="simple", registry=registry_url) as cluster:
        run_clew("schemas", tmp_path / "schemas", env=clean_env())
        brokers = cluster.log_url.split("/")[2]
        for shown, real in (
            ("http://registry:8081", registry_url),
            ("broker:9092", brokers),
            ("clew.requests", topic.name),
        ):
            example = example.replace(shown, real)
        subprocess.run([sys.executable, "-c", example], cwd=tmp_path, check=True)
        (outcome,) = topic.outcomes(1)

        report = cluster.client().wait_for_application(outcome.application_id, 60)
        assert (report.user, report.final_status) == ("alice", "SUCCEEDED")


def test_framed_requests_are_sealed_under_the_same_rules(start, topic, registry_url, serialize, framed):
    def reframed(record):
        return serialize("SealedRequest", to_plain(decode(record)))

    with start(1, registry=registry_url) as cluster:
        alice = identity(cluster, "alice")
        both = sealed(framed("both"), *alice)
        topic.write(
            reframed(both),
            reframed(sealed(submission("outer"), *alice)),
            sealed(framed("inner", "SubmitRequest.v2"), *alice),
            reframed(sealed(framed("claim", user="bob"), *alice)),
            framed("plain", user="alice"),
            both,
            reframed(sealed(reframed(sealed(framed("twice"), *alice)), *alice)),
            reframed(sealed(framed("forged"), alice[0] + "0", alice[1])),
        )
        *good, claim, refused = topic.outcomes(5)

        assert keys(good) == accepted("both", "outer", "inner")
        assert (claim.user, claim.error) == ("alice", "AccessDeniedError")
        assert [reason.split(",")[0].split(".")[0] for reason in refused.reasons] == [
            "It is not sealed",
            "It is a copy of an earlier record",
            "It is sealed twice",
            "The request could not be decrypted",
        ]
        report = cluster.client().wait_for_application(good[0].application_id, 60)
        assert (report.user, report.final_status) == ("alice", "SUCCEEDED")


def test_a_retry_is_recognised_in_another_framing_and_in_a_variant_of_the_schema(start, topic, registry_url, framed):
    variant = json.loads((FOLDER / "requests/SubmitRequest.avsc").read_text()) | {"namespace": "org.example"}
    variant["fields"] = [{"name": "trace", "type": ["null", "string"], "default": None}, *variant["fields"][2::-1]]
    topic.write(submission("once", name="once"), framed("once"), framed("once", variant))
    topic.write(framed("traced", variant, trace="x"))

    with start(auth="simple", registry=registry_url) as cluster:
        *retries, refused = topic.outcomes(4)

        assert (keys(retries), names(cluster)) == (accepted("once") * 3, ["once"])
        assert "sets a field that the leader's SubmitRequest lacks" in str(refused.reasons)


def test_a_server_without_a_registry_says_what_to_do(start, topic, framed):
    topic.write(framed("framed"), submission("next"))
    with start(auth="simple"):
        refused, following = topic.outcomes(2)

    assert "Start every server with --registry URL" in str(refused.reasons)
    assert following.request_key == "next"


@pytest.mark.parametrize(
    "url", ["127.0.0.1:8081", "http://[::1", "http://127.0.0.1:port", "http://me:secret@127.0.0.1"]
)
def test_a_server_does_not_start_with_a_malformed_registry_url(start, url):
    with pytest.raises(InvalidRequestError, match="--registry") as refusal, start(registry=url):
        pass
    assert "secret" not in str(refusal.value)


def test_requests_wait_in_order_through_every_failure_of_the_registry(start, topic, gateway, framed, caplog):
    faults = ["drop", (503, b"busy"), (404, b"<html>No such page</html>"), (200, b"<html>Sign in</html>"), (429, b"")]
    gateway.fault = faults[0]
    topic.write(submission("before"), framed("waits"), submission("behind"), framed("last"))
    with start(1, auth="simple", registry=gateway.url) as cluster:
        for gateway.fault in faults:
            asked = len(gateway.paths)
            wait_until(lambda: len(gateway.paths) > asked)  # noqa: B023
        client = cluster.client()
        by_http = client.submit_application(Submission(command=["true"]))
        assert client.wait_for_application(by_http, 60).final_status == "SUCCEEDED"
        assert keys(topic.outcomes(1)) == accepted("before")

        gateway.fault = None
        assert keys(topic.outcomes(4)) == accepted("before", "waits", "behind", "last")

        gateway.fault = "drop"
        topic.write(framed("cached"))
        assert keys(topic.outcomes(5))[4:] == accepted("cached")
    assert f"Requests from producers must wait. The schema registry at {gateway.url}" in caplog.text
    assert len(topic.events("LeaderElected")) == 1


def test_a_standby_takes_over_from_a_leader_whose_registry_hangs(
    kafka_url, registry_url, topic, gateway, framed, tmp_path
):
    gateway.fault = "hang"
    with Processes(tmp_path, kafka_url) as cluster, closing(Gateway(registry_url)) as working:
        leader = cluster.add_server("--auth", "simple", "--registry", gateway.url)
        cluster.add_server("--auth", "simple", "--registry", working.url)
        topic.write(framed("first"), submission("second"))
        wait_until(lambda: gateway.paths)
        with Client(cluster.urls, user="alice") as client:
            assert client.create_application()
        assert working.paths == []

        leader.stop()

        assert keys(topic.outcomes(2)) == accepted("first", "second")
        assert len(topic.events("LeaderResigned")) == 1


def test_a_wrong_login_delays_requests_and_the_right_one_lets_them_through(
    start, topic, gateway, framed, monkeypatch, caplog
):
    gateway.login = "clew:pass:wörd"
    monkeypatch.setenv("CLEW_REGISTRY_USERNAME", "clew")
    monkeypatch.setenv("CLEW_REGISTRY_PASSWORD", "mistyped")
    topic.write(framed("waits"))
    with start(auth="simple", registry=gateway.url):
        wait_until(lambda: "Check CLEW_REGISTRY_USERNAME and CLEW_REGISTRY_PASSWORD" in caplog.text)
    assert "mistyped" not in caplog.text

    monkeypatch.setenv("CLEW_REGISTRY_PASSWORD", "pass:wörd")
    with start(auth="simple", registry=gateway.url):
        assert keys(topic.outcomes(1)) == accepted("waits")


def test_a_flood_of_ids_that_name_no_request_is_one_refusal(start, topic, gateway, serialize, framed):
    order = serialize({"type": "record", "name": "Order", "fields": [{"name": "id", "type": "long"}]}, {"id": 1})
    flood = [prefix_of(UNUSED_ID + number % 30) + b"body" for number in range(3_000)]
    topic.write(order, b"\0\xff\xff\xff\xff", b"\0\0", *flood, framed("good"))

    with start(auth="simple", registry=gateway.url):
        refused, good = topic.outcomes(2)

    assert list(refused.reasons.values()) == [1, 2, len(flood)]
    assert "has no schema with its id" in list(refused.reasons)[2]
    assert good.request_key == "good"
    assert len(gateway.paths) < len(flood) / 5


def test_an_id_is_not_unknown_for_good_nor_because_one_replica_lags(start, topic, gateway, framed):
    gateway.fault = NOT_FOUND
    topic.write(framed("too early"))
    with start(auth="simple", registry=gateway.url):
        assert keys(topic.outcomes(1)) == [("RecordsRefused", None)]

        gateway.fault, gateway.next_fault = None, NOT_FOUND
        topic.write(framed("lagging", "SubmitRequest.v2"))
        topic.outcomes(2)
        topic.write(framed("registered since"))

        assert keys(topic.outcomes(3))[1:] == accepted("lagging", "registered since")
