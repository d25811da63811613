"""Brokers and producers may compress with any codec, and a small batch may hold a great deal."""

import os
import tracemalloc
from contextlib import closing

import cramjam
import pytest
from kafka import KafkaProducer, errors

from clew import LocalCluster, Submission
from clew.adapters.log.interface import MAX_RECORD_BYTES, RequestRecord
from clew.adapters.log.kafka import request_topic
from clew.adapters.log.kafka.compression import decompress
from tests.adapters.log.blobs import get, put
from tests.adapters.log.events import events, read_all, values, write
from tests.adapters.log.raw_kafka import configure, send
from tests.processes import eventually

CODECS = ["gzip", "snappy", "lz4", "zstd"]


@pytest.fixture
def log_url(kafka_url):
    return kafka_url


def read_requests(opened, count):
    found = []
    eventually(lambda: found.extend(opened.read(0.1)) or len(found) >= count)
    return found


@pytest.mark.kafka
@pytest.mark.parametrize("codec", CODECS)
def test_every_topic_is_read_whatever_the_broker_compresses_it_with(log, clients, admin, cluster, codec):
    for kind in ("events", "files", "requests"):
        configure(admin, f"{cluster}.{kind}", {"compression.type": codec})
    noise = os.urandom(2 * MAX_RECORD_BYTES)
    group = [*events(1, 2000), *events(2001, 2001, noise[:899_000]), *events(2002, 2020, bytes(899_000))]

    write(log, group)
    put(log, "file", noise)
    with clients.producer() as producer:
        send(producer, f"{cluster}.requests", [("key", b"request")])

    assert read_all(log, after=1500) == values(group[1500:])
    with closing(log.reader()) as reader:
        assert max(sum(map(len, batch)) for batch in iter(reader.read, [])) < 3 * 2**20
    assert get(log, "file") == noise
    with closing(log.request_reader()) as opened:
        assert read_requests(opened, 1) == [RequestRecord(0, b"request")]


@pytest.mark.kafka
def test_a_job_survives_a_restart_on_a_broker_that_compresses(log, admin, topic, tmp_path):
    configure(admin, topic, {"compression.type": "lz4"})
    with LocalCluster(0, log=log.url, home=tmp_path) as first:
        job = first.client().submit_application(Submission(command=["true"]))

    with LocalCluster(0, log=log.url, home=tmp_path) as second:
        assert second.client().get_application_report(job).state == "ACCEPTED"


@pytest.mark.kafka
@pytest.mark.parametrize("codec", CODECS)
def test_a_request_that_decompresses_past_the_limit_is_passed_over_in_little_memory(log, kafka, admin, cluster, codec):
    requests, size = f"{cluster}.requests", 16 * 2**20
    # kafka-python can write only gzip here, so the broker converts it.
    configure(admin, requests, {"compression.type": codec})
    with KafkaProducer(bootstrap_servers=kafka, compression_type="gzip", max_request_size=2 * size) as producer:
        send(producer, requests, [("key", bytes(size))])
        send(producer, requests, [("key", b"next")])

    with closing(log.request_reader()) as opened:
        tracemalloc.start()
        try:
            assert read_requests(opened, 2) == [RequestRecord(0, None), RequestRecord(1, b"next")]
            assert tracemalloc.get_traced_memory()[1] < 4 * request_topic.MAX_BATCH_BYTES
        finally:
            tracemalloc.stop()


@pytest.mark.parametrize(
    ("codec", "compress"),
    [
        (1, cramjam.gzip.compress),
        (2, cramjam.snappy.compress_raw),
        (3, cramjam.lz4.compress),
        (4, cramjam.zstd.compress),
    ],
    ids=CODECS,
)
def test_a_batch_is_decompressed_up_to_the_limit_and_no_further(codec, compress):
    data = os.urandom(100) * 1000
    compressed = bytes(compress(data))

    assert decompress(codec, compressed, len(data)) == data
    for damaged, limit in (compressed, len(data) - 1), (compressed[:-9], len(data)):
        with pytest.raises(errors.CorruptRecordError, match="does not decompress"):
            decompress(codec, damaged, limit)
