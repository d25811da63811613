"""Streams stored files to callers, in memory that grows with neither the files' size nor the number of callers."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from clew.adapters.log.blob_file import BlobFile
from clew.adapters.server.keys import SEAL_BYTES, KeyFileError
from clew.adapters.server.server import Server
from clew.adapters.server.time_slicing import KeyedSemaphore
from clew.core.access.caller import Caller, Role
from clew.core.errors import DamagedLogError, NotFoundError

MAX_DOWNLOADS = 128
MAX_DOWNLOADS_PER_CALLER = 8
"""Each agent is one caller. So is each user, together with their masters."""
# Commits use the same thread pool, so downloads take only a few of its threads.
_OPENING_THREADS = _READING_THREADS = 2


class Download(NamedTuple):
    size: int
    pieces: AsyncIterator[bytes]


class _SharedBlob:
    """A blob that concurrent downloads share, so that it is opened and authenticated only once."""

    def __init__(self) -> None:
        self.blob: BlobFile | None = None
        self.opening, self.users = asyncio.Lock(), 0


class Downloads:
    def __init__(self, server: Server, scratch: Path) -> None:
        self._server, self._scratch = server, scratch
        self._per_caller, self._slots = KeyedSemaphore(MAX_DOWNLOADS_PER_CALLER), asyncio.Semaphore(MAX_DOWNLOADS)
        self._opening, self._reading = asyncio.Semaphore(_OPENING_THREADS), asyncio.Semaphore(_READING_THREADS)
        self._shared: dict[str, _SharedBlob] = {}

    @asynccontextmanager
    async def open(self, digest: str, caller: Caller) -> AsyncIterator[Download]:
        """Wait for a free slot, and open the file. A missing or damaged one raises here, before anything is sent."""
        who = caller.role is Role.AGENT, caller.subject if caller.role is Role.AGENT else caller.user
        async with self._per_caller.acquire(who), self._blob(digest) as blob, self._slots:
            yield Download(blob.size - SEAL_BYTES, self._read(self._server.keys.unseal_in_pieces(blob, digest)))

    async def is_readable(self, digest: str) -> bool:
        try:
            async with self._blob(digest):
                return True
        except (DamagedLogError, KeyFileError, NotFoundError):
            return False

    @asynccontextmanager
    async def _blob(self, digest: str) -> AsyncIterator[BlobFile]:
        shared = self._shared.setdefault(digest, _SharedBlob())
        shared.users += 1
        try:
            async with shared.opening:
                if shared.blob is None:
                    async with self._opening:
                        shared.blob = await self._server.runtime.run_blocking(partial(self._open_checked, digest))
            yield shared.blob
        finally:
            shared.users -= 1
            if not shared.users:
                del self._shared[digest]
                if shared.blob:
                    shared.blob.close()

    def _open_checked(self, digest: str) -> BlobFile:
        blob = self._server.log.blobs.open(digest, self._scratch)
        if blob is None:
            raise NotFoundError(f"The file {digest} is not stored. It may have been deleted as unused.")
        try:
            deque(self._server.keys.unseal_in_pieces(blob, digest), maxlen=0)
        except BaseException:
            blob.close()
            raise
        return blob

    async def _read(self, pieces: Iterator[bytes]) -> AsyncIterator[bytes]:
        while True:
            async with self._reading:
                piece = await self._server.runtime.run_blocking(partial(next, pieces, None))
            if piece is None:
                return
            yield piece
