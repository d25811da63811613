"""Confluent's wire format: a zero byte, the schema's id in four big-endian bytes, and then the Avro body."""

PREFIX_BYTES = 5


def prefix_of(schema_id: int) -> bytes:
    return b"\0" + schema_id.to_bytes(4, "big")
