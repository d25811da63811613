"""Read an event's position from its bytes, which is all that a log needs to know about their encoding."""

_MARKER = b"\xc3\x01"
_HEADER_BYTES = 10
_MAX_LONG_BYTES = 10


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
