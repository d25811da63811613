"""Shipped files and checkpoints: sealed blobs beside the log, kept while live work needs them."""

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
from clew.core.values.steps import scanned
from clew.core.values.units import HOUR, MINUTE, format_size

log = logging.getLogger(__name__)

KEEP_UNUSED = HOUR
KEEP_AFTER_TAKEOVER = MINUTE
"""Even when space is short. A new leader cannot tell which files have just been uploaded for a submission."""
MIN_CHARGE_BYTES = 2**16
"""What the smallest file counts for, so that a quota bounds the number of files too."""
UPLOADS_AT_ONCE = 4
"""For each user."""
_SWEEP_EVERY = 30.0
_WRITING_THREADS = 2
_OWNER_DIGITS = 12
_EVERYONE = ""
_DIGEST = re.compile("[0-9a-f]{44}")


class ReceiveFile(Request[str], frozen=True):
    """`PutFile`, with a body that is still arriving."""

    pieces: AsyncIterable[bytes]
    expected_size: int = 0
    roles = PutFile.roles


class OpenFile(Request[AbstractAsyncContextManager[Download]], frozen=True):
    """`GetFile`, with a reply that is read in pieces."""

    digest: str
    roles = GetFile.roles


class _Stored(Struct):
    """Neither time applies while live work needs the file."""

    charge: int
    expires: int
    evictable_from: int
    """When it may be deleted early, to make room."""
    is_checked: bool
    """One from an earlier term may be damaged, or sealed under a key that has since been removed."""
    unclaimed: int
    """How many of its uploads have yet to be followed by their submission, launch or checkpoint."""


class FileStore:
    """A digest begins with a mark of its owner, so one that is read from the log is of no use to anyone else."""

    def __init__(self, service: Service) -> None:
        self._service, self._server = service, service.server
        self._scratch = Home(self._server.settings.home).path
        self._downloads = Downloads(self._server, self._scratch)
        self._term: Leader | None = None
        self._stored: dict[str, _Stored] = {}
        self._charges: Counter[str] = Counter()
        """By the owner's mark."""
        self._doomed: set[str] = set()
        """What the sweep under way will delete, unless it is required meanwhile."""
        self._writing = asyncio.Lock()
        self._uploads, self._spooling = KeyedSemaphore(UPLOADS_AT_ONCE), asyncio.Semaphore(_WRITING_THREADS)
        service.handle(ReceiveFile, self._receive)
        service.handle(OpenFile, self._open)
        service.handle(SaveCheckpoint, self._save_checkpoint)

    async def load(self) -> None:
        """Learn what is stored. `require` needs this first."""
        leader = self._server.require_leader()
        if self._term is not leader:
            sizes = await self._server.runtime.run_blocking(self._server.log.blobs.sizes)
            if self._term is not leader:
                self._term, self._stored, self._charges = leader, {}, Counter()
                for digest, size in sizes.items():
                    self._keep(digest, size - SEAL_BYTES, is_new=False)

    def require(self, digests: Iterable[str], caller: Caller) -> None:
        """For work that is about to use them. Once every upload of a file is claimed, only live work keeps it."""
        for digest in digests:
            if digest not in self._stored or not digest.startswith(self._mark(caller.user)):
                raise InvalidRequestError(f"{caller.user} has stored no file with the digest {digest[:80]}. Send it.")
            file = self._stored[digest]
            file.unclaimed = max(file.unclaimed - 1, 0)
            if not file.unclaimed:
                file.evictable_from = 0
            self._doomed.discard(digest)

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
        """Those that have expired, and the evictable ones whose digests begin with `evict`."""
        leader, runtime = self._server.require_leader(), self._server.runtime
        now = runtime.now()
        self._doomed = doomed = {
            digest
            for digest, file in self._stored.items()
            if file.expires <= now or (evict is not None and file.evictable_from <= now and digest.startswith(evict))
        }
        if not doomed:
            return
        apps = leader.cluster.applications.values()
        used = scanned(lambda batch: {digest for app in batch for digest in _digests(app)}, apps)
        doomed.difference_update(await self._service.slicer.run(used, CLEW.user))
        if self._server.leader is not leader or self._term is not leader:
            return
        self._doomed = set()
        for digest in doomed:
            self._charges[digest[:_OWNER_DIGITS]] -= self._stored.pop(digest).charge
        try:
            await leader.wait_until_durable()
            for digest in doomed:
                await runtime.run_blocking(partial(self._server.log.blobs.delete, digest))
        except ClewError:
            self._term = None  # What is still stored must be listed again.
            raise

    def _mark(self, user: str) -> str:
        return self._server.keys.digest("owner", user.encode())[:_OWNER_DIGITS]

    def _keep(self, digest: str, size: int, *, is_new: bool) -> None:
        now, charge = self._server.runtime.now(), max(size, MIN_CHARGE_BYTES)
        earlier = self._stored.get(digest)
        self._charges[digest[:_OWNER_DIGITS]] += charge - (earlier.charge if earlier else 0)
        at_least = KEEP_UNUSED if is_new else KEEP_AFTER_TAKEOVER
        unclaimed = 1 + (earlier.unclaimed if earlier and now < earlier.evictable_from else 0)
        self._stored[digest] = _Stored(charge, now + KEEP_UNUSED, now + at_least, is_new, unclaimed if is_new else 0)

    async def _has_room(self, size: int) -> bool:
        blobs = self._server.log.blobs
        return await self._server.runtime.run_blocking(lambda: blobs.has_space(size) and has_space(self._scratch, size))

    async def _receive(self, request: ReceiveFile, caller: Caller) -> str:
        await self.load()
        keys, blocking = self._server.keys, self._server.runtime.run_blocking
        async with self._uploads.of(caller.user):
            # The spool and the blob may be on one disk.
            if not await self._has_room(2 * request.expected_size):
                async with self._writing:
                    await self._delete_unused(evict=_EVERYONE)
            with closing(UploadSpool(self._scratch)) as spool:
                async for piece in request.pieces:
                    async with self._spooling:
                        await blocking(partial(spool.write, piece))
                digest = self._mark(caller.user) + keys.digest_of_hash(caller.user, spool.sha256.digest())
                async with self._writing:
                    await self._store(digest, spool, caller)
        return digest

    async def _store(self, digest: str, spool: UploadSpool, caller: Caller) -> None:
        await self.load()
        server, earlier = self._server, self._stored.get(digest)
        if earlier is None:
            await self._require_quota(caller, spool.size)
        if earlier is None or not (earlier.is_checked or await self._downloads.is_readable(digest)):
            sealed = server.keys.seal_in_pieces(spool.pieces(), digest)
            await server.runtime.run_blocking(partial(server.log.blobs.put, digest, sealed, spool.size + SEAL_BYTES))
        self._keep(digest, spool.size, is_new=True)

    async def _require_quota(self, caller: Caller, size: int) -> None:
        user, quota_mb = caller.user, effective_limit(caller, self._server.settings.upload_quota)
        mark = self._mark(user)
        most = (quota_mb << 20) - max(size, MIN_CHARGE_BYTES)
        if 0 <= most < self._charges[mark]:
            await self._delete_unused(evict=mark)
        if self._charges[mark] > most:
            raise ConflictError(
                f"A file of {size:,} bytes would take {user} past the upload quota of {format_size(quota_mb)}, of "
                f"which {self._charges[mark]:,} bytes are in use. Wait for applications that ship files to end, "
                "or ask an administrator to raise --upload-quota."
            )

    async def _open(self, request: OpenFile, caller: Caller) -> AbstractAsyncContextManager[Download]:
        digest = request.digest
        if not _DIGEST.fullmatch(digest):
            raise InvalidRequestError(f"{digest[:80]!r} is not a file's digest.")
        cluster = self._server.require_leader().cluster
        if caller.role is Role.USER and (caller.admin or digest.startswith(self._mark(caller.user))):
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
        # From now on it is kept only while it is the newest.
        file = self._stored[request.digest]
        file.expires = file.evictable_from


def _digests(app: Application) -> Iterator[str]:
    yield from (file.digest for file in app.spec.launch.files)
    for container in app.containers.values():
        if container.launch:
            yield from (file.digest for file in container.launch.files)
    if app.checkpoint:
        yield app.checkpoint
