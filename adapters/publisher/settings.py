"""What to publish where."""

from enum import StrEnum

from msgspec import Struct

from clew.adapters.log.urls import parse_kafka_url
from clew.adapters.schema_registry.client import SchemaRegistry
from clew.core.errors import InvalidRequestError


class PublishFormat(StrEnum):
    AVRO = "avro"
    JSON = "json"
    CONFLUENT = "confluent"


class PublishSettings(Struct, frozen=True, kw_only=True):
    to: str | None = None
    """`kafka://HOST:PORT/PREFIX`. By default, the log's own brokers and name."""
    format: PublishFormat = PublishFormat.AVRO
    registry: str | None = None
    keep_finished_ms: int | None = None
    """How long the report of finished work stays before it is deleted. For ever if None."""

    def destination(self, log_url: str) -> tuple[list[str], str]:
        """The brokers and the prefix of the topics. Raises if the settings cannot work with this log."""
        if self.to is None and not log_url.startswith("kafka://"):
            raise InvalidRequestError(
                "This log is not on Kafka, so say where to publish: `clew publish --to kafka://HOST:PORT/PREFIX`, "
                "or `--publish-to` on a server."
            )
        if self.format is PublishFormat.CONFLUENT:
            if self.registry is None:
                raise InvalidRequestError("The format `confluent` needs a schema registry. Give --registry URL.")
            SchemaRegistry(self.registry)
        return parse_kafka_url(self.to or log_url)
