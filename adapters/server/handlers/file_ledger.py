"""Keeps account of stored files: whose they are, what they count against a quota, and when they may be deleted.

A file is kept while live work or a schedule refers to it, and then for a day, so that the work can be rerun. One that
nothing used is kept for an hour. Either is deleted sooner if its owner's quota or the disk runs short. None of this is
logged: each leader lists the files, and starts their times again.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from msgspec import Struct

from clew.adapters.server.handlers.admission import effective_limit
from clew.adapters.server.keys import Keys
from clew.adapters.server.leader import Leader
from clew.adapters.server.service import Service
from clew.core.access.caller import CLEW, Caller, Role
from clew.core.applications.state import Application
from clew.core.errors import ClewError, ConflictError, InvalidRequestError
from clew.core.state.cluster import Cluster
from clew.core.values.steps import scan_in_steps
from clew.core.values.units import DAY, HOUR, MINUTE, format_size

KEEP_UNUSED = HOUR
KEEP_AFTER_USE = DAY
KEEP_AFTER_TAKEOVER = MINUTE
"""A new leader keeps every file this long, even when space is short: any of them may have just been uploaded."""
KEEP_WHILE_UPLOADING = 5 * MINUTE
"""How long after its last part an unfinished upload is kept, even when space is short."""
MIN_CHARGE_BYTES = 2**16
"""The least that a file counts against a quota, so that the quota bounds the number of files too."""
EVERYONE = ""
_OWNER_DIGITS = 12


class Listed(NamedTuple):
    size: int
    is_complete: bool = True


class Quota(NamedTuple):
    mb: int
    option: str


class StoredFile(Struct, kw_only=True):
    """The bookkeeping for one file. It is never deleted while live work needs it, whatever its times say."""

    charge: int
    """The bytes that it counts against its owner's quota."""
    expires: int
    evictable_from: int
    """The time from which it may be deleted before it expires, to free space."""
    is_complete: bool
    is_verified: bool = False
    """False for a file from an earlier term, which may be damaged, or encrypted with a key that has been removed."""
    unclaimed: int = 0
    """How many uploads of it have not yet been followed by their submission, launch or checkpoint."""
    was_used: bool = False
    """Whether `KEEP_AFTER_USE` has yet to begin. A file from an earlier term is taken to have been used."""


class FileLedger:
    """Each digest starts with a prefix that identifies its owner, so other users cannot use one that they see."""

    def __init__(
        self, service: Service, quota: Quota, list_files: Callable[[], dict[str, Listed]], delete: Callable[[str], None]
    ) -> None:
        """`list_files` and `delete` block."""
        self._service, self._server = service, service.server
        self._quota, self._list_files, self._delete = quota, list_files, delete
        self.files: dict[str, StoredFile] = {}
        self.writing = asyncio.Lock()
        """Held while a file is added, and while files are deleted."""
        self._loaded_in_term: Leader | None = None
        self._charges: Counter[str] = Counter()
        """The bytes charged to each owner, by prefix."""
        self._to_delete: set[str] = set()
        """The files that the running sweep will delete, unless `require` claims them first."""

    @property
    def is_loaded(self) -> bool:
        return self._loaded_in_term is self._server.require_leader()

    async def load(self) -> None:
        """List the stored files, once in each term. Call this before any other method."""
        leader = self._server.require_leader()
        if self._loaded_in_term is leader:
            return
        listed = await self._server.runtime.run_blocking(self._list_files)
        if self._loaded_in_term is not leader:
            self._loaded_in_term, self.files, self._charges = leader, {}, Counter()
            for digest, (size, is_complete) in listed.items():
                file = self._keep(digest, size, KEEP_AFTER_TAKEOVER)
                file.is_complete = file.was_used = is_complete

    def require(self, digest: str, caller: Caller) -> None:
        """Claim the caller's file for new work, or raise. Once all its uploads are claimed, a file is evictable."""
        file = self.files.get(digest)
        if not (file and file.is_complete and digest.startswith(owner_prefix(self._server.keys, caller.user))):
            raise InvalidRequestError(f"{caller.user} has stored no file with the digest {digest[:80]}. Upload it.")
        file.unclaimed, file.was_used = max(file.unclaimed - 1, 0), True
        if not file.unclaimed:
            file.evictable_from = 0
        self._to_delete.discard(digest)

    def note_uploading(self, digest: str, size: int) -> None:
        self._keep(digest, size, KEEP_WHILE_UPLOADING)

    def note_uploaded(self, digest: str, size: int) -> None:
        earlier = self.files.get(digest)
        unclaimed = earlier.unclaimed if earlier and self._server.runtime.now() < earlier.evictable_from else 0
        file = self._keep(digest, size, KEEP_UNUSED)
        file.is_complete, file.is_verified, file.unclaimed = True, True, unclaimed + 1

    async def require_quota(self, caller: Caller, size: int) -> None:
        """Make room for a new file by deleting the caller's unused ones, or raise. Hold `writing`."""
        user, quota_mb = caller.user, effective_limit(caller, self._quota.mb)
        prefix = owner_prefix(self._server.keys, user)
        max_before = (quota_mb << 20) - max(size, MIN_CHARGE_BYTES)
        if 0 <= max_before < self._charges[prefix]:
            await self.delete_unused(evict=prefix)
        if self._charges[prefix] > max_before:
            raise ConflictError(
                f"A file of {size:,} bytes would take {user} past the upload quota of {format_size(quota_mb)}, of "
                f"which {self._charges[prefix]:,} bytes are in use. Wait for applications that ship files to end, "
                f"or ask an administrator to raise {self._quota.option}."
            )

    async def delete_unused(self, evict: str | None) -> None:
        """Delete the unused files that have expired, and evictable ones whose digests start with `evict`.

        Hold `writing`.
        """
        leader, runtime = self._server.require_leader(), self._server.runtime
        now = runtime.now()

        def is_due(digest: str) -> bool:
            file = self.files[digest]
            return file.expires <= now or (
                evict is not None and file.evictable_from <= now and digest.startswith(evict)
            )

        self._to_delete = to_delete = set(filter(is_due, self.files))
        if not to_delete:
            return
        apps, schedules = leader.cluster.applications.values(), leader.cluster.schedules.values()
        to_delete.difference_update(file.digest for each in schedules for file in each.spec.launch.files)
        used = scan_in_steps(lambda batch: {digest for app in batch for digest in _digests(app)}, apps)
        to_delete.difference_update(await self._service.slicer.run(used, CLEW.user))
        if self._server.leader is not leader or self._loaded_in_term is not leader:
            return
        self._to_delete = set()
        for file in (self.files[digest] for digest in to_delete):
            if file.was_used:
                file.was_used, file.expires = False, now + KEEP_AFTER_USE
        to_delete = set(filter(is_due, to_delete))
        for digest in to_delete:
            self._charges[digest[:_OWNER_DIGITS]] -= self.files.pop(digest).charge
        try:
            await leader.wait_until_durable()
            for digest in to_delete:
                await runtime.run_blocking(partial(self._delete, digest))
        except ClewError:
            self._loaded_in_term = None  # Some files were not deleted, so `load` must list them again.
            raise

    def _keep(self, digest: str, size: int, at_least: int) -> StoredFile:
        now = self._server.runtime.now()
        file = self.files.get(digest)
        if file is None:
            charge = max(size, MIN_CHARGE_BYTES)
            file = self.files[digest] = StoredFile(charge=charge, expires=0, evictable_from=0, is_complete=False)
            self._charges[digest[:_OWNER_DIGITS]] += charge
        file.expires = max(file.expires, now + KEEP_UNUSED)
        file.evictable_from = max(file.evictable_from, now + at_least)
        return file


def owner_prefix(keys: Keys, user: str) -> str:
    return keys.digest("owner", user.encode())[:_OWNER_DIGITS]


def is_needed_by(cluster: Cluster, caller: Caller, digest: str) -> bool:
    """Whether the caller is a master, or an agent, whose live work uses the file."""
    node = cluster.nodes.get(caller.subject) if caller.role is Role.AGENT else None
    owners = [cluster.containers[each].application_id for each in node.containers] if node else []
    apps = (cluster.applications.get(each or "") for each in {caller.application_id, *owners})
    return any(digest in _digests(app) for app in apps if app)


def _digests(app: Application) -> Iterator[str]:
    yield from (file.digest for file in app.spec.launch.files)
    for container in app.containers.values():
        if container.launch:
            yield from (file.digest for file in container.launch.files)
    if app.checkpoint:
        yield app.checkpoint
