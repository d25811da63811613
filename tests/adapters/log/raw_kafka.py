"""What other Kafka clients do to a log's topics."""

from contextlib import closing, contextmanager

from kafka import KafkaProducer, TopicPartition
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


def lose_marker(clients, transactional_id, records, *, committed):
    """Leave what KAFKA-20734 does: the coordinator has ended a transaction, and these records' topics have no marker.

    The broker must not verify that a partition was added to the transaction.
    """
    with clients.producer(transactional_id=transactional_id) as producer, clients.admin() as admin:
        producer.init_transactions()
        admin.create_topics({f"{transactional_id}.other": {"num_partitions": 1, "replication_factor": 1}})
        producer.begin_transaction()
        send(producer, f"{transactional_id}.other", [("key", b"value")])
        for topic, key, value in records:
            producer._transaction_manager._partitions_in_transaction.add(TopicPartition(topic, 0))
            send(producer, topic, [(key, value)])
        producer.commit_transaction() if committed else producer.abort_transaction()
        wait_until(lambda: "Complete" in admin.describe_transactions([transactional_id])[transactional_id].state.value)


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
