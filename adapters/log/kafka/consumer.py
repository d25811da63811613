"""kafka-python's consumer, with bounded decompression and a view of the record batches that it unpacks.

This uses private parts of the library, which is why its version is pinned.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from kafka import KafkaConsumer, errors
from kafka.record.default_records import DefaultRecordBatch

MAX_BATCH_BYTES = 2**26
"""The limit on a decompressed batch. Clew's are at most 1 MiB, but a tool that copies topics may merge them."""
FETCH_BYTES = 2**21
"""Once a fetch has been decompressed to this size, the rest of it is dropped and fetched again later."""


class BoundedBatch(DefaultRecordBatch):  # type: ignore[misc]
    def __init__(self, stored: bytes, limit: int) -> None:
        super().__init__(stored)
        self._limit = limit

    @property
    def size_in_memory(self) -> int:
        return len(self._buffer)

    @property
    def makes_records_visible(self) -> bool:
        """True for a commit marker, and for records that were written outside any transaction."""
        if self.is_control_batch:
            return bool(next(DefaultRecordBatch(self._buffer)).commit)
        return not self.is_transactional

    def _maybe_uncompress(self) -> None:
        if self.compression_type and not self._decompressed:  # type: ignore[has-type]
            from clew.adapters.log.kafka.compression import decompress

            self._buffer: bytearray = decompress(self.compression_type, bytes(self._buffer[self._pos :]), self._limit)
            self._pos: int = 0
        self._decompressed = True


class BoundedConsumer(KafkaConsumer):  # type: ignore[misc]
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.max_batch_bytes = MAX_BATCH_BYTES
        self.batch_end = 0
        """The offset after the last batch that unpacking began on. The library cannot skip a batch that fails."""
        self.visible_end = 0
        """The offset after the last batch that `makes_records_visible`. Kept only by a read_uncommitted consumer."""
        self._sees_uncommitted = options["isolation_level"] == "read_uncommitted"
        unpack = self._fetcher.PartitionRecords

        def unpack_own_batches(offset: int, partition: Any, records: Any, **settings: Any) -> Any:
            return unpack(offset, partition, SimpleNamespace(next_batch=self._batches(records)), **settings)

        self._fetcher.PartitionRecords = unpack_own_batches

    def _batches(self, fetched: Any) -> Callable[[], BoundedBatch | None]:
        last: BoundedBatch | None = None
        size = 0

        def next_batch() -> BoundedBatch | None:
            nonlocal last, size
            size += last.size_in_memory if last else 0
            if size >= FETCH_BYTES or (stored := fetched.next_batch()) is None:
                return None
            if not isinstance(stored, DefaultRecordBatch):
                raise errors.CorruptRecordError("its batch is in a format from before Kafka 0.11")
            last = BoundedBatch(stored._buffer, self.max_batch_bytes)
            self.batch_end = last.next_offset
            if self._sees_uncommitted and last.makes_records_visible:
                self.visible_end = last.next_offset
            return last

        return next_batch
