"""Confluent's wire format: a zero byte, the schema's id in four big-endian bytes, and then the Avro body."""

PREFIX_BYTES = 5


def prefix_of(schema_id: int) -> bytes:
    return b"\0" + schema_id.to_bytes(4, "big")


def schema_id_of(value: bytes) -> int | None:
    """None if the value is not in this format. Ids are signed, and never negative."""
    if len(value) < PREFIX_BYTES or value[0] != 0 or value[1] >= 0x80:
        return None
    return int.from_bytes(value[1:PREFIX_BYTES], "big")
