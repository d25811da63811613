"""Decompress record batches with any of Kafka's codecs, and never beyond a given size.

A broker limits only the compressed size of a batch, and kafka-python's own decoders have no limit at all.
"""

import mmap
from collections.abc import Callable, Iterator

import cramjam
from kafka import errors

_XERIAL_MAGIC = b"\x82SNAPPY\0"
_XERIAL_HEADER_BYTES = 16


def _snappy_blocks(data: bytes) -> Iterator[bytes]:
    """Java clients and brokers write a header and then length-prefixed blocks. librdkafka writes one bare block."""
    if not data.startswith(_XERIAL_MAGIC):
        yield data
        return
    end = _XERIAL_HEADER_BYTES
    while end < len(data):
        start = end + 4
        end = start + int.from_bytes(data[end:start])
        yield data[start:end]


def _snappy_into(data: bytes, output: memoryview) -> int:
    size = 0
    for block in _snappy_blocks(data):
        with output[size:] as rest:
            size += cramjam.snappy.decompress_raw_into(block, rest)
    return size


_DECODERS: dict[int, Callable[[bytes, memoryview], int]] = {
    1: cramjam.gzip.decompress_into,
    2: _snappy_into,
    3: cramjam.lz4.decompress_into,
    4: cramjam.zstd.decompress_into,
}


def decompress(codec: int, data: bytes, limit: int) -> bytearray:
    """`codec` is the number in the batch's attributes."""
    if codec not in _DECODERS:
        raise errors.CorruptRecordError(f"its batch uses the unknown compression codec {codec}")
    # Only the pages that are written take memory.
    with mmap.mmap(-1, limit) as buffer, memoryview(buffer) as output:
        try:
            return bytearray(output[: _DECODERS[codec](data, output)])
        except cramjam.DecompressionError as error:
            raise errors.CorruptRecordError(f"its batch does not decompress within {limit:,} bytes: {error}") from None
