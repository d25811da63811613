"""Encodes the values of one topic, in one of the three formats."""

from collections.abc import Callable
from http import HTTPStatus
from io import BytesIO
from typing import Any

from fastavro import parse_schema, schemaless_writer

from clew.adapters.avro.registry import PUBLISHED, in_use_at, versions_in
from clew.adapters.log.interface import MAX_RECORD_BYTES
from clew.adapters.publisher.settings import PublishFormat, PublishSettings
from clew.adapters.publisher.topics import Topic
from clew.adapters.schema_registry.client import RegistryError, SchemaRegistry
from clew.adapters.schema_registry.framing import prefix_of
from clew.adapters.serialization import to_json
from clew.core.formats.versions import FORMAT_LEVEL

Value = dict[str, Any]
Encoder = Callable[[Value], bytes]

_MAX_LONG = 2**63 - 1


def encoder(topic: Topic, topic_name: str, settings: PublishSettings) -> Encoder:
    """In Confluent's format, this registers the topic's schema, under the subject that Confluent's tools expect."""
    version = in_use_at(versions_in(PUBLISHED).values(), FORMAT_LEVEL)[topic.schema_name]
    encode: Encoder = to_json
    if settings.format is PublishFormat.AVRO:
        encode = _avro(version.prefix, version.schema)
    elif settings.format is PublishFormat.CONFLUENT:
        schema_id = _register(settings.registry or "", f"{topic_name}-value", version.schema)
        encode = _avro(prefix_of(schema_id), version.schema)
    return lambda value: _within_limit(value, encode)


def _register(registry: str, subject: str, schema: dict[str, Any]) -> int:
    try:
        return SchemaRegistry(registry).register(subject, schema)
    except RegistryError as error:
        if error.status != HTTPStatus.CONFLICT:
            raise
        raise RegistryError(
            f"{error} The subject {subject} has a schema that Clew's cannot follow. Delete the subject, set its "
            "compatibility to BACKWARD, or publish under another prefix.",
            error.status,
        ) from None


def _avro(prefix: bytes, schema: dict[str, Any]) -> Encoder:
    parsed = parse_schema(schema)

    def write(value: Value) -> bytes:
        out = BytesIO()
        out.write(prefix)
        schemaless_writer(out, parsed, value, disable_tuple_notation=True)
        return out.getvalue()

    def encode(value: Value) -> bytes:
        try:
            return write(value)
        except OverflowError:
            return write(_capped(value) | {"truncated": True})

    return encode


def _capped(part: Any) -> Any:
    """Each amount fits in Avro's long, but a sum such as a queue's `pending` may not, and any user can make it grow."""
    if isinstance(part, dict):
        return {name: _capped(each) for name, each in part.items()}
    return _MAX_LONG if isinstance(part, int) and part > _MAX_LONG else part


def _within_limit(value: Value, encode: Encoder) -> bytes:
    """Kafka would refuse a record that is too large for ever, and so one user's job would stop all publishing."""
    data = encode(value)
    while len(data) > MAX_RECORD_BYTES:
        name = max(value, key=lambda name: len(to_json(value[name])))
        value = value | {name: _emptied(value[name]), "truncated": True}
        data = encode(value)
    return data


def _emptied(part: Any) -> Any:
    if isinstance(part, dict):
        return {name: _emptied(each) if isinstance(each, tuple | list) else each for name, each in part.items()}
    return part[:0]
