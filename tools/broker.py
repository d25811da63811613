"""A real Kafka broker for tests and demos. `python -m tools.broker` runs one until it is interrupted."""

import argparse
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

import psutil

from tools.jar_cluster import (
    TIMEOUT_SECONDS,
    BrokerError,
    NoBrokerError,
    can_run_jars,
    free_ports,
    is_free,
    jar_cluster,
)

IMAGE = "confluentinc/cp-kafka:7.9.10"
NO_BROKER_EXIT = 3


@contextmanager
def broker(port: int | None = None) -> Iterator[str]:
    """Yield a bootstrap address: `CLEW_TEST_KAFKA` if it is set and no port is given, or else a new broker's."""
    if port is None and (address := os.environ.get("CLEW_TEST_KAFKA")):
        yield address
    elif port and not is_free(port):
        raise BrokerError(f"Port {port} is in use. Stop what listens there, or choose another port.")
    elif _docker_runs():
        with _container(port or next(free_ports())) as address:
            yield address
    elif can_run_jars():
        with jar_cluster(port=port) as cluster:
            yield cluster.address
    else:
        raise NoBrokerError(
            "No Kafka broker can be run here. Start Docker, or install Maven and Java 17 or newer, "
            "or set CLEW_TEST_KAFKA to the HOST:PORT of a broker."
        )


def _docker_runs() -> bool:
    import docker  # type: ignore[import-untyped]

    try:
        with closing(docker.from_env(timeout=5)) as client:
            return bool(client.ping())
    except (docker.errors.DockerException, OSError):
        return False


@contextmanager
def _container(port: int) -> Iterator[str]:
    from testcontainers.community.kafka import KafkaContainer
    from testcontainers.core.config import testcontainers_config

    # The reaper would publish a port of its own on every address.
    testcontainers_config.ryuk_disabled = True
    testcontainers_config.tc_host_override = "127.0.0.1"
    container = KafkaContainer(IMAGE).with_kraft()
    # `with_bind_ports` takes no address. This mapping goes to Docker as it is.
    container.ports[str(container.port)] = ("127.0.0.1", port)  # type: ignore[assignment]
    container.with_env("KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR", "1")
    container.with_env("KAFKA_TRANSACTION_STATE_LOG_MIN_ISR", "1")
    container.with_env("KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS", "1")
    container.with_env("KAFKA_LOG_CLEANER_BACKOFF_MS", "500")
    try:
        yield container.start(TIMEOUT_SECONDS).get_bootstrap_server()
    finally:
        container.stop()


@contextmanager
def interruptible() -> Iterator[None]:
    """Leave the block quietly on Ctrl-C, SIGTERM or SIGHUP."""
    signals = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

    def interrupt(*_: object) -> None:
        # A second Ctrl-C must not cut the clean-up short.
        for number in signals:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number in signals:
        signal.signal(number, interrupt)
    with suppress(KeyboardInterrupt):
        yield


def wait_for_exit(pid: int | None) -> None:
    """Return when that process has ended, or never if there is no `pid`."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.broker", description="Run a Kafka broker on 127.0.0.1.")
    parser.add_argument("--port", type=int, default=9092, help="0 picks a free one (default: 9092)")
    parser.add_argument("--owner", type=int, metavar="PID", help="stop when this process ends")
    options = parser.parse_args()
    if not 0 <= options.port < 2**16:
        parser.error("--port must be between 0 and 65535")
    try:
        with interruptible(), broker(options.port) as address:
            print(address, flush=True)
            print(f"Kafka is ready. Use --log kafka://{address}/clew, and stop it with Ctrl-C.", file=sys.stderr)
            wait_for_exit(options.owner)
    except BrokerError as error:
        print(error, file=sys.stderr)
        return NO_BROKER_EXIT if isinstance(error, NoBrokerError) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
