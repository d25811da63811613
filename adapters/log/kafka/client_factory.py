"""Create kafka-python clients whose waits are bounded, which leave no threads behind, and which raise Clew's errors.

This uses private parts of the library, which is why its version is pinned.
"""

import logging
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from kafka import KafkaAdminClient, KafkaProducer, TopicPartition, errors
from kafka.net.compat import KafkaNetClient
from kafka.net.manager import KafkaConnectionManager
from kafka.net.selector import NetworkSelector

from clew.adapters.log.kafka.consumer import BoundedConsumer
from clew.adapters.log.kafka.security import security_options
from clew.core.errors import DamagedLogError, FencedError, LogError, LogUnavailableError

CONNECT_TIMEOUT_SECONDS = 4
REQUEST_TIMEOUT_SECONDS = 10
IDLE_FETCH_MS = 100
"""A broker handles a connection's requests in order, so a seek can wait this long behind an idle fetch."""

OutgoingMessage = tuple[str, bytes, bytes | None]
"""A topic, a key and a value."""

# The library logs each retry as an error, hundreds a second. A program that wants that can set the level itself.
if logging.getLogger("kafka").level == logging.NOTSET:
    logging.getLogger("kafka").setLevel(logging.CRITICAL)


class Deadline:
    def __init__(self, seconds: float = REQUEST_TIMEOUT_SECONDS) -> None:
        self._end = time.monotonic() + seconds

    @property
    def seconds(self) -> float:
        return max(0, self._end - time.monotonic())

    @property
    def milliseconds(self) -> float:
        return self.seconds * 1000


class BoundedProducer(KafkaProducer):  # type: ignore[misc]
    """The library's commit can block for ever, and its `close` leaks a thread if the broker is down. These do not."""

    def transact(self, messages: Iterable[OutgoingMessage]) -> None:
        """Commit each message to its topic's first partition, all or none."""
        self.transact_in_parts([messages])

    def transact_in_parts(self, parts: Iterable[Iterable[OutgoingMessage]]) -> None:
        """One transaction of any size. Each part has its own deadline, and is acknowledged before the next is read."""
        try:
            self._transact(parts)
        except errors.KafkaError as error:
            # Once the transaction has failed, the library's calls raise an error that hides the first.
            raise (self._transaction_manager.last_error or error) from None

    def _transact(self, parts: Iterable[Iterable[OutgoingMessage]]) -> None:
        self.begin_transaction()
        deadline = Deadline()
        for messages in parts:
            sends = [self.send(topic, value, key, partition=0) for topic, key, value in messages]
            deadline = Deadline()
            # The library's commit can succeed after a send was lost.
            for send in sends:
                send.get(deadline.seconds)
        self._finish(self._transaction_manager.begin_commit(), deadline)

    def write_markers(self, topics: Iterable[str], *, commit: bool) -> None:
        """Commit or abort an empty transaction. Its markers also end this id's hanging transactions in the topics."""
        manager, deadline = self._transaction_manager, Deadline()
        self.begin_transaction()
        for partition in (TopicPartition(topic, 0) for topic in topics):
            manager.maybe_add_partition_to_transaction(partition)
            self._sender.wakeup()
            # An abort would forget a partition that the coordinator had not been told of yet.
            while not manager.is_partition_added(partition):
                if manager.last_error or not deadline.seconds:
                    raise manager.last_error or errors.KafkaTimeoutError
                time.sleep(0.002)
        self._finish(manager.begin_commit() if commit else manager.begin_abort(), deadline)

    def _finish(self, result: Any, deadline: Deadline) -> None:
        self._sender.wakeup()
        if not result.wait(deadline.milliseconds):
            raise errors.KafkaTimeoutError

    def close(self, *_: object, **__: object) -> None:
        """Stop at once, dropping whatever has not been sent."""
        self._unregister_cleanup()
        if getattr(self, "_closed", True):
            return
        self._closed = True
        self._sender.force_close()
        # If the thread is waiting on a silent broker, it ends when that request times out.
        self._sender.join(0.5)


class _Selector(NetworkSelector):  # type: ignore[misc]
    def run(self, *args: Any) -> Any:
        """Re-raise a timeout as a copy, to avoid a reference cycle.

        Most polls time out. The library's error refers to the frames that it passed through, which hold what was
        fetched: a megabyte for each poll, until the cycle collector runs.
        """
        try:
            return super().run(*args)
        except errors.KafkaTimeoutError as error:
            raise type(error)(*error.with_traceback(None).args) from None


class _ConnectionManager(KafkaConnectionManager):  # type: ignore[misc]
    """Bootstraps once, and raises the reason for a failure where the library would log it and try again."""

    _failure: BaseException | None = None

    def connect(self, seconds: float) -> None:
        try:
            super().bootstrap(seconds * 1000)
        except (errors.KafkaError, OSError) as error:
            raise self._failure or error from None

    def bootstrap(self, *_: object, **__: object) -> None:
        """Does nothing, since `connect` has already bootstrapped."""

    def get_connection(self, *args: Any, **options: Any) -> Any:
        if self.bootstrapped:
            return super().get_connection(*args, **options)
        if self._failure:
            raise self._failure
        connection = super().get_connection(*args, **options)
        connection.init_future.add_errback(lambda error: setattr(self, "_failure", error))
        return connection

    async def _build_transport(self, *args: Any, **options: Any) -> Any:
        """The library drops a response that arrives with a disconnect, as the one for a wrong password does."""
        transport = await super()._build_transport(*args, **options)
        receive = transport._sock_recv

        def receive_response_first() -> tuple[bytes, Exception | None]:
            data, error = receive()
            return data, None if data else error

        transport._sock_recv = receive_response_first
        return transport


class KafkaClientFactory:
    """Creates clients for one Kafka cluster. It holds no socket itself, and callers must close the clients."""

    def __init__(self, brokers: Sequence[str]) -> None:
        self.address = ",".join(brokers)
        self._brokers = brokers
        self._last_broker: str | None = None
        self._options = {
            "bootstrap_servers": list(brokers),
            "client_id": "clew",
            "kafka_client": self._connect,
            "request_timeout_ms": REQUEST_TIMEOUT_SECONDS * 1000,
            "reconnect_backoff_max_ms": 500,
            **security_options(os.environ),
        }

    def admin(self) -> KafkaAdminClient:
        return KafkaAdminClient(**self._options)

    def consumer(self, isolation: str, idle_fetch_ms: int = IDLE_FETCH_MS) -> BoundedConsumer:
        return BoundedConsumer(
            **self._options,
            isolation_level=isolation,
            auto_offset_reset="none",
            enable_auto_commit=False,
            metrics_enabled=False,
            fetch_max_wait_ms=idle_fetch_ms,
            retry_backoff_ms=20,
        )

    def producer(self, transactional_id: str | None = None, transaction_timeout_ms: int = 30_000) -> BoundedProducer:
        return BoundedProducer(
            **self._options,
            transactional_id=transactional_id,
            enable_idempotence=True,
            metrics_enabled=False,
            batch_size=2**18,
            max_block_ms=REQUEST_TIMEOUT_SECONDS * 1000,
            # How long a dead writer's open transaction can outlive it when no other takes over.
            transaction_timeout_ms=transaction_timeout_ms,
            # A transaction that closely follows another is told to retry, and sleeps this long: 100 ms by default.
            retry_backoff_ms=1 if transactional_id else 20,
        )

    def _connect(self, **options: Any) -> KafkaNetClient:
        """Connect before the client starts its thread, which it would not stop on failure.

        Brokers are tried in turn, starting with the last that answered. The library picks one at random, and would
        spend all its time on a machine that is switched off.
        """
        for broker in sorted(self._brokers, key=lambda broker: broker != self._last_broker):
            selector = _Selector(**options)
            # A second manager would fail to register the same metrics as the first.
            manager = _ConnectionManager(selector, **options | {"bootstrap_servers": [broker], "metrics": None})
            # The library does not pass these on. Left alone, it would have the broker make any topic that it asks
            # about, with a week's retention, and each new client would idle for 100 ms before it asks.
            manager.cluster.config.update(allow_auto_create_topics=False, retry_backoff_ms=10)
            client = KafkaNetClient(selector, manager)
            try:
                manager.connect(CONNECT_TIMEOUT_SECONDS / min(2, len(self._brokers)))
            except (errors.KafkaError, OSError) as error:
                client.close()
                failure = error
            else:
                self._last_broker = broker
                return client
        raise self._translate(failure) from failure

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Translate the library's errors into Clew's."""
        try:
            yield
        except (errors.KafkaError, OSError) as error:
            raise self._translate(error) from error

    def _translate(self, error: BaseException) -> LogError:
        kafka = f"Kafka at {self.address}"
        match error:
            case errors.ProducerFencedError() | errors.InvalidProducerEpochError():
                return FencedError(f"A newer server has taken over the log on {kafka}.")
            case errors.SaslAuthenticationFailedError() | errors.UnsupportedSaslMechanismError():
                return LogError(
                    f"{kafka} refused the login ({error}). Check sasl.mechanism, the user and the password."
                )
            case errors.AuthorizationError():
                return LogError(f"{kafka} denied access ({error}). Grant the ACLs that docs/operating/log.md lists.")
            case errors.MessageSizeTooLargeError():
                return LogError(f"{kafka} refused a record as too large. Raise the topic's max.message.bytes to 1 MiB.")
            case errors.InvalidTimestampError():
                return LogUnavailableError(
                    f"{kafka} refuses writes, since this machine's clock is too far from its own. "
                    "Set the clock, or give the log's topics message.timestamp.type=LogAppendTime."
                )
            case errors.CorruptRecordError():
                return DamagedLogError(f"{kafka} holds a damaged record ({error}). Restore the topic from a replica.")
            case errors.KafkaTimeoutError():
                return LogUnavailableError(
                    f"{kafka} did not answer in time. Check that its brokers run, that enough of them are in sync, "
                    "and that the log's topics still exist."
                )
            case errors.KafkaConnectionError() | errors.NodeNotReadyError() | OSError():
                return LogUnavailableError(
                    f"Cannot reach {kafka} ({error}). Check the address, that the broker runs, "
                    f"and that it speaks {self._options['security_protocol']}."
                )
            case _:
                return LogUnavailableError(f"{kafka} failed a request ({error}). See the broker's log.")
