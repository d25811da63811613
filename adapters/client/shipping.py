"""Uploads local files and folders, which agents then put in containers' directories."""

import io
import os
import stat
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

from clew.adapters.agent.supervision.compression import decompressor
from clew.adapters.client import folders
from clew.adapters.client.sources import FileContent, Source
from clew.adapters.client.transport import Transport
from clew.adapters.client.uploads import Uploader
from clew.adapters.progress import ProgressCallback, no_progress
from clew.core.errors import InvalidRequestError
from clew.core.nodes.protocol import ShippedFile
from clew.core.values import limits

_ARCHIVE_SUFFIXES = (
    *(f".tar.{each}" for each in ("gz", "bz2", "xz", "lzma", "zst", "lz4", "lz", "lzo", "z")),
    *(".tgz", ".tbz2", ".txz", ".tzst", ".tar", ".zip", ".jar"),
)
_IN_MEMORY_BYTES = 2**22


def ship(transport: Transport, files: Iterable[Source], archives: Iterable[Source]) -> tuple[ShippedFile, ...]:
    """Upload them. A folder arrives as a folder. An archive is unpacked into one, named without the suffix."""
    return ship_and_hash(transport, files, archives)[0]


def ship_and_hash(
    transport: Transport,
    files: Iterable[Source],
    archives: Iterable[Source],
    exclude: Iterable[str] = (),
    progress: ProgressCallback | None = None,
) -> tuple[tuple[ShippedFile, ...], dict[str, str]]:
    """Like `ship`, and also returns a hash of each folder's content, without file dates, by its name."""
    if isinstance(files, str | os.PathLike) or isinstance(archives, str | os.PathLike):
        raise InvalidRequestError("Give the files to ship as a list, even if there is only one.")
    if isinstance(exclude, str):
        raise InvalidRequestError(f"Give the patterns to exclude as a list, such as [{exclude[:80]!r}].")
    sources = [(each, False) for each in files] + [(each, True) for each in archives]
    limits.require_count(sources, "files to ship", limits.MAX_FILES)
    uploader, patterns = Uploader(transport, progress or no_progress), tuple(exclude)
    shipped = [_ship(uploader, source, is_archive, patterns) for source, is_archive in sources]
    return tuple(file for file, _ in shipped), {file.name: contents for file, contents in shipped if contents}


def _ship(
    uploader: Uploader, source: Source, is_archive: bool, exclude: tuple[str, ...]
) -> tuple[ShippedFile, str | None]:
    if isinstance(source, FileContent):
        digest = uploader.upload(source.name, io.BytesIO(source.data))
        return ShippedFile(source.name, digest, is_archive, source.executable), None
    source = os.fspath(source)
    text, _, name = source.rpartition("#") if "#" in source and not os.path.exists(source) else (source, "", "")
    if not text or "\0" in text:
        # An unset shell variable would otherwise ship the whole working directory.
        raise InvalidRequestError(f"{source[:80]!r} is not a path. Name the file or folder to ship.")
    path = Path(os.path.expanduser(text))
    own_name = Path(os.path.abspath(path)).name
    require_size = partial(uploader.require_accepted, text)
    try:
        if path.is_dir():
            with tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES) as packed:
                contents = folders.pack(path, packed, require_size, exclude)
                return ShippedFile(name or own_name, uploader.upload(text, packed), True, False), contents
        with _open_seekable(path, require_size) as file:
            if is_archive:
                _require_archive(file, text)
                own_name = _without_suffix(own_name)
            executable = not is_archive and bool(path.stat().st_mode & stat.S_IXUSR)
            return ShippedFile(name or own_name, uploader.upload(text, file), is_archive, executable), None
    except OSError as error:
        raise InvalidRequestError(f"{error.filename or text} cannot be shipped: {error.strerror}.") from None


@contextmanager
def _open_seekable(path: Path, require_size: Callable[[int], None]) -> Iterator[IO[bytes]]:
    """Open a file so that a retry can read it again.

    Anything but a large regular file is copied first: a pipe cannot be read twice, and files in /proc and /sys misstate
    their size.
    """
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        require_size(status.st_size)
        if stat.S_ISREG(status.st_mode) and status.st_size > _IN_MEMORY_BYTES:
            yield file
            return
        with tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES) as copy:
            while chunk := file.read(2**20):
                copy.write(chunk)
                require_size(copy.tell())
            yield copy


def _require_archive(file: IO[bytes], text: str) -> None:
    file.seek(0)
    start = file.read(tarfile.BLOCKSIZE)
    file.seek(0)
    if not (decompressor(start) or tarfile.is_tarfile(file) or zipfile.is_zipfile(file)):
        raise InvalidRequestError(f"{text} is not a tar or zip archive. Ship it as a file.")


def _without_suffix(name: str) -> str:
    return next((name[: -len(suffix)] for suffix in _ARCHIVE_SUFFIXES if name.lower().endswith(suffix)), name)
