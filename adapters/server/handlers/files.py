"""Stores shipped files and checkpoints as encrypted blobs beside the log. Large ones go to `large_files.py`.

A client uploads a file, gets its digest, and names that in a submission, launch or checkpoint. `file_ledger.py` decides
how long it is kept.
"""

import asyncio
import logging
import re
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager, closing
from functools import partial

from clew.adapters.api_contract.requests import GetFile, PutFile
from clew.adapters.api_contract.uploads import FindFile
from clew.adapters.home import Home
from clew.adapters.log.disk_space import has_space
from clew.adapters.server.handlers.downloads import Download, Downloads
from clew.adapters.server.handlers.file_ledger import EVERYONE, FileLedger, Listed, Quota, is_needed_by, owner_prefix
from clew.adapters.server.handlers.large_files import SHA256, LargeFiles
from clew.adapters.server.handlers.upload_spool import UploadSpool
from clew.adapters.server.keys import SEAL_BYTES
from clew.adapters.server.service import Service
from clew.adapters.server.time_slicing import KeyedSemaphore
from clew.core.access.caller import Caller, Role
from clew.core.errors import AccessDeniedError, ClewError, InvalidRequestError
from clew.core.masters.commands import SaveCheckpoint
from clew.core.values.file_digests import size_in_store
from clew.core.values.request import Request

log = logging.getLogger(__name__)

UPLOADS_AT_ONCE = 4
"""The most concurrent uploads for each user."""
_SWEEP_EVERY = 30.0
_WRITING_THREADS = 2
_DIGEST = re.compile("[0-9a-f]{44}")


class ReceiveFile(Request[str], frozen=True):
    """The streaming form of `PutFile`: its body is still arriving."""

    pieces: AsyncIterable[bytes]
    expected_size: int = 0
    roles = PutFile.roles


class OpenFile(Request[AbstractAsyncContextManager[Download]], frozen=True):
    """The streaming form of `GetFile`: its reply is read in pieces."""

    digest: str
    roles = GetFile.roles


class FileStore:
    def __init__(self, service: Service) -> None:
        self._service, self._server = service, service.server
        self._scratch = Home(self._server.settings.home).path
        self._downloads = Downloads(self._server, self._scratch)
        quota = Quota(self._server.settings.upload_quota, "--upload-quota")
        self._ledger = FileLedger(service, quota, self._list, lambda digest: self._server.log.blobs.delete(digest))
        self.large = LargeFiles(service)
        self._uploads, self._spooling = KeyedSemaphore(UPLOADS_AT_ONCE), asyncio.Semaphore(_WRITING_THREADS)
        service.handle(FindFile, self._find)
        service.handle(ReceiveFile, self._receive)
        service.handle(OpenFile, self._open)
        service.handle(SaveCheckpoint, self._save_checkpoint)

    async def load(self) -> None:
        """List the stored files, once in each term. Call this before `require`."""
        await self._ledger.load()

    def require(self, digests: Iterable[str], caller: Caller) -> None:
        """Claim the caller's files for new work, or raise."""
        for digest in digests:
            (self._ledger if size_in_store(digest) is None else self.large).require(digest, caller)

    def is_lost(self, digest: str) -> bool:
        """False for a large file while the store has yet to be listed."""
        ledger = self._ledger if size_in_store(digest) is None else self.large.ledger
        return ledger.is_loaded and digest not in ledger.files

    async def sweep_periodically(self) -> None:
        """The two places are swept apart, so that an outage of one does not hold up the other."""
        await asyncio.gather(self._repeat(self.sweep), self._repeat(self.large.sweep))

    async def sweep(self) -> None:
        async with self._ledger.writing:
            await self.load()
            is_short = self._ledger.files and not await self._has_room(0)
            await self._ledger.delete_unused(evict=EVERYONE if is_short else None)

    async def _repeat(self, sweep: Callable[[], Awaitable[None]]) -> None:
        while True:
            await asyncio.sleep(_SWEEP_EVERY)
            try:
                if self._server.leader:
                    await sweep()
            except (ClewError, OSError) as error:
                log.warning("Unused files were not cleared: %s", error)

    def _list(self) -> dict[str, Listed]:
        return {digest: Listed(size - SEAL_BYTES) for digest, size in self._server.log.blobs.sizes().items()}

    def _digest(self, user: str, sha256: bytes) -> str:
        return owner_prefix(self._server.keys, user) + self._server.keys.digest_of_hash(user, sha256)

    async def _has_room(self, size: int) -> bool:
        blobs = self._server.log.blobs
        return await self._server.runtime.run_blocking(lambda: blobs.has_space(size) and has_space(self._scratch, size))

    async def _is_stored(self, digest: str) -> bool:
        file = self._ledger.files.get(digest)
        return file is not None and (file.is_verified or await self._downloads.is_readable(digest))

    async def _find(self, request: FindFile, caller: Caller) -> str | None:
        if not SHA256.fullmatch(request.sha256):
            raise InvalidRequestError(f"{request.sha256[:80]!r} is not a SHA-256 in lower-case hexadecimal.")
        digest = self._digest(caller.user, bytes.fromhex(request.sha256))
        async with self._ledger.writing:
            await self.load()
            if not (await self._is_stored(digest) and (file := self._ledger.files.get(digest))):
                return None
            self._ledger.note_uploaded(digest, file.charge)
        return digest

    async def _receive(self, request: ReceiveFile, caller: Caller) -> str:
        await self.load()
        async with self._uploads.acquire(caller.user):
            # Twice the size, since the spool and the blob may be on one disk.
            if not await self._has_room(2 * request.expected_size):
                async with self._ledger.writing:
                    await self._ledger.delete_unused(evict=EVERYONE)
            with closing(UploadSpool(self._scratch)) as spool:
                async for piece in request.pieces:
                    async with self._spooling:
                        await self._server.runtime.run_blocking(partial(spool.write, piece))
                digest = self._digest(caller.user, spool.sha256.digest())
                async with self._ledger.writing:
                    await self._store(digest, spool, caller)
        return digest

    async def _store(self, digest: str, spool: UploadSpool, caller: Caller) -> None:
        await self.load()
        server = self._server
        if digest not in self._ledger.files:
            await self._ledger.require_quota(caller, spool.size)
        if not await self._is_stored(digest):
            sealed = server.keys.seal_in_pieces(spool.pieces(), digest)
            await server.runtime.run_blocking(partial(server.log.blobs.put, digest, sealed, spool.size + SEAL_BYTES))
        self._ledger.note_uploaded(digest, spool.size)

    async def _open(self, request: OpenFile, caller: Caller) -> AbstractAsyncContextManager[Download]:
        digest = request.digest
        if size_in_store(digest) is not None:
            raise InvalidRequestError(f"The file {digest} is in the store, from which only nodes read it.")
        if not _DIGEST.fullmatch(digest):
            raise InvalidRequestError(f"{digest[:80]!r} is not a file's digest.")
        cluster = self._server.require_leader().cluster
        is_own = digest.startswith(owner_prefix(self._server.keys, caller.user))
        if not ((caller.role is Role.USER and (caller.admin or is_own)) or is_needed_by(cluster, caller, digest)):
            raise AccessDeniedError(f"{caller.actor} may not read the file {digest[:80]}.")
        return self._downloads.open(digest, caller)

    async def _save_checkpoint(self, request: SaveCheckpoint, caller: Caller) -> None:
        await self.load()
        self._ledger.require(request.digest, caller)
        self._service.execute(request, caller)
        # A checkpoint is kept only while it is the application's newest.
        file = self._ledger.files[request.digest]
        file.expires, file.was_used = file.evictable_from, False
