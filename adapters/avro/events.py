"""Events as the log stores them: Avro single-object encoding, one schema for each type."""

import hashlib
from functools import cache
from io import BytesIO
from typing import Any, NamedTuple

from fastavro import parse_schema, schemaless_reader, schemaless_writer

from clew.adapters.avro.registry import PREFIX_BYTES, schemas_in
from clew.adapters.conversion import from_plain, to_plain
from clew.core.catalog import EVENTS
from clew.core.errors import DamagedLogError
from clew.core.event import Entry, Event

CHAIN_START = bytes(32)
HEADER = Entry.__struct_fields__[:-1]


class _Format(NamedTuple):
    event: type[Event]
    prefix: bytes
    whole: Any
    body: Any


@cache
def _formats() -> dict[bytes | type[Event], _Format]:
    formats: dict[bytes | type[Event], _Format] = {}
    for prefix, schema in schemas_in("events").items():
        event, body = EVENTS[schema["name"]], schema | {"fields": schema["fields"][len(HEADER) :]}
        formats[prefix] = formats[event] = _Format(event, prefix, parse_schema(schema), parse_schema(body))
    return formats


@cache
def _decision_schema() -> Any:
    schema = next(iter(schemas_in("events").values()))
    return parse_schema(schema | {"fields": schema["fields"][1 : len(HEADER) - 1]})


def encode_body(event: Event) -> bytes:
    """An event's own fields. They are encoded before it is applied, and its header once its decision is over."""
    out = BytesIO()
    schemaless_writer(out, _formats()[type(event)].body, to_plain(event), disable_tuple_notation=True)
    return out.getvalue()


def encode_decision(epoch: int, time: int, actor: str, request_id: str | None) -> bytes:
    """The part of the header that is the same for all the events of a decision."""
    out = BytesIO()
    schemaless_writer(out, _decision_schema(), {"epoch": epoch, "time": time, "actor": actor, "request_id": request_id})
    return out.getvalue()


def join(event: Event, position: int, decision: bytes, ends_decision: bool, body: bytes) -> bytes:
    """An Avro record is its fields one after another, so its parts can be encoded apart."""
    out = BytesIO()
    schemaless_writer(out, "long", position)
    return b"".join((_formats()[type(event)].prefix, out.getvalue(), decision, b"\1" if ends_decision else b"\0", body))


def encode(entry: Entry) -> bytes:
    decision = encode_decision(entry.epoch, entry.time, entry.actor, entry.request_id)
    return join(entry.event, entry.position, decision, entry.ends_decision, encode_body(entry.event))


def decode(value: bytes, position: int) -> Entry:
    """The event that should be at `position`."""
    form = _formats().get(value[:PREFIX_BYTES])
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
    return hashlib.sha256(chain + value).digest()
