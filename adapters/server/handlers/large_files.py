"""Passes large shipped files on to the store, a part at a time, and gives agents the keys to read them there.

A client offers a file by the hashes of its parts, and is told which the store lacks. Each part is checked against its
hash, encrypted and stored before its reply, so nothing is spooled, and an upload resumes where it stopped, even under
another leader. A file's digest depends on its owner too: the same content from another user is another file.
"""

import asyncio
import hashlib
import re
from collections.abc import AsyncIterable, Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeVar

from clew.adapters.api_contract.uploads import (
    MAX_LARGE_FILE_BYTES,
    CheckUpload,
    FileAccess,
    GetFileAccess,
    OfferFile,
    PutPart,
    Upload,
    part_sizes,
)
from clew.adapters.server.handlers.admission import effective_limit
from clew.adapters.server.handlers.file_ledger import FileLedger, Listed, Quota, is_needed_by, owner_prefix
from clew.adapters.server.keys import KeyFileError
from clew.adapters.server.leader import Leader
from clew.adapters.server.service import Service
from clew.adapters.server.time_slicing import KeyedSemaphore
from clew.adapters.store.interface import NotInStoreError, Store
from clew.adapters.store.large_files import KEY_OBJECT, PART_OVERHEAD_BYTES, files_folder, part_name, seal_part
from clew.core.access.caller import Caller, Role
from clew.core.errors import AccessDeniedError, ClewError, InvalidRequestError, NotFoundError, UnavailableError
from clew.core.formats.versions import upgrade_required
from clew.core.values.file_digests import size_in_store
from clew.core.values.request import Request
from clew.core.values.units import format_size

T = TypeVar("T")

PARTS_AT_ONCE = 2
"""How many parts of one user's may be in memory."""
# Commits use the same thread pool, and a store that is down can hold a thread for many seconds.
_STORE_THREADS = 4
SHA256 = re.compile("[0-9a-f]{64}")
_QUOTA_OPTION = "--large-upload-quota"


class ReceivePart(Request[None], frozen=True):
    """The streaming form of `PutPart`: its body is still arriving."""

    digest: str
    number: int
    pieces: AsyncIterable[bytes]
    roles = PutPart.roles


class _Offer(NamedTuple):
    user: str
    size: int
    part_hashes: tuple[str, ...]
    key: bytes


class LargeFiles:
    def __init__(self, service: Service) -> None:
        self._server = service.server
        self._quota = Quota(self._server.settings.large_upload_quota, _QUOTA_OPTION)
        self.ledger = FileLedger(service, self._quota, self._list, self._delete)
        self._offers: dict[str, _Offer] = {}
        """The unfinished uploads, by digest."""
        self._parts, self._threads = KeyedSemaphore(PARTS_AT_ONCE), asyncio.Semaphore(_STORE_THREADS)
        self._loading: asyncio.Task[None] | None = None
        self._load_problem = ""
        self._resealed_in_term: Leader | None = None
        service.handle(CheckUpload, self._check)
        service.handle(OfferFile, self._offer)
        service.handle(ReceivePart, self._receive)
        service.handle(GetFileAccess, self._access)

    def require(self, digest: str, caller: Caller) -> None:
        """Like `FileLedger.require`. Nothing waits for the store to be listed, so this may ask for a retry."""
        self._require_store()
        if not self.ledger.is_loaded:
            if not self._loading or self._loading.done():
                self._loading = asyncio.create_task(self._load())
            raise UnavailableError(
                f"The leader has not yet listed the files in the store. {self._load_problem}".strip()
            )
        self.ledger.require(digest, caller)

    async def sweep(self) -> None:
        if not self._server.store:
            return
        async with self.ledger.writing:
            await self.ledger.load()
            await self.ledger.delete_unused(evict=None)
            self._offers = {digest: offer for digest, offer in self._offers.items() if digest in self.ledger.files}
            await self._reseal_keys()

    async def _load(self) -> None:
        try:
            await self.ledger.load()
            self._load_problem = ""
        except ClewError as error:
            self._load_problem = str(error)

    async def _check(self, request: CheckUpload, caller: Caller) -> None:
        level = self._server.require_leader().cluster.format_level
        self._require_store()
        if level < 2:
            raise upgrade_required("A file in the store", 2, level)
        if not 0 < request.size <= MAX_LARGE_FILE_BYTES:
            raise InvalidRequestError(f"The store takes files of up to {format_size(MAX_LARGE_FILE_BYTES >> 20)}.")
        if request.size > (quota_mb := effective_limit(caller, self._quota.mb)) << 20:
            raise InvalidRequestError(
                f"A user's large files may take {format_size(quota_mb)} of the store, and this one alone takes more. "
                f"Ask an administrator to raise {_QUOTA_OPTION}."
            )

    async def _offer(self, request: OfferFile, caller: Caller) -> Upload:
        await self._check(CheckUpload(request.size), caller)
        digest, offer = self._identify(request, caller.user)
        async with self.ledger.writing:
            await self.ledger.load()
            if digest not in self.ledger.files:
                await self.ledger.require_quota(caller, offer.size)
            self.ledger.note_uploading(digest, offer.size)
        if missing := await self._in_thread(partial(self._finish_if_whole, digest, offer)):
            self._offers[digest] = offer
        else:
            self._offers.pop(digest, None)
            self.ledger.note_uploaded(digest, offer.size)
        return Upload(digest, missing)

    def _identify(self, request: OfferFile, user: str) -> tuple[str, _Offer]:
        hashes, parts = request.part_hashes, len(part_sizes(request.size))
        if len(hashes) != parts or not all(map(SHA256.fullmatch, hashes)):
            raise InvalidRequestError(f"Give the SHA-256 of each of the file's {parts:,} parts, in lower-case hex.")
        keys, content = self._server.keys, f"{request.size} {''.join(hashes)}".encode()
        digest = f"{owner_prefix(keys, user)}{keys.digest(f'large file of {user}', content)}-{request.size}"
        # Derived like the digest, so that every leader encrypts the parts of one file with the same key.
        key = keys.derive(f"key of a large file of {user}", hashlib.sha256(content).digest(), keys.ids[0])
        return digest, _Offer(user, request.size, hashes, key)

    def _finish_if_whole(self, digest: str, offer: _Offer) -> tuple[int, ...]:
        """Return the numbers of the missing parts."""
        store, folder = self._require_store(), self._folder(digest)
        stored = {each.key: each.size for each in store.list(folder)}
        missing = tuple(
            number
            for number, size in enumerate(part_sizes(offer.size))
            if stored.get(f"{folder}/{part_name(number)}") != size + PART_OVERHEAD_BYTES
        )
        if not missing:
            self._write_key(digest, offer.key)
        return missing

    async def _receive(self, request: ReceivePart, caller: Caller) -> None:
        self._server.require_leader()
        digest, number = request.digest, request.number
        async with self._parts.acquire(caller.user):
            pieces = [piece async for piece in request.pieces]
            offer = self._offers.get(digest)
            if not (offer and offer.user == caller.user and self.ledger.is_loaded and digest in self.ledger.files):
                raise NotFoundError(f"{caller.user} is not uploading a file with the digest {digest[:80]}. Offer it.")
            if not 0 <= number < len(offer.part_hashes):
                raise InvalidRequestError(f"The file's parts are numbered from 0 to {len(offer.part_hashes) - 1}.")
            self.ledger.note_uploading(digest, offer.size)
            await self._in_thread(partial(self._write_part, digest, offer, number, pieces))

    def _write_part(self, digest: str, offer: _Offer, number: int, pieces: list[bytes]) -> None:
        data = b"".join(pieces)
        pieces.clear()
        if (len(data), hashlib.sha256(data).hexdigest()) != (part_sizes(offer.size)[number], offer.part_hashes[number]):
            raise InvalidRequestError(
                f"Part {number} does not have the hash that was offered. If the file changed meanwhile, try again."
            )
        sealed = seal_part(offer.key, digest, number, data)
        del data
        self._require_store().put(f"{self._folder(digest)}/{part_name(number)}", sealed)

    async def _access(self, request: GetFileAccess, caller: Caller) -> FileAccess:
        digest, cluster = request.digest, self._server.require_leader().cluster
        if not (caller.admin if caller.role is Role.USER else is_needed_by(cluster, caller, digest)):
            raise AccessDeniedError(f"{caller.actor} may not read the file {digest[:80]}.")
        if size_in_store(digest) is None:
            raise InvalidRequestError(f"{digest[:80]!r} is not the digest of a file in the store.")
        try:
            return FileAccess(self._folder(digest), await self._in_thread(partial(self._read_key, digest)))
        except NotInStoreError:
            raise NotFoundError(f"The store no longer has the file {digest}. Submit it again.") from None

    async def _reseal_keys(self) -> None:
        """Seal every file's key with the cluster's newest, so that an older one can be removed."""
        leader = self._server.require_leader()
        if len(self._server.keys.ids) > 1 and self._resealed_in_term is not leader:
            for digest in [digest for digest, file in self.ledger.files.items() if file.is_complete]:
                with suppress(KeyFileError, NotInStoreError):
                    key = await self._in_thread(partial(self._read_key, digest))
                    await self._in_thread(partial(self._write_key, digest, key))
        self._resealed_in_term = leader

    def _read_key(self, digest: str) -> bytes:
        sealed = self._require_store().read(f"{self._folder(digest)}/{KEY_OBJECT}", 0, 1024)
        return self._server.keys.unseal(sealed, digest)

    def _write_key(self, digest: str, key: bytes) -> None:
        self._require_store().put(f"{self._folder(digest)}/{KEY_OBJECT}", [self._server.keys.seal(key, digest)])

    def _list(self) -> dict[str, Listed]:
        folder, files = files_folder(self._server.cluster.id), dict[str, Listed]()
        for each in self._require_store().list(folder):
            digest, _, name = each.key.removeprefix(f"{folder}/").partition("/")
            if (size := size_in_store(digest)) is not None and (name == KEY_OBJECT or digest not in files):
                files[digest] = Listed(size, is_complete=name == KEY_OBJECT)
        return files

    def _delete(self, digest: str) -> None:
        store, folder = self._require_store(), self._folder(digest)
        store.delete([f"{folder}/{KEY_OBJECT}"])
        store.delete([each.key for each in store.list(folder)])

    def _folder(self, digest: str) -> str:
        return f"{files_folder(self._server.cluster.id)}/{digest}"

    def _require_store(self) -> Store:
        if not self._server.store:
            raise InvalidRequestError(
                "A file so large needs a store, and this cluster has none. Ask an administrator to give the servers "
                "and agents --store, or put the file on storage that the nodes can read."
            )
        return self._server.store

    async def _in_thread(self, work: Callable[[], T]) -> T:
        async with self._threads:
            return await self._server.runtime.run_blocking(work)
