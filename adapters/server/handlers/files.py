"""Stores shipped files and checkpoints as encrypted blobs beside the log, and deletes those that nothing needs.

A client uploads a file, gets its digest, and names that in a submission, launch or checkpoint. The file is kept while
live work refers to it, and then for a day, so that the work can be rerun. One that nothing used is kept for an hour.
Either is deleted sooner if its owner's quota or the disk runs short.
"""

import asyncio
import logging
import re
from collections import Counter
from collections.abc import AsyncIterable, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, closing
from functools import partial

from msgspec import Struct

from clew.adapters.api_contract.requests import GetFile, PutFile
from clew.adapters.home import Home
from clew.adapters.log.disk_space import has_space
from clew.adapters.server.handlers.admission import effective_limit
from clew.adapters.server.handlers.downloads import Download, Downloads
from clew.adapters.server.handlers.upload_spool import UploadSpool
from clew.adapters.server.keys import SEAL_BYTES
from clew.adapters.server.leader import Leader
from clew.adapters.server.service import Service
from clew.adapters.server.time_slicing import KeyedSemaphore
from clew.core.access.caller import CLEW, Caller, Role
from clew.core.applications.state import Application
from clew.core.errors import AccessDeniedError, ClewError, ConflictError, InvalidRequestError
from clew.core.masters.commands import SaveCheckpoint
from clew.core.values.request import Request
from clew.core.values.steps import scan_in_steps
from clew.core.values.units import DAY, HOUR, MINUTE, format_size

log = logging.getLogger(__name__)

KEEP_UNUSED = HOUR
KEEP_AFTER_USE = DAY
KEEP_AFTER_TAKEOVER = MINUTE
"""A new leader keeps every file this long, even when space is short: any of them may have just been uploaded."""
MIN_CHARGE_BYTES = 2**16
"""The least that a file counts against a quota, so that the quota bounds the number of files too."""
UPLOADS_AT_ONCE = 4
"""The most concurrent uploads for each user."""
_SWEEP_EVERY = 30.0
_WRITING_THREADS = 2
_OWNER_DIGITS = 12
_EVERYONE = ""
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


class _StoredFile(Struct):
    """The bookkeeping for one file. It is never deleted while live work needs it, whatever its times say."""

    charge: int
    """The bytes that it counts against its owner's quota."""
    expires: int
    evictable_from: int
    """The time from which it may be deleted before it expires, to free space."""
    is_verified: bool
    """False for a file from an earlier term, which may be damaged, or encrypted with a key that has been removed."""
    unclaimed: int
    """How many uploads of it have not yet been followed by their submission, launch or checkpoint."""
    was_used: bool
    """Whether `KEEP_AFTER_USE` has yet to begin. A file from an earlier term is taken to have been used."""


class FileStore:
    """Each digest starts with a prefix that identifies its owner, so other users cannot use one that they see."""

    def __init__(self, service: Service) -> None:
        self._service, self._server = service, service.server
        self._scratch = Home(self._server.settings.home).path
        self._downloads = Downloads(self._server, self._scratch)
        self._loaded_in_term: Leader | None = None
        self._stored: dict[str, _StoredFile] = {}
        self._charges: Counter[str] = Counter()
        """The bytes charged to each owner, by prefix."""
        self._to_delete: set[str] = set()
        """The files that the running sweep will delete, unless `require` claims them first."""
        self._writing = asyncio.Lock()
        self._uploads, self._spooling = KeyedSemaphore(UPLOADS_AT_ONCE), asyncio.Semaphore(_WRITING_THREADS)
        service.handle(ReceiveFile, self._receive)
        service.handle(OpenFile, self._open)
        service.handle(SaveCheckpoint, self._save_checkpoint)

    async def load(self) -> None:
        """List the stored files, once in each term. Call this before `require`."""
        leader = self._server.require_leader()
        if self._loaded_in_term is not leader:
            sizes = await self._server.runtime.run_blocking(self._server.log.blobs.sizes)
            if self._loaded_in_term is not leader:
                self._loaded_in_term, self._stored, self._charges = leader, {}, Counter()
                for digest, size in sizes.items():
                    self._track(digest, size - SEAL_BYTES, is_new=False)

    def require(self, digests: Iterable[str], caller: Caller) -> None:
        """Claim the caller's files for new work, or raise. Once all its uploads are claimed, a file is evictable."""
        for digest in digests:
            if digest not in self._stored or not digest.startswith(self._owner_prefix(caller.user)):
                raise InvalidRequestError(f"{caller.user} has stored no file with the digest {digest[:80]}. Upload it.")
            file = self._stored[digest]
            file.unclaimed, file.was_used = max(file.unclaimed - 1, 0), True
            if not file.unclaimed:
                file.evictable_from = 0
            self._to_delete.discard(digest)

    async def sweep_periodically(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_EVERY)
            try:
                if self._server.leader:
                    await self.sweep()
            except (ClewError, OSError) as error:
                log.warning("Unused files were not cleared: %s", error)

    async def sweep(self) -> None:
        async with self._writing:
            await self.load()
            await self._delete_unused(evict=None if not self._stored or await self._has_room(0) else _EVERYONE)

    async def _delete_unused(self, evict: str | None) -> None:
        """Delete the unused files that have expired, and the evictable ones whose digests start with `evict`."""
        leader, runtime = self._server.require_leader(), self._server.runtime
        now = runtime.now()

        def is_due(digest: str) -> bool:
            file = self._stored[digest]
            return file.expires <= now or (
                evict is not None and file.evictable_from <= now and digest.startswith(evict)
            )

        self._to_delete = to_delete = set(filter(is_due, self._stored))
        if not to_delete:
            return
        apps = leader.cluster.applications.values()
        used = scan_in_steps(lambda batch: {digest for app in batch for digest in _digests(app)}, apps)
        to_delete.difference_update(await self._service.slicer.run(used, CLEW.user))
        if self._server.leader is not leader or self._loaded_in_term is not leader:
            return
        self._to_delete = set()
        for file in (self._stored[digest] for digest in to_delete):
            if file.was_used:
                file.was_used, file.expires = False, now + KEEP_AFTER_USE
        to_delete = set(filter(is_due, to_delete))
        for digest in to_delete:
            self._charges[digest[:_OWNER_DIGITS]] -= self._stored.pop(digest).charge
        try:
            await leader.wait_until_durable()
            for digest in to_delete:
                await runtime.run_blocking(partial(self._server.log.blobs.delete, digest))
        except ClewError:
            self._loaded_in_term = None  # Some files were not deleted, so `load` must list them again.
            raise

    def _owner_prefix(self, user: str) -> str:
        return self._server.keys.digest("owner", user.encode())[:_OWNER_DIGITS]

    def _track(self, digest: str, size: int, *, is_new: bool) -> None:
        now, charge = self._server.runtime.now(), max(size, MIN_CHARGE_BYTES)
        earlier = self._stored.get(digest)
        self._charges[digest[:_OWNER_DIGITS]] += charge - (earlier.charge if earlier else 0)
        at_least = KEEP_UNUSED if is_new else KEEP_AFTER_TAKEOVER
        unclaimed = 1 + (earlier.unclaimed if earlier and now < earlier.evictable_from else 0)
        self._stored[digest] = _StoredFile(
            charge,
            now + KEEP_UNUSED,
            now + at_least,
            is_new,
            unclaimed if is_new else 0,
            not is_new or bool(earlier and earlier.was_used),
        )

    async def _has_room(self, size: int) -> bool:
        blobs = self._server.log.blobs
        return await self._server.runtime.run_blocking(lambda: blobs.has_space(size) and has_space(self._scratch, size))

    async def _receive(self, request: ReceiveFile, caller: Caller) -> str:
        await self.load()
        keys, blocking = self._server.keys, self._server.runtime.run_blocking
        async with self._uploads.acquire(caller.user):
            # Twice the size, since the spool and the blob may be on one disk.
            if not await self._has_room(2 * request.expected_size):
                async with self._writing:
                    await self._delete_unused(evict=_EVERYONE)
            with closing(UploadSpool(self._scratch)) as spool:
                async for piece in request.pieces:
                    async with self._spooling:
                        await blocking(partial(spool.write, piece))
                digest = self._owner_prefix(caller.user) + keys.digest_of_hash(caller.user, spool.sha256.digest())
                async with self._writing:
                    await self._store(digest, spool, caller)
        return digest

    async def _store(self, digest: str, spool: UploadSpool, caller: Caller) -> None:
        await self.load()
        server, earlier = self._server, self._stored.get(digest)
        if earlier is None:
            await self._require_quota(caller, spool.size)
        if earlier is None or not (earlier.is_verified or await self._downloads.is_readable(digest)):
            sealed = server.keys.seal_in_pieces(spool.pieces(), digest)
            await server.runtime.run_blocking(partial(server.log.blobs.put, digest, sealed, spool.size + SEAL_BYTES))
        self._track(digest, spool.size, is_new=True)

    async def _require_quota(self, caller: Caller, size: int) -> None:
        user, quota_mb = caller.user, effective_limit(caller, self._server.settings.upload_quota)
        prefix = self._owner_prefix(user)
        max_before = (quota_mb << 20) - max(size, MIN_CHARGE_BYTES)
        if 0 <= max_before < self._charges[prefix]:
            await self._delete_unused(evict=prefix)
        if self._charges[prefix] > max_before:
            raise ConflictError(
                f"A file of {size:,} bytes would take {user} past the upload quota of {format_size(quota_mb)}, of "
                f"which {self._charges[prefix]:,} bytes are in use. Wait for applications that ship files to end, "
                "or ask an administrator to raise --upload-quota."
            )

    async def _open(self, request: OpenFile, caller: Caller) -> AbstractAsyncContextManager[Download]:
        digest = request.digest
        if not _DIGEST.fullmatch(digest):
            raise InvalidRequestError(f"{digest[:80]!r} is not a file's digest.")
        cluster = self._server.require_leader().cluster
        if caller.role is Role.USER and (caller.admin or digest.startswith(self._owner_prefix(caller.user))):
            allowed = True
        else:
            node = cluster.nodes.get(caller.subject) if caller.role is Role.AGENT else None
            owners = [cluster.containers[each].application_id for each in node.containers] if node else []
            apps = (cluster.applications.get(each or "") for each in {caller.application_id, *owners})
            allowed = any(digest in _digests(app) for app in apps if app)
        if not allowed:
            raise AccessDeniedError(f"{caller.actor} may not read the file {digest[:80]}.")
        return self._downloads.open(digest, caller)

    async def _save_checkpoint(self, request: SaveCheckpoint, caller: Caller) -> None:
        await self.load()
        self.require([request.digest], caller)
        self._service.execute(request, caller)
        # A checkpoint is kept only while it is the application's newest.
        file = self._stored[request.digest]
        file.expires, file.was_used = file.evictable_from, False


def _digests(app: Application) -> Iterator[str]:
    yield from (file.digest for file in app.spec.launch.files)
    for container in app.containers.values():
        if container.launch:
            yield from (file.digest for file in container.launch.files)
    if app.checkpoint:
        yield app.checkpoint
