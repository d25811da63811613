"""Blobs on the compacted topic `<cluster>.files`.

Partition 0 is a catalogue with one small entry for each upload, and partition 1 holds the chunks. Listing blobs
therefore reads none of their bytes. An upload's entry is written before its first chunk and deleted after its last, so
whatever a crash leaves behind can be found and deleted.
"""

import tempfile
import threading
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import IO

import msgspec
from msgspec import Struct, structs

from clew.adapters.log import disk_space
from clew.adapters.log.blob_file import BlobFile
from clew.adapters.log.interface import MAX_RECORD_BYTES
from clew.adapters.log.kafka.client_factory import BoundedProducer, Deadline, KafkaClientFactory
from clew.adapters.log.kafka.cursor import Cursor
from clew.adapters.log.kafka.topics import CLEAN_ELECTION, RequiredSetting, TopicSpec
from clew.core.errors import DamagedLogError, LogUnavailableError

CATALOGUE, CHUNKS = 0, 1
CHUNK_BYTES = MAX_RECORD_BYTES
ABANDONED_SECONDS = 3600
STALE_SECONDS = 3600
"""Kafka drops a tombstone after a day, so a cached catalogue that has been idle this long is read from the start."""


def files_topic(cluster: str) -> TopicSpec:
    return TopicSpec(
        f"{cluster}.files",
        required_settings=(
            RequiredSetting("cleanup.policy", "compact", "deletes files that are still needed"),
            CLEAN_ELECTION,
        ),
        partitions=2,
        takes_large_records=True,
        # Tombstones are too small to trigger compaction by the dirty ratio, so compact by time.
        tuning={"segment.ms": "600000", "max.compaction.lag.ms": "3600000", "delete.retention.ms": "86400000"},
    )


class Upload(Struct, frozen=True):
    id: str
    name: str
    chunks: int
    expires: float
    """When the upload counts as abandoned, unless it is complete."""
    offset: int | None = None
    """The offset of its first chunk. It is set only while all the chunks are there."""
    size: int | None = None
    """Clew 0.1.0 did not record it."""

    @property
    def is_complete(self) -> bool:
        return self.offset is not None

    @property
    def max_size(self) -> int:
        return self.chunks * CHUNK_BYTES if self.size is None else self.size

    def chunk_key(self, number: int) -> bytes:
        return f"{self.id}/{number}".encode()


class KafkaBlobs:
    def __init__(self, clients: KafkaClientFactory, topic: str) -> None:
        self._clients = clients
        self._topic = topic
        self._lock = threading.Lock()
        self._cursor: Cursor | None = None
        self._catalogue: dict[bytes | None, Upload] = {}
        self._read_at = 0.0

    def put(self, name: str, pieces: Iterable[bytes], size: int) -> None:
        chunks = -(-size // CHUNK_BYTES) or 1
        upload = Upload(uuid.uuid4().hex, name, chunks, time.time() + ABANDONED_SECONDS, size=size)
        with self._producer() as producer:
            replaced = [old for old in self._uploads() if old.name == name and old.is_complete]
            self._write_entry(producer, upload)
            offsets = [
                self._send(producer, CHUNKS, [(upload.chunk_key(number), chunk)])
                for number, chunk in zip(range(chunks), _chunks(pieces), strict=True)
            ]
            self._write_entry(producer, structs.replace(upload, offset=offsets[0]))
            self._remove(producer, replaced)

    def open(self, name: str, scratch: Path) -> BlobFile | None:
        tried = None
        with self._clients.translate_errors():
            # A second pass is for a blob that was replaced or deleted while it was being read.
            while upload := {each.name: each for each in self._uploads() if each.is_complete}.get(name):
                if upload == tried:
                    raise DamagedLogError(f"Topic {self._topic} is damaged: it lacks part of {name}.")
                with ExitStack() as on_failure:
                    file = on_failure.enter_context(tempfile.TemporaryFile(dir=scratch))
                    if self._download(upload, file, scratch):
                        on_failure.pop_all()
                        return BlobFile(file)
                tried = upload
        return None

    def sizes(self) -> dict[str, int]:
        with self._clients.translate_errors():
            return {upload.name: upload.max_size for upload in self._uploads() if upload.is_complete}

    def has_space(self, size: int) -> bool:
        """The brokers' disks are not visible from here."""
        return True

    def delete(self, name: str) -> None:
        with self._producer() as producer:
            self._remove(producer, [upload for upload in self._uploads() if upload.name == name and upload.is_complete])

    def close(self) -> None:
        with self._lock:
            if self._cursor:
                self._cursor.close()
                self._cursor = None

    def _uploads(self) -> list[Upload]:
        """The catalogue as it is now, oldest entry first."""
        with self._lock:
            if self._cursor is None or time.time() - self._read_at > STALE_SECONDS:
                self._cursor = self._cursor or Cursor(self._clients, self._topic, CATALOGUE)
                self._cursor.seek(self._cursor.start())
                self._catalogue.clear()
            while messages := self._cursor.read():
                for message in messages:
                    self._catalogue.pop(message.key, None)
                    if message.value is not None:
                        self._catalogue[message.key] = self._decode(message.offset, message.value)
            self._read_at = time.time()
            return list(self._catalogue.values())

    def _decode(self, offset: int, entry: bytes) -> Upload:
        try:
            return msgspec.json.decode(entry, type=Upload)
        except msgspec.DecodeError as error:
            self._read_at = 0  # The rest of this batch must not be skipped by the next call.
            raise DamagedLogError(
                f"Topic {self._topic} is damaged: offset {offset} of partition {CATALOGUE} was not written by Clew. "
                "Write a tombstone for its key, and wait for compaction."
            ) from error

    def _download(self, upload: Upload, file: IO[bytes], scratch: Path) -> bool:
        """False if a chunk is missing."""
        if not disk_space.has_space(scratch, upload.max_size):
            raise LogUnavailableError(
                f"The disk that holds {scratch} has no space for a shipped file. Free some space."
            )
        number = 0
        with closing(Cursor(self._clients, self._topic, CHUNKS)) as cursor:
            cursor.seek(upload.offset or 0)
            while messages := cursor.read():
                for message in messages:
                    if message.key == upload.chunk_key(number) and message.value is not None:
                        file.write(message.value)
                        number += 1
                        if number == upload.chunks:
                            return True
        return False

    @contextmanager
    def _producer(self) -> Iterator[BoundedProducer]:
        """A new producer for each change, so that a large upload or a failure does not affect other changes."""
        with self._clients.translate_errors(), self._clients.producer() as producer:
            yield producer

    def _remove(self, producer: BoundedProducer, uploads: list[Upload]) -> None:
        """Remove these uploads, and any that were abandoned."""
        abandoned = [upload for upload in self._uploads() if not upload.is_complete and upload.expires < time.time()]
        for upload in uploads + abandoned:
            self._write_entry(producer, structs.replace(upload, offset=None, expires=0))
            self._send(producer, CHUNKS, [(upload.chunk_key(number), None) for number in range(upload.chunks)])
            self._send(producer, CATALOGUE, [(upload.id.encode(), None)])

    def _write_entry(self, producer: BoundedProducer, upload: Upload) -> None:
        self._send(producer, CATALOGUE, [(upload.id.encode(), msgspec.json.encode(upload))])

    def _send(self, producer: BoundedProducer, partition: int, messages: Iterable[tuple[bytes, bytes | None]]) -> int:
        """Make the messages durable, and return the offset of the first."""
        sends = [producer.send(self._topic, value, key, partition=partition) for key, value in messages]
        deadline = Deadline()
        return min(int(send.get(deadline.seconds).offset) for send in sends)


def _chunks(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Regroup bytes into full chunks and a last one. There is always at least one chunk."""
    buffer = bytearray()
    for piece in pieces:
        buffer += piece
        while len(buffer) > CHUNK_BYTES:
            yield bytes(buffer[:CHUNK_BYTES])
            del buffer[:CHUNK_BYTES]
    yield bytes(buffer)
