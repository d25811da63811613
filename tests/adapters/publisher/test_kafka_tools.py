"""Other people's Kafka tools read the published topics, unchanged."""

import json
import socket
import subprocess
from contextlib import closing

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from clew.adapters.publisher.settings import PublishFormat
from clew.adapters.publisher.topics import TOPICS
from tests.adapters.history.every_event import world_of_every_event
from tests.adapters.publisher.consumer import Consumed, plain
from tests.adapters.publisher.destination import Destination
from tests.processes import eventually, free_port
from tests.shared_data import unavailable
from tools import hadoop

pytestmark = pytest.mark.kafka

CONNECT = [
    *(f"org.apache.kafka:{name}:4.3.1" for name in ("connect-runtime", "connect-json", "connect-file")),
    "org.slf4j:slf4j-simple:1.7.36",
]


@pytest.fixture
def world():
    return world_of_every_event()


@pytest.mark.registry
def test_confluents_deserializer_reads_every_topic(world, recording, kafka, kafka_url, registry_url, tmp_path):
    destination, consumed = Destination(kafka_url, tmp_path), Consumed()
    destination.publish(recording, format=PublishFormat.CONFLUENT, registry=registry_url)

    deserialize = AvroDeserializer(SchemaRegistryClient({"url": registry_url}))
    options = {"bootstrap.servers": kafka, "group.id": destination.prefix, "enable.partition.eof": True}
    with closing(Consumer(options | {"broker.address.family": "v4"})) as consumer:
        for topic in TOPICS:
            name = f"{destination.prefix}.{topic.suffix}"
            consumer.assign([TopicPartition(name, 0, OFFSET_BEGINNING)])
            while not (message := consumer.poll(60)).error():
                value = deserialize(message.value(), SerializationContext(name, MessageField.VALUE))
                assert topic.suffix != "transitions" or value["time"].year == 2024
                consumed.add(topic.suffix, message.key().decode(), value and plain(value))
            assert message.error().code() == KafkaError._PARTITION_EOF

    assert all(consumed.tables[topic.suffix] for topic in TOPICS[1:])
    consumed.check(world.cluster)


def test_a_dead_registry_only_delays_publishing(world, recording, kafka_url, tmp_path, caplog):
    recording.write()
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        settings = {"format": PublishFormat.CONFLUENT, "registry": f"http://127.0.0.1:{unused.getsockname()[1]}"}
        with Destination(kafka_url, tmp_path).publishing(recording.url, **settings) as publisher:
            eventually(lambda: caplog.text.count("Publishing is delayed. The schema registry at") >= 2)

            assert not publisher.outcome.done() and publisher.status.lag_seconds() > 0


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_kafka_connect_sinks_the_json_form_to_a_file(world, recording, kafka, kafka_url, tmp_path):
    if not hadoop.can_run():
        unavailable("Kafka Connect needs Java and Maven.")
    destination, sink = Destination(kafka_url, tmp_path), tmp_path / "sink.txt"
    destination.publish(recording, format=PublishFormat.JSON)
    expected = destination.consume(json.loads).transitions
    worker = {
        "bootstrap.servers": kafka,
        "listeners": f"http://127.0.0.1:{free_port()}",
        "rest.advertised.host.name": "127.0.0.1",
        "plugin.discovery": "service_load",
        "offset.storage.file.filename": tmp_path / "offsets",
        "key.converter": "org.apache.kafka.connect.storage.StringConverter",
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
        "value.converter.schemas.enable": "false",
        "consumer.isolation.level": "read_committed",
        "offset.flush.interval.ms": 200,
    }
    connector = {
        "name": destination.prefix,
        "connector.class": "org.apache.kafka.connect.file.FileStreamSinkConnector",
        "topics": f"{destination.prefix}.transitions",
        "file": sink,
    }
    for name, settings in {"worker": worker, "connector": connector}.items():
        (tmp_path / f"{name}.properties").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    java = ["java", *hadoop.QUICK_START, "-Djava.net.preferIPv4Stack=true", "-cp", hadoop.class_path(CONNECT)]
    command = [*java, "org.apache.kafka.connect.cli.ConnectStandalone", "worker.properties", "connector.properties"]

    def sunk():
        assert connect.poll() is None, (tmp_path / "output").read_text()[-3000:]
        return sink.exists() and sink.read_text().count("\n") >= len(expected)

    with (
        (tmp_path / "output").open("w") as output,
        subprocess.Popen(command, cwd=tmp_path, stdout=output, stderr=output) as connect,
    ):
        try:
            eventually(sunk, 240)
        finally:
            connect.kill()

    # Connect parses each value, and its file sink writes the result as a Java map.
    for line, transition in zip(sink.read_text().splitlines(), expected, strict=True):
        assert all(f"{name}={transition[name] or 'null'}" in line for name in ("position", "id", "to_state"))
