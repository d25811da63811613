"""Encode and decode events in Avro's single-object encoding. Every version of an event decodes to the same Struct."""

import hashlib
from functools import cache, cached_property, partial
from io import BytesIO
from typing import Any

from fastavro import parse_schema, schemaless_reader, schemaless_writer

from clew.adapters.avro.record_encoder import Encode, Encodings, encode_value, encodings_of, record_encoder
from clew.adapters.avro.registry import PREFIX_BYTES, SchemaVersion, versions_in
from clew.adapters.serialization import from_plain
from clew.core.errors import DamagedLogError
from clew.core.events.base import Entry, Event
from clew.core.events.catalog import EVENTS
from clew.core.formats.versions import FORMAT_LEVEL, upgrade_required

CHAIN_START = bytes(32)
HEADER = Entry.__struct_fields__[:-1]
_UUID_LENGTH = 36
_LONGS, _STRINGS = encodings_of("long"), encodings_of("string")
_REQUEST_IDS = Encodings(partial(encode_value, ["null", "string"]))


class EventFormat:
    """One version of one event's schema. It is parsed when it is first used."""

    def __init__(self, version: SchemaVersion) -> None:
        self.event, self.level, self.prefix = EVENTS[version.name], version.level, version.prefix
        self._schema = version.schema

    @cached_property
    def whole(self) -> Any:
        return parse_schema(self._schema)

    @cached_property
    def encode_body(self) -> Encode:
        """Encodes an event's own fields, before it is applied. Its header is added when its decision ends."""
        return record_encoder(self.event, self._schema | {"fields": self._schema["fields"][len(HEADER) :]})

    def join(self, position: int, decision: bytes, ends_decision: bool, body: bytes) -> bytes:
        """Join a header and a body. An Avro record is its fields in sequence, so they can be encoded separately."""
        out = BytesIO()
        schemaless_writer(out, "long", position)
        return b"".join((self.prefix, out.getvalue(), decision, b"\1" if ends_decision else b"\0", body))

    def encode(self, entry: Entry) -> bytes:
        decision = encode_decision(entry.epoch, entry.time, entry.actor, entry.request_id)
        return self.join(entry.position, decision, entry.ends_decision, self.encode_body(entry.event))


@cache
def formats() -> dict[bytes, EventFormat]:
    """Every version of every event's schema, by its ten-byte prefix."""
    return {prefix: EventFormat(version) for prefix, version in versions_in("events").items()}


@cache
def format_at(kind: type[Event], level: int) -> EventFormat:
    """The schema version that a log at this format level uses for this type of event."""
    versions = [form for form in formats().values() if form.event is kind]
    if not versions:
        raise LookupError(f"{kind.__name__} has no schema. Run `make schemas`.")
    if versions[0].level > level:
        raise upgrade_required(f"The event {kind.__name__}", versions[0].level, level)
    return [form for form in versions if form.level <= level][-1]


def encode_decision(epoch: int, time: int, actor: str, request_id: str | None) -> bytes:
    """The part of the header that is the same for all the events of a decision."""
    return b"".join((_LONGS[epoch], _LONGS[time], _STRINGS[actor], _REQUEST_IDS[request_id]))


def encode(entry: Entry, level: int = FORMAT_LEVEL) -> bytes:
    return format_at(type(entry.event), level).encode(entry)


def key_of(event: Event, value: bytes) -> str:
    """The key of a stored event's record: its subject.

    The `Producer` of 0.1.0 decodes every record whose key is as long as a UUID, to find the cluster's id, or is the id
    of one of its requests. It fails on a schema that it does not know, so such a key gains a slash when the schema is a
    later one.
    """
    key = event.subject
    if formats()[value[:PREFIX_BYTES]].level == 1:
        return key
    return f"{key}/" if len(key.encode()) == _UUID_LENGTH or key == getattr(event, "request_key", None) else key


def decode(value: bytes, position: int) -> Entry:
    """Decode the event that should be at `position`. Raises `DamagedLogError` if it is anything else."""
    form = formats().get(value[:PREFIX_BYTES])
    if form is None:
        raise DamagedLogError(
            f"The event at position {position:,} has a schema that this Clew does not know "
            f"({value[:PREFIX_BYTES].hex()}). Upgrade Clew, or restore the log from an export."
        )
    source = BytesIO(value)
    source.seek(PREFIX_BYTES)
    try:
        fields: Any = schemaless_reader(source, form.whole)
        event = from_plain(fields, form.event)
    except (EOFError, ValueError, IndexError, OverflowError, MemoryError) as error:
        raise DamagedLogError(f"The event at position {position:,} cannot be read: {error}.") from error
    if fields["position"] != position or source.tell() != len(value):
        found = f"is event {fields['position']:,}" if fields["position"] != position else "has bytes after its end"
        raise DamagedLogError(f"The event at position {position:,} {found}. Restore the log from an export.")
    return Entry(
        position, fields["epoch"], fields["time"], fields["actor"], fields["request_id"], fields["ends_decision"], event
    )


def extend_chain(chain: bytes, value: bytes) -> bytes:
    """Add an event to the hash chain, by which `clew verify` detects any change to the log."""
    return hashlib.sha256(chain + value).digest()
