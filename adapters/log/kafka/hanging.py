"""Find Clew's own hanging transactions: those that their coordinator has ended, but that a topic still holds open.

Kafka 4.3 drops a transaction's marker if a partition has no leader at that moment, as after a broker's crash
(KAFKA-20734). No timeout ends such a transaction. The next marker of the same transactional id does, which is how
`BoundedProducer.write_markers` repairs it.
"""

from collections.abc import Iterable
from contextlib import suppress

from kafka import KafkaAdminClient, TopicPartition, errors
from kafka.admin import TransactionDescription, TransactionState

_ENDED = TransactionState.EMPTY, TransactionState.COMPLETE_COMMIT, TransactionState.COMPLETE_ABORT


def hanging_topics(admin: KafkaAdminClient, transactional_id: str, topics: Iterable[str]) -> list[str]:
    """Those of the topics whose first partition holds a hanging transaction of this id."""
    before = _open_transactions(admin, topics)
    described = _describe(admin, transactional_id) if before else None
    if described is None or described.state not in _ENDED:
        return []
    # A transaction that was open both before and after the coordinator's answer was open at the time of it.
    throughout = before & _open_transactions(admin, {topic for topic, _, _ in before})
    return sorted(topic for topic, producer_id, _ in throughout if producer_id == described.producer_id)


def last_was_committed(admin: KafkaAdminClient, transactional_id: str) -> bool:
    """Whether the id's latest transaction was committed. The coordinator forgets this when a new producer fences it."""
    described = _describe(admin, transactional_id)
    return described is not None and described.state is TransactionState.COMPLETE_COMMIT


def _describe(admin: KafkaAdminClient, transactional_id: str) -> TransactionDescription | None:
    with suppress(errors.TransactionalIdNotFoundError, errors.AuthorizationError, errors.IncompatibleBrokerVersion):
        return admin.describe_transactions([transactional_id])[transactional_id]
    return None


def _open_transactions(admin: KafkaAdminClient, topics: Iterable[str]) -> set[tuple[str, int, int]]:
    """The topic, producer id and first offset of each. None are seen on a broker that cannot describe producers."""
    with suppress(errors.IncompatibleBrokerVersion):
        return {
            (partition.topic, producer.producer_id, producer.current_transaction_start_offset)
            for partition, state in admin.describe_producers([TopicPartition(topic, 0) for topic in topics]).items()
            for producer in state.active_producers
            if producer.current_transaction_start_offset >= 0
        }
    return set()
