"""Answers requests for a container's output and files, after checking that the caller may view its application."""

import asyncio
from collections.abc import AsyncGenerator
from typing import NamedTuple

from msgspec.structs import replace

from clew.adapters.api_contract.requests import MAX_READ_BYTES, MAX_WAIT_MS, ReadOutput
from clew.adapters.api_contract.results import DownloadFile, ListFiles, changed_error
from clew.adapters.server.handlers.agent_relay import AgentRelay
from clew.adapters.server.handlers.node_reads import ANSWER_TIMEOUT, MIN_READ_BYTES, NodeReads
from clew.adapters.server.service import Service
from clew.adapters.server.time_slicing import KeyedSemaphore
from clew.core.access.caller import Caller
from clew.core.applications.reports import viewable
from clew.core.containers.file_listing import FilePage, FileSelection, is_pattern, split_path
from clew.core.containers.lifecycle import COMPLETE, GRANTED
from clew.core.containers.state import Container
from clew.core.errors import NotFoundError, ResultsUnavailableError, UnavailableError
from clew.core.formats.versions import FIRST_VERSION
from clew.core.nodes.protocol import Chunk, Stream
from clew.core.values import limits
from clew.core.values.request import Request
from clew.core.values.units import FOREVER

MAX_DOWNLOADS = 24
"""Each holds a few chunks in memory. The others wait."""
MAX_DOWNLOADS_PER_USER = 8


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
        self._per_user, self._downloads = KeyedSemaphore(MAX_DOWNLOADS_PER_USER), asyncio.Semaphore(MAX_DOWNLOADS)
        service.handle(ReadOutput, self._read_or_follow)
        service.handle(ListFiles, self._list)
        service.handle(OpenContent, self._open)

    def _container(self, container_id: str, caller: Caller) -> Container:
        container = self._service.server.require_leader().cluster.container(container_id)
        viewable(self._service.view(caller), container.application_id)
        return container

    async def _read_or_follow(self, request: ReadOutput, caller: Caller) -> Chunk:
        try:
            return await self._read(request, caller)
        except ResultsUnavailableError as error:
            # Clients retry the plain error. A follower should outlast a restart, and 0.1.0 knows no other.
            if request.wait_ms > 0 or caller.version == FIRST_VERSION:
                raise UnavailableError(str(error)) from None
            raise

    async def _read(self, request: ReadOutput, caller: Caller) -> Chunk:
        container = self._container(request.container_id, caller)
        limits.require_range(request.offset, "The offset", 0, FOREVER)
        limits.require_range(request.limit, "The number of bytes", 1, MAX_READ_BYTES)
        limits.require_length(request.path, "The path", limits.MAX_URL)
        wait_ms = min(max(request.wait_ms, 0), MAX_WAIT_MS - ANSWER_TIMEOUT)
        if container.phase is GRANTED:
            await self._service.watch(wait_ms, lambda: container.application_id if container.phase is GRANTED else None)
            return Chunk()
        if container.phase is COMPLETE and not container.started and request.stream is not Stream.FILE:
            return Chunk(at_end=True)
        return await self._nodes.read(container, replace(request, wait_ms=wait_ms))

    async def _list(self, request: ListFiles, caller: Caller) -> FilePage:
        container = self._container(request.container_id, caller)
        selection = FileSelection(request.path, request.recursive, request.after, request.limit)
        selection.require_valid()
        if container.phase is GRANTED:
            raise NotFoundError(f"{container.id} has not started, so it has no files.")
        page = await self._nodes.list(container, selection)
        if not (page.exists or is_pattern(request.path) or not split_path(request.path)):
            raise NotFoundError(f'{container.id} has no file "{request.path}" in its working directory.')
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
