"""Open the log that a URL names."""

import re
from pathlib import Path

from clew.adapters.log.interface import Log
from clew.core.errors import LogError

_KAFKA_URL = re.compile(r"kafka://([^/]*)/?(.*?)/?", re.DOTALL)
_BROKER = re.compile(r"(?:[\w.-]+|\[[0-9a-fA-F:.]+\]):(\d{1,5})", re.ASCII)
# Kafka allows 249 such characters in a topic's name; the rest are left for our suffixes.
_CLUSTER = re.compile(r"[\w.-]{1,200}", re.ASCII)


def open_log(url: str, *, create: bool = False) -> Log:
    """Open `sqlite:///PATH` or `kafka://HOST:PORT[,...]/CLUSTER`. Nothing is created unless `create` is true."""
    if url.startswith("sqlite:///") and (path := url.removeprefix("sqlite:///")):
        from clew.adapters.log.sqlite.log import SqliteLog

        return SqliteLog(Path(path).expanduser().absolute(), create=create)
    if url.startswith("kafka://"):
        brokers, cluster = parse_kafka_url(url)
        from clew.adapters.log.kafka.log import KafkaLog

        return KafkaLog(brokers, cluster, create=create)
    raise LogError(
        f'"{url}" is not a log URL. Write sqlite:///PATH (four slashes for an absolute path) '
        "or kafka://HOST:PORT/CLUSTER."
    )


def parse_kafka_url(url: str) -> tuple[list[str], str]:
    """The brokers' addresses, and the cluster's name."""
    if "@" in url:
        raise LogError(
            "A Kafka URL cannot hold a user or password. Set CLEW_KAFKA_SASL_USERNAME and CLEW_KAFKA_SASL_PASSWORD."
        )
    parts = _KAFKA_URL.fullmatch(url)
    if not parts:
        raise LogError(f'"{url}" is not a Kafka URL. Write kafka://HOST:PORT/CLUSTER.')
    brokers, cluster = [broker.strip() for broker in parts[1].split(",")], parts[2]
    for broker in brokers:
        address = _BROKER.fullmatch(broker)
        if not address or not 0 < int(address[1]) < 2**16:
            raise LogError(f'"{broker}" in {url} is not a broker\'s address. Write HOST:PORT, as in localhost:9092.')
    if not _CLUSTER.fullmatch(cluster):
        raise LogError(
            f"{url} must end in a cluster's name, as in kafka://{parts[1]}/clew: "
            'up to 200 ASCII letters, digits, ".", "_" and "-".'
        )
    return brokers, cluster
