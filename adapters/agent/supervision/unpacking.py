"""Put shipped files and archives in a working directory. This runs as the container's own user."""

import encodings.cp437  # noqa: F401
import gzip  # (Both load on first use, when that user may no longer be able to read Python's files.)
import os
import stat
import struct
import tarfile
import time
import zipfile
from collections.abc import Iterator
from typing import IO, Self, cast

from .archive_entries import Attributes, EntryWriter
from .compression import decompressed, decompressor
from .messages import CachedFile
from .safe_paths import path_parts

MAX_UNPACKED_BYTES = 8 * 2**30
MAX_EXPANSION = 10
"""An archive may also unpack to this many times its own size."""
MAX_ENTRIES = 500_000
_MAX_LINK_BYTES = 4096
_MAX_PADDING_BYTES = 4 * 2**20
"""What may follow a tar file's last entry: tar pads to a whole record."""
_PIECE_BYTES = 2**16
_NANOSECONDS = 10**9

_GNU_MAGIC = b"ustar  \0"
_GNU_DUMPDIR, _GNU_VOLUME_LABEL, _GNU_CONTINUED = b"D", b"V", b"M"
_Extents = list[tuple[int, int]]
"""The offset and length of each run of data in a sparse file."""

_MADE_ON_WINDOWS = 0
_UTF8_NAME = 0x800
_UNIX_TIMES = 0x5455


def localize(file: CachedFile, blob: IO[bytes], work: str) -> None:
    """Copy or unpack a cached file into `work`. An archive cannot write outside its own directory."""
    if file.unpack:
        unpack(blob, work, path_parts(file.name))
    else:
        EntryWriter(work, []).file(file.name, blob, Attributes(0o777 if file.executable else 0o666))


def unpack(blob: IO[bytes], root: str, names: list[str]) -> None:
    """Unpack an archive into the directory `root`/`names`."""
    writer = EntryWriter(root, names)
    program = decompressor(blob.read(tarfile.BLOCKSIZE))
    limit = _SizeLimit(blob.seek(0, os.SEEK_END))
    blob.seek(0)
    # Tar comes first, since a plain tar that ends with a zip file also passes for a zip.
    if tarfile.is_tarfile(blob):
        with tarfile.open(fileobj=blob, tarinfo=_TarEntry, encoding="utf-8") as archive:
            _unpack_tar(archive, writer, limit)
    elif program:
        with (
            decompressed(blob, program) as stream,
            tarfile.open(fileobj=stream, mode="r|", tarinfo=_TarEntry, encoding="utf-8") as archive,
        ):
            _unpack_tar(archive, writer, limit)
    elif zipfile.is_zipfile(blob):
        _unpack_zip(blob, writer, limit)
    else:
        raise ValueError("it is not a zip file or a tar file")
    writer.finish()


class _SizeLimit:
    """Limits an archive's unpacked size. Stated sizes suffice, since neither library reads beyond them."""

    def __init__(self, archive_bytes: int) -> None:
        self._max_bytes = max(MAX_UNPACKED_BYTES, MAX_EXPANSION * archive_bytes)
        self._bytes = self._entries = 0

    def add(self, size: int) -> None:
        self._bytes += max(size, 0)
        self._entries += 1
        if self._bytes > self._max_bytes or self._entries > MAX_ENTRIES:
            raise ValueError(f"it holds more than {self._max_bytes >> 30} GiB or {MAX_ENTRIES:,} entries")


class _TarEntry(tarfile.TarInfo):
    """Corrects two ways in which tarfile reads a header differently from GNU tar."""

    @classmethod
    def frombuf(cls, buf: bytes | bytearray, encoding: str, errors: str) -> Self:
        entry = super().frombuf(buf, encoding, errors)
        if buf[257:265] == _GNU_MAGIC:
            # Incremental archives keep times where other formats keep the start of a long name.
            entry.name = buf[:100].partition(b"\0")[0].decode(encoding, errors)
        return entry

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        """tarfile takes a damaged header for the end, and so would leave out the rest silently."""
        try:
            return super().fromtarfile(archive)
        except (tarfile.InvalidHeaderError, tarfile.TruncatedHeaderError):  # type: ignore[attr-defined]
            if not archive.offset:
                raise
            raise ValueError(f"it is damaged or cut short, {archive.offset:,} bytes into its contents") from None


def _unpack_tar(archive: tarfile.TarFile, writer: EntryWriter, limit: _SizeLimit) -> None:
    while entry := archive.next():
        # tarfile would keep every header, in memory that is charged to the container.
        archive.members.clear()  # type: ignore[attr-defined]
        extents = cast(_Extents | None, entry.sparse)
        limit.add(entry.size if extents is None else sum(max(length, 0) for _, length in extents))
        path, attributes = _on_disk(entry.name), Attributes(entry.mode, _tar_time(entry))
        if entry.type == _GNU_VOLUME_LABEL:
            continue
        if entry.type == _GNU_CONTINUED:
            raise ValueError("it is a later volume of a multi-volume archive")
        if entry.isdir() or entry.type == _GNU_DUMPDIR or (entry.isreg() and path.endswith("/")):
            writer.directory(path, attributes)
        elif entry.issym():
            writer.symbolic_link(path, _on_disk(entry.linkname), attributes)
        elif entry.islnk():
            writer.hard_link(path, _on_disk(entry.linkname))
        elif entry.isfifo():
            writer.pipe(path, attributes)
        elif not (content := archive.extractfile(entry)):
            raise ValueError(f'"{path}" is a device')
        elif extents is None:
            writer.file(path, content, attributes)
        else:
            writer.sparse_file(path, _pieces(archive, entry, extents), entry.size, attributes)
    _check_end(archive)


def _pieces(archive: tarfile.TarFile, entry: tarfile.TarInfo, extents: _Extents) -> Iterator[tuple[int, bytes]]:
    """A sparse file's data, which the archive holds with the holes left out."""
    assert archive.fileobj
    archive.fileobj.seek(entry.offset_data)
    for start, length in extents:
        for offset in range(start, start + length, _PIECE_BYTES):
            yield offset, archive.fileobj.read(min(_PIECE_BYTES, start + length - offset))


def _check_end(archive: tarfile.TarFile) -> None:
    """A compressed file's checksum is checked only when it is read to its end."""
    assert archive.fileobj
    try:
        archive.fileobj.read(_MAX_PADDING_BYTES)
    except gzip.BadGzipFile as error:
        # Bytes after the end of the compressed data, such as a signature, do no harm.
        if not str(error).startswith("Not a gzipped file"):
            raise


def _tar_time(entry: tarfile.TarInfo) -> int:
    """A pax header gives nanoseconds, which the float in `mtime` cannot hold."""
    seconds, _, fraction = entry.pax_headers.get("mtime", "").partition(".")
    if seconds.isdecimal() and fraction.isdecimal():
        return int(seconds + fraction[:9].ljust(9, "0"))
    return int(entry.mtime * _NANOSECONDS)


def _on_disk(name: str) -> str:
    """A name keeps its bytes, whatever the node's locale."""
    return os.fsdecode(name.encode("utf-8", "surrogateescape"))


def _unpack_zip(blob: IO[bytes], writer: EntryWriter, limit: _SizeLimit) -> None:
    with zipfile.ZipFile(blob) as archive:
        for entry in archive.infolist():
            limit.add(entry.file_size)
            path, mode = _zip_path(entry), entry.external_attr >> 16
            is_directory = path.endswith("/")
            attributes = Attributes(mode & 0o777 or (0o777 if is_directory else 0o666), _zip_time(entry))
            if is_directory:
                writer.directory(path, attributes)
                continue
            with archive.open(entry) as content:
                if stat.S_ISLNK(mode):
                    writer.symbolic_link(path, os.fsdecode(content.read(_MAX_LINK_BYTES)), attributes)
                else:
                    writer.file(path, content, attributes)


def _zip_path(entry: zipfile.ZipInfo) -> str:
    if entry.create_system == _MADE_ON_WINDOWS:
        return _on_disk(entry.filename.replace("\\", "/"))
    if entry.flag_bits & _UTF8_NAME:
        return _on_disk(entry.filename)
    # On Linux and macOS, `zip` stores the file system's own bytes, which zipfile takes for a DOS code page.
    return os.fsdecode(entry.orig_filename.encode("cp437"))


def _zip_time(entry: zipfile.ZipInfo) -> int:
    """As in unzip: the Unix time if the entry has one, and otherwise its DOS time, taken as local."""
    extra = entry.extra
    while len(extra) >= 4:
        kind, length = struct.unpack_from("<HH", extra)
        field, extra = extra[4 : 4 + length], extra[4 + length :]
        if kind == _UNIX_TIMES and len(field) >= 5 and field[0] & 1:
            return int.from_bytes(field[1:5], "little") * _NANOSECONDS
    return int(time.mktime((*entry.date_time, 0, 0, -1))) * _NANOSECONDS
