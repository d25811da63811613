"""Sends local files to the cluster, to be put in containers' directories."""

import io
import os
import tarfile
import zipfile
from collections.abc import Iterable
from pathlib import Path

from clew.adapters.api.requests import MAX_FILE_BYTES, PutFile
from clew.adapters.client.transport import Transport
from clew.core import limits
from clew.core.errors import InvalidRequestError
from clew.core.nodes.protocol import ShippedFile
from clew.core.units import format_size

Source = str | os.PathLike[str]
"""A path, or `PATH#NAME` to give it another name in the container."""

_ARCHIVE_ENDINGS = (".tar.gz", ".tar.bz2", ".tar.xz", ".tgz", ".tar", ".zip", ".jar")


def ship(transport: Transport, files: Iterable[Source], archives: Iterable[Source]) -> tuple[ShippedFile, ...]:
    """A folder arrives as a folder. An archive is unpacked into one, which has its name without the ending."""
    if isinstance(files, str | os.PathLike) or isinstance(archives, str | os.PathLike):
        raise InvalidRequestError("Give the files to ship as a list, even if there is only one.")
    sources = [(each, False) for each in files] + [(each, True) for each in archives]
    limits.require_count(sources, "files to ship", limits.MAX_FILES)
    return tuple(_ship(transport, os.fspath(source), is_archive) for source, is_archive in sources)


def _ship(transport: Transport, source: str, is_archive: bool) -> ShippedFile:
    text, _, name = source.rpartition("#") if "#" in source and not os.path.exists(source) else (source, "", "")
    if not text or "\0" in text:
        # An unset shell variable would otherwise ship the whole working directory.
        raise InvalidRequestError(f"{source[:80]!r} is not a path. Name the file or folder to ship.")
    path = Path(os.path.expanduser(text))
    try:
        is_folder = path.is_dir()
        data = _pack(path) if is_folder else _read(path)
        executable = not is_folder and not is_archive and bool(path.stat().st_mode & 0o100)
    except OSError as error:
        raise InvalidRequestError(f"{error.filename or text} cannot be shipped: {error.strerror}.") from None
    own_name = Path(os.path.abspath(path)).name
    if is_archive and not is_folder:
        if not zipfile.is_zipfile(io.BytesIO(data)) and not tarfile.is_tarfile(io.BytesIO(data)):
            raise InvalidRequestError(f"{text} is not a tar or zip archive. Ship it as a file.")
        own_name = next((own_name[: -len(end)] for end in _ARCHIVE_ENDINGS if own_name.lower().endswith(end)), own_name)
    return ShippedFile(name or own_name, transport.send(PutFile(data)), is_archive or is_folder, executable)


def _read(path: Path) -> bytes:
    _require_small(path, path.stat().st_size)
    with path.open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    _require_small(path, len(data))
    return data


def _pack(folder: Path) -> bytes:
    """The same contents give the same bytes, so that a retried submission is seen to be the same one."""
    out = io.BytesIO()

    def plain(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        if "__pycache__" in member.name.split("/"):
            return None
        if member.isdev():
            raise InvalidRequestError(f"{folder / member.name} is a pipe or a device. Ship a folder without it.")
        _require_small(folder, out.tell() + member.size)
        member.mtime = member.uid = member.gid = 0
        member.uname = member.gname = ""
        return member

    with tarfile.open(fileobj=out, mode="w") as archive:
        for child in sorted(folder.iterdir()):
            archive.add(child, child.name, filter=plain)
    return out.getvalue()


def _require_small(path: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InvalidRequestError(
            f"{path} is over {format_size(MAX_FILE_BYTES >> 20)}, the most that can be shipped. Put it on storage that "
            "the nodes can read."
        )
