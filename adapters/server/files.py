"""Shipped files and checkpoints: sealed blobs beside the log, kept while live work needs them."""

import asyncio
import logging
import re
from collections.abc import Iterable, Iterator
from functools import partial

from clew.adapters.api.requests import MAX_FILE_BYTES, GetFile, PutFile
from clew.adapters.server.leader import Leader
from clew.adapters.server.service import Service
from clew.core.access.caller import Caller, Role
from clew.core.applications.state import Application
from clew.core.errors import AccessDeniedError, ClewError, InvalidRequestError, NotFoundError
from clew.core.masters.commands import SaveCheckpoint
from clew.core.units import HOUR, format_size

log = logging.getLogger(__name__)

KEEP_UNUSED = HOUR
_SWEEP_EVERY = 30.0
_OWNER_DIGITS = 12
_DIGEST = re.compile("[0-9a-f]{44}")


class Files:
    """A digest begins with a mark of its owner, so one that is read from the log is of no use to anyone else."""

    def __init__(self, service: Service) -> None:
        self._service, self._member = service, service.member
        self._term: Leader | None = None
        self._wanted: dict[str, int] = {}
        """Every stored blob, with the time until which it is kept even if nothing uses it."""
        self._writing = asyncio.Lock()
        service.handle(PutFile, self._put)
        service.handle(GetFile, self._get)
        service.handle(SaveCheckpoint, self._save_checkpoint)

    async def load(self) -> None:
        """Learn what is stored. `require` needs this first."""
        leader = self._member.leading()
        if self._term is not leader:
            names = await self._member.around.blocking(self._member.log.blobs.names)
            if self._term is not leader:
                self._term, self._wanted = leader, dict.fromkeys(names, self._member.around.now() + KEEP_UNUSED)

    def require(self, digests: Iterable[str], caller: Caller) -> None:
        for digest in digests:
            if digest not in self._wanted or not digest.startswith(self._mark(caller.user)):
                raise InvalidRequestError(f"{caller.user} has stored no file with the digest {digest[:80]}. Send it.")

    async def sweep_for_ever(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_EVERY)
            try:
                if self._member.leader:
                    await self.sweep()
            except ClewError as error:
                log.warning("Unused files were not cleared: %s", error)

    async def sweep(self) -> None:
        await self.load()
        async with self._writing:
            leader, now = self._member.leading(), self._member.around.now()
            used = {digest for app in leader.cluster.applications.values() for digest in _digests(app)}
            unused = [digest for digest, until in self._wanted.items() if until <= now and digest not in used]
            for digest in unused:
                del self._wanted[digest]
            await leader.durable()
            for digest in unused:
                await self._member.around.blocking(partial(self._member.log.blobs.delete, digest))

    def _mark(self, user: str) -> str:
        return self._member.keys.digest("owner", user.encode())[:_OWNER_DIGITS]

    async def _put(self, request: PutFile, caller: Caller) -> str:
        if len(request.data) > MAX_FILE_BYTES:
            raise InvalidRequestError(f"A shipped file may be {format_size(MAX_FILE_BYTES >> 20)} at most.")
        await self.load()
        keys, around = self._member.keys, self._member.around
        digest = self._mark(caller.user) + await around.blocking(lambda: keys.digest(caller.user, request.data))
        async with self._writing:
            if digest not in self._wanted:
                await around.blocking(lambda: self._member.log.blobs.put(digest, keys.seal(request.data, digest)))
            self._wanted[digest] = around.now() + KEEP_UNUSED
        return digest

    async def _get(self, request: GetFile, caller: Caller) -> bytes:
        digest, keys = request.digest, self._member.keys
        if not _DIGEST.fullmatch(digest):
            raise InvalidRequestError(f"{digest[:80]!r} is not a file's digest.")
        cluster = self._member.leading().cluster
        if caller.role is Role.USER and (caller.admin or digest.startswith(self._mark(caller.user))):
            allowed = True
        else:
            node = cluster.nodes.get(caller.subject) if caller.role is Role.AGENT else None
            owners = [cluster.containers[each].application_id for each in node.containers] if node else []
            apps = (cluster.applications.get(each or "") for each in {caller.application_id, *owners})
            allowed = any(digest in _digests(app) for app in apps if app)
        if not allowed:
            raise AccessDeniedError(f"{caller.actor} has no need of the file {digest[:80]}.")
        sealed = await self._member.around.blocking(partial(self._member.log.blobs.get, digest))
        if sealed is None:
            raise NotFoundError(f"The file {digest[:80]} is not stored, or no longer.")
        return await self._member.around.blocking(partial(keys.unseal, sealed, digest))

    async def _save_checkpoint(self, request: SaveCheckpoint, caller: Caller) -> None:
        await self.load()
        self.require([request.digest], caller)
        self._service.execute(request, caller)
        # From now on it is kept only while it is the newest.
        self._wanted[request.digest] = 0


def _digests(app: Application) -> Iterator[str]:
    launches = [app.spec.launch, *(container.launch for container in app.containers.values() if container.launch)]
    yield from (file.digest for launch in launches for file in launch.files)
    if app.checkpoint:
        yield app.checkpoint
