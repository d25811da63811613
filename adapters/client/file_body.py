"""Streams a file as the body of a request."""

import os
from collections.abc import Callable, Iterator
from typing import IO

from clew.core.errors import InvalidRequestError

CHUNK_BYTES = 2**18


class FileBody:
    """Each iteration reads the file from its start, so the request can be retried."""

    def __init__(self, file: IO[bytes], on_sent: Callable[[int], None] | None = None) -> None:
        """`on_sent` is called with the number of bytes sent so far."""
        self._file, self._on_sent = file, on_sent
        self.size = file.seek(0, os.SEEK_END)

    def __iter__(self) -> Iterator[bytes]:
        self._file.seek(0)
        left = self.size
        while left:
            try:
                chunk = self._file.read(min(left, CHUNK_BYTES))
            except OSError as error:
                # An OSError would be mistaken for a network failure, and retried.
                raise InvalidRequestError(f"{self._file.name} cannot be shipped: {error.strerror}.") from None
            if not chunk:
                raise InvalidRequestError(f"{self._file.name} shrank while it was being shipped. Try again.")
            left -= len(chunk)
            yield chunk
            if self._on_sent:
                self._on_sent(self.size - left)
