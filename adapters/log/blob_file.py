"""A blob that is open for reading."""

import os
from collections.abc import Iterator
from typing import IO

PIECE_BYTES = 2**17


class BlobFile:
    """A local file from offset `start` on. Many threads may read it at once, even after the blob is deleted."""

    def __init__(self, file: IO[bytes], start: int = 0) -> None:
        self._file, self._start = file, start
        self.size = file.seek(0, os.SEEK_END) - start

    def read(self, offset: int, count: int) -> bytes:
        return os.pread(self._file.fileno(), count, self._start + offset)

    def pieces(self) -> Iterator[bytes]:
        return (self.read(offset, PIECE_BYTES) for offset in range(0, self.size, PIECE_BYTES))

    def close(self) -> None:
        self._file.close()
