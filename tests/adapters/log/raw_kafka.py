"""What other Kafka clients do to a log's topics."""

from contextlib import closing, contextmanager

from kafka import KafkaProducer
from kafka.admin import ConfigResource

from clew.adapters.log.kafka.cursor import Cursor
from tests.adapters.log.events import catch_up, wait_until


def send(producer, topic, records):
    for sent in [producer.send(topic, value, key.encode(), partition=0) for key, value in records]:
        sent.get(60)


def die_in_mid_append(clients, topic, records):
    with clients.producer(transactional_id=topic) as producer:
        producer.init_transactions()
        producer.begin_transaction()
        send(producer, topic, records)


def stored(clients, topic, partition=0):
    with closing(Cursor(clients, topic, partition)) as cursor:
        cursor.seek(cursor.start())
        return catch_up(cursor)


@contextmanager
def open_transaction(clients, topic, partition=0):
    """Another producer's. It is aborted at the end of the block."""
    # Its timeout must outlast the test on a slow machine.
    with KafkaProducer(
        bootstrap_servers=clients.address, transactional_id=f"stranger-{topic}", transaction_timeout_ms=600_000
    ) as producer:
        producer.init_transactions()
        producer.begin_transaction()
        offset = producer.send(topic, b"not an event", b"key", partition=partition).get(60).offset
        try:
            yield offset
        finally:
            producer.abort_transaction()
    with closing(Cursor(clients, topic, partition)) as cursor:
        wait_until(lambda: cursor.stable_end() > offset)


def configure(admin, topic, settings):
    admin.alter_configs([ConfigResource("topic", topic, settings)])
    wait_until(lambda: settings.items() <= own_settings(admin, topic).items())


def own_settings(admin, topic):
    """Those that do not come from the broker's defaults."""
    described = admin.describe_configs([ConfigResource("topic", topic)], config_filter="all")["topic"][topic]
    return {name: each["value"] for name, each in described.items() if each["config_source"] == "DYNAMIC_TOPIC_CONFIG"}
