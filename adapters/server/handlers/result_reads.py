"""Answers requests for a container's output and files, after checking that the caller may view its application.

What is in the store is read from there, and the rest from the node. If the store fails, the node is tried. A folder is
listed from the node, which also has the files that were not kept, and from the store if that fails. Both hold the same
bytes at the same offsets, so a reader can change from one to the other between any two chunks.
"""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import NamedTuple

from msgspec.structs import replace

from clew.adapters.api_contract.requests import MAX_READ_BYTES, MAX_WAIT_MS, ReadOutput
from clew.adapters.api_contract.results import DownloadFile, ListFiles, changed_error
from clew.adapters.server.handlers.agent_relay import AgentRelay
from clew.adapters.server.handlers.node_reads import ANSWER_TIMEOUT, NodeReads, NotOnNodeError
from clew.adapters.server.handlers.store_reads import StoreReads
from clew.adapters.server.service import Service
from clew.adapters.server.time_slicing import KeyedSemaphore
from clew.adapters.store.interface import NotInStoreError
from clew.core.access.caller import Caller
from clew.core.applications.reports import viewable
from clew.core.containers.file_listing import FilePage, FileSelection, KnownFiles, is_pattern, list_page, split_path
from clew.core.containers.lifecycle import COMPLETE, GRANTED
from clew.core.containers.state import Container
from clew.core.errors import ClewError, ConflictError, NotFoundError, ResultsUnavailableError, UnavailableError
from clew.core.formats.versions import FIRST_VERSION
from clew.core.nodes.protocol import Chunk, Stream
from clew.core.results.decisions import results_of
from clew.core.results.outcomes import STORED_STATES, Results
from clew.core.values import limits
from clew.core.values.request import Request
from clew.core.values.units import FOREVER

SHARED_READ_BYTES = 8 * 2**20
"""Reads pass through the leader's memory, so all the open ones share this budget."""
MIN_READ_BYTES = 2**15
MAX_DOWNLOADS = 16
"""Each holds a few chunks in memory. The others wait."""
MAX_DOWNLOADS_PER_USER = 6
_NODE_FAILURES = (NotOnNodeError, ConflictError, UnavailableError)
_STORE_FAILURES = (NotInStoreError, ConflictError, ResultsUnavailableError)


class Content(NamedTuple):
    length: int
    pieces: AsyncGenerator[bytes, None]


class OpenContent(Request[Content], frozen=True):
    """The streaming form of `DownloadFile`. What is missing or out of reach is refused before anything is sent."""

    download: DownloadFile
    roles = DownloadFile.roles


class ResultReads:
    def __init__(self, service: Service, relay: AgentRelay) -> None:
        self._service, self._nodes = service, NodeReads(service.server, relay)
        self._store = StoreReads(service.server)
        self._open_reads = 0
        self._per_user, self._downloads = KeyedSemaphore(MAX_DOWNLOADS_PER_USER), asyncio.Semaphore(MAX_DOWNLOADS)
        service.handle(ReadOutput, self._read_or_follow)
        service.handle(ListFiles, self._list)
        service.handle(OpenContent, self._open)

    def _container(self, container_id: str, caller: Caller) -> tuple[Container, Results | None]:
        cluster = self._service.server.require_leader().cluster
        container = cluster.container(container_id)
        app = viewable(self._service.view(caller), container.application_id)
        return container, results_of(cluster, app, container)

    async def _read_or_follow(self, request: ReadOutput, caller: Caller) -> Chunk:
        try:
            return await self._read(request, caller)
        except ResultsUnavailableError as error:
            # Clients retry the plain error. A follower should outlast a restart, and 0.1.0 knows no other.
            if request.wait_ms > 0 or caller.version == FIRST_VERSION:
                raise UnavailableError(str(error)) from None
            raise

    async def _read(self, request: ReadOutput, caller: Caller) -> Chunk:
        container, results = self._container(request.container_id, caller)
        limits.require_range(request.offset, "The offset", 0, FOREVER)
        limits.require_range(request.limit, "The number of bytes", 1, MAX_READ_BYTES)
        limits.require_length(request.path, "The path", limits.MAX_URL)
        wait_ms = min(max(request.wait_ms, 0), MAX_WAIT_MS - ANSWER_TIMEOUT)
        if container.phase is GRANTED:
            await self._service.watch(wait_ms, lambda: container.application_id if container.phase is GRANTED else None)
            return Chunk()
        if container.phase is COMPLETE and not container.started and request.stream is not Stream.FILE:
            return Chunk(at_end=True)
        self._open_reads += 1
        try:
            limit = min(request.limit, max(MIN_READ_BYTES, SHARED_READ_BYTES // self._open_reads))
            return await self._read_from_either(container, results, replace(request, limit=limit, wait_ms=wait_ms))
        finally:
            self._open_reads -= 1

    async def _read_from_either(self, container: Container, results: Results | None, request: ReadOutput) -> Chunk:
        stored, store_failure = _if_stored(results), None
        try:
            if stored and (chunk := await self._store.read(stored, request)):
                return chunk
        except _STORE_FAILURES as error:
            store_failure = error
        try:
            return await self._nodes.read(container, request)
        except _NODE_FAILURES as error:
            raise _in_neither(error, store_failure, results, request.path) from None

    async def _list(self, request: ListFiles, caller: Caller) -> FilePage:
        container, results = self._container(request.container_id, caller)
        selection = FileSelection(request.path, request.recursive, request.after, request.limit)
        selection.require_valid()
        if container.phase is GRANTED:
            raise NotFoundError(f"{container.id} has not started, so it has no files.")
        stored, store_failure = _if_stored(results), None
        try:
            if stored and (found := await self._store.find(stored, Stream.FILE, selection.path)):
                return list_page(KnownFiles([found.file.entry]), selection)
        except _STORE_FAILURES as error:
            stored, store_failure = None, error
        try:
            page = await self._nodes.list(container, selection)
        except _NODE_FAILURES as error:
            if not (stored and _has_path(page := await self._store.list(stored, selection), selection)):
                raise _in_neither(error, store_failure, results, selection.path) from None
            note = f"These are only the files in the store: {container.node} is down, or no longer has the others."
            return replace(page, note=f"{note} {stored.note}".rstrip())
        if not _has_path(page, selection):
            raise NotFoundError(f'{container.id} has no file "{selection.path}" in its working directory.')
        return page

    async def _open(self, request: OpenContent, caller: Caller) -> Content:
        wanted = request.download
        read = ReadOutput(
            container_id=wanted.container_id, stream=wanted.stream, path=wanted.path, offset=wanted.offset
        )
        first = await self._read(replace(read, limit=MIN_READ_BYTES), caller)
        _require_same_file(read, wanted.version, first)
        return Content(max(first.size - read.offset, 0), self._pieces(read, first, caller))

    async def _pieces(self, read: ReadOutput, first: Chunk, caller: Caller) -> AsyncGenerator[bytes, None]:
        """Up to the size that the first chunk gave, even if the file has grown since."""
        yield first.data
        offset = read.offset + len(first.data)
        if offset >= first.size:
            return
        async with self._per_user.acquire(caller.user), self._downloads:
            # One call to the store is quicker than one for each chunk. The loop below reads whatever is left.
            with suppress(*_STORE_FAILURES):
                stored = _if_stored(self._container(read.container_id, caller)[1])
                found = stored and await self._store.find(stored, read.stream, read.path)
                if stored and found and not first.version and found.whole_size == first.size:
                    async with aclosing(self._store.stream(stored, found.file, offset)) as pieces:
                        async for piece in pieces:
                            offset += len(piece)
                            yield piece
            while offset < first.size:
                limit = min(first.size - offset, MAX_READ_BYTES)
                chunk = await self._read(replace(read, offset=offset, limit=limit), caller)
                _require_same_file(read, first.version, chunk)
                if not chunk.data:
                    raise changed_error(read.container_id, read.path)
                offset += len(chunk.data)
                yield chunk.data


def _require_same_file(read: ReadOutput, version: str, chunk: Chunk) -> None:
    if version and chunk.version and chunk.version != version:
        raise changed_error(read.container_id, read.path)


def _if_stored(results: Results | None) -> Results | None:
    return results if results and results.state in STORED_STATES else None


def _has_path(page: FilePage, selection: FileSelection) -> bool:
    """A pattern may match nothing, and the working directory may not have been made yet."""
    return page.exists or is_pattern(selection.path) or not split_path(selection.path)


def _in_neither(node: ClewError, store: ClewError | None, results: Results | None, path: str) -> ClewError:
    """The node's error, with the reason why the store did not have it either."""
    if store:
        return type(store if isinstance(store, UnavailableError) else node)(f"{store} {node}")
    if results is None:
        return node
    if path and results.state in STORED_STATES:
        reason = f'The store has no "{path}". It saves the files that `clew run --keep` names.'
    else:
        reason = f"Its results {results.predicate}."
    return type(node)(f"{node} {reason} {results.note}".rstrip())
