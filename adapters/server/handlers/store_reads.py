"""Reads and lists a container's saved results. The store is called on other threads, and never waited for long."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeVar

from clew.adapters.api_contract.requests import ReadOutput
from clew.adapters.server.server import Server
from clew.adapters.store.interface import Store, StoreError
from clew.adapters.store.saved_results import SavedFile, read_file, read_manifest
from clew.core.containers.file_listing import FileEntry, FilePage, FileSelection, KnownFiles, list_page, split_path
from clew.core.errors import ConflictError, ResultsUnavailableError
from clew.core.nodes.protocol import Chunk, Stream
from clew.core.results.outcomes import Results

T = TypeVar("T")

ANSWER_SECONDS = 4.0
"""Less than a client waits for a reply."""
_THREADS = 8
"""Commits use the same pool, so a store that hangs must not take all of it."""
_NO_OUTPUT = SavedFile(FileEntry(""), 0)


class Found(NamedTuple):
    file: SavedFile
    whole_size: int
    """Its size on the node. The store may have only the start of an output stream."""


class StoreReads:
    """Each method takes results that are in the store. It may raise `NotInStoreError` or `ResultsUnavailableError`."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._threads = asyncio.Semaphore(_THREADS)
        self._down_until = 0.0

    async def find(self, results: Results, stream: Stream, path: str) -> Found | None:
        manifest = await self._call(partial(read_manifest, self._store(), results))
        if stream is Stream.FILE:
            file = manifest.files.get("/".join(split_path(path)))
            return Found(file, file.entry.size) if file else None
        file = manifest.output.get(stream, _NO_OUTPUT)
        return Found(file, manifest.cut.get(stream, file.entry.size))

    async def read(self, results: Results, request: ReadOutput) -> Chunk | None:
        """None if these bytes were not saved."""
        found = await self.find(results, request.stream, request.path)
        if found is None or found.file.entry.size <= request.offset < found.whole_size:
            return None
        pieces = read_file(self._store(), results, found.file, request.offset, request.limit)
        data = await self._call(partial(b"".join, pieces)) if request.offset < found.whole_size else b""
        return Chunk(data, at_end=request.offset + len(data) >= found.whole_size, size=found.whole_size)

    async def stream(self, results: Results, file: SavedFile, offset: int) -> AsyncGenerator[bytes, None]:
        pieces = read_file(self._store(), results, file, offset)
        try:
            while piece := await self._call(partial(next, pieces, b"")):
                yield piece
        finally:
            with suppress(ValueError):  # A thread is still waiting for the next piece.
                pieces.close()

    async def list(self, results: Results, selection: FileSelection) -> FilePage:
        store = self._store()

        def page() -> FilePage:
            files = read_manifest(store, results).files.values()
            return list_page(KnownFiles(each.entry for each in files), selection)

        return await self._call(page)

    def _store(self) -> Store:
        if self._server.store is None:
            raise ConflictError("The results are in a store, and this server has none. Start it with --store.")
        return self._server.store

    async def _call(self, work: Callable[[], T]) -> T:
        """After a failure, calls fail at once for as long as that one took. So many reads do not wait one by one."""
        runtime = self._server.runtime
        silence = ResultsUnavailableError(f"The store at {self._store().url} does not answer.")
        if (started := runtime.elapsed()) < self._down_until:
            raise silence
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                await self._threads.acquire()
                running = asyncio.ensure_future(runtime.run_blocking(work))
                running.add_done_callback(self._release)
                return await asyncio.shield(running)
        except (StoreError, TimeoutError) as error:
            self._down_until = 2 * runtime.elapsed() - started
            raise (ResultsUnavailableError(str(error)) if isinstance(error, StoreError) else silence) from None

    def _release(self, running: asyncio.Future[T]) -> None:
        self._threads.release()
        if not running.cancelled():
            running.exception()  # Otherwise asyncio logs an error that nobody waited for.
