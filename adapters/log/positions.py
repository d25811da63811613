"""Read an event's position, and whether it ends a decision. A log needs to know nothing else about the encoding."""

from io import BytesIO
from typing import Any

from fastavro import parse_schema, schemaless_reader

_MARKER = b"\xc3\x01"
_HEADER_BYTES = 10
_MAX_LONG_BYTES = 10
_HEADER_FIELDS = {
    "position": "long",
    "epoch": "long",
    "time": "long",
    "actor": "string",
    "request_id": ["null", "string"],
    "ends_decision": "boolean",
}
"""Every version of every event's schema begins with these."""
_HEADER = parse_schema(
    {"type": "record", "name": "Header", "fields": [{"name": n, "type": t} for n, t in _HEADER_FIELDS.items()]}
)


def position_of(value: bytes) -> int | None:
    """The Avro long that follows the single-object header, or None if `value` is not an event."""
    if value.startswith(_MARKER):
        zigzag = shift = 0
        for byte in value[_HEADER_BYTES : _HEADER_BYTES + _MAX_LONG_BYTES]:
            zigzag |= (byte & 0x7F) << shift
            if byte < 0x80:
                return (zigzag >> 1) ^ -(zigzag & 1)
            shift += 7
    return None


def ends_decision(value: bytes) -> bool:
    """Whether an event is the last of its decision. Its schema need not be known."""
    header: Any = schemaless_reader(BytesIO(value[_HEADER_BYTES:]), _HEADER)
    return bool(header["ends_decision"])
