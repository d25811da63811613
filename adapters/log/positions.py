"""The little that both logs know of a record: where its position is."""

_MARKER = b"\xc3\x01"
_AFTER_FINGERPRINT = 10
_LONGEST_LONG = 10


def position_of(value: bytes) -> int | None:
    """The Avro long that follows the single-object header, or None if `value` is not an event."""
    if value.startswith(_MARKER):
        zigzag = shift = 0
        for byte in value[_AFTER_FINGERPRINT : _AFTER_FINGERPRINT + _LONGEST_LONG]:
            zigzag |= (byte & 0x7F) << shift
            if byte < 0x80:
                return (zigzag >> 1) ^ -(zigzag & 1)
            shift += 7
    return None
