"""Reads containers' output and files. The server chooses between the node and the store, and offsets hold in both."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from clew.adapters.api_contract.requests import ReadOutput
from clew.adapters.api_contract.results import DownloadFile, ListFiles, changed_error
from clew.adapters.client.transport import Transport
from clew.core.containers.file_listing import FileEntry
from clew.core.errors import UnavailableError, UpgradeRequiredError


class FileListing(Struct, frozen=True):
    entries: list[FileEntry]
    """In order of name, each folder before what it holds."""
    exists: bool
    """Whether the path itself names a file or a folder. If not, it was read as a pattern."""
    note: str
    """Set if these are only the files in the store. It says why the node's are not listed."""


def list_files(transport: Transport, request: ListFiles) -> FileListing:
    page = transport.send(request)
    entries, note = page.entries, page.note
    while page.more_after is not None:
        page = transport.send(replace(request, after=page.more_after))
        entries += page.entries
        note = note or page.note
    return FileListing(entries, page.exists, note)


def read_in_chunks(transport: Transport, request: ReadOutput) -> Iterator[bytes]:
    """One call for each chunk. With a `wait_ms`, this goes on until the container ends."""
    while True:
        chunk = transport.send(request)
        request = replace(request, offset=request.offset + len(chunk.data))
        if chunk.data:
            yield chunk.data
        if chunk.at_end or not (chunk.data or request.wait_ms):
            return


def read_all(transport: Transport, request: ReadOutput) -> Iterator[bytes]:
    """What has been written so far. A small file takes one call. The rest of a large one is downloaded."""
    first = transport.send(request)
    if first.data:
        yield first.data
    offset = len(first.data)
    rest = DownloadFile(
        container_id=request.container_id, stream=request.stream, path=request.path, version=first.version
    )
    while offset < first.size:
        start = offset
        try:
            for piece in transport.stream(replace(rest, offset=start), request.path or request.stream):
                offset += len(piece)
                yield piece
        except UpgradeRequiredError:
            yield from read_in_chunks(transport, replace(request, offset=offset))
            return
        except UnavailableError:
            if offset == start:
                raise
        else:
            if offset < first.size:
                raise changed_error(request.container_id, request.path)
