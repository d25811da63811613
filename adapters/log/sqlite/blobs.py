"""Blobs as files in a folder beside the log. Writing one takes no lock, and deleting one frees its space at once.

Blobs share a disk with the log, so they leave a reserve free. Something else may still fill the disk. For that case the
folder holds a ballast file: deleting it frees enough space for a leader to start and to delete unused blobs.
"""

import logging
import os
import tempfile
import time
import zlib
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import quote, unquote

from clew.adapters.log import disk_space
from clew.adapters.log.blob_file import BlobFile
from clew.adapters.log.sqlite.database import sync_folder, translate_errors
from clew.core.errors import DamagedLogError

log = logging.getLogger(__name__)

ABANDONED_SECONDS = 3600
BALLAST_BYTES = 2**23
_FULL_BELOW_BYTES = 2**20
_SYNC_BYTES = 2**22
_CHECKSUM_BYTES = 4


class FolderBlobs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._uploads, self._ballast = folder / "uploads", folder / "ballast"

    @classmethod
    def beside(cls, log_path: Path) -> "FolderBlobs":
        return cls(Path(f"{log_path}.files"))

    def put(self, name: str, pieces: Iterable[bytes], size: int) -> None:
        with translate_errors(self._folder):
            if not self._uploads.exists():
                self._folder.mkdir(mode=0o700, exist_ok=True)
                self._uploads.mkdir(mode=0o700, exist_ok=True)
                sync_folder(self._folder.parent)
            self._remove_abandoned_uploads()
            if not self._ballast.exists():
                # Random bytes, because a file system may compress.
                self._store(self._ballast, [os.urandom(BALLAST_BYTES)], BALLAST_BYTES)
            self._store(self._path(name), pieces, size)

    def open(self, name: str, scratch: Path) -> BlobFile | None:
        path, checksum = self._path(name), 0
        with translate_errors(path), ExitStack() as on_failure:
            try:
                file = on_failure.enter_context(path.open("rb", buffering=0))
            except FileNotFoundError:
                return None
            expected, blob = file.read(_CHECKSUM_BYTES), BlobFile(file, _CHECKSUM_BYTES)
            for piece in blob.pieces():
                checksum = zlib.crc32(piece, checksum)
            if checksum.to_bytes(_CHECKSUM_BYTES) != expected:
                raise DamagedLogError(f"{path} is damaged: it fails its checksum. Restore it from a backup.")
            on_failure.pop_all()
        return blob

    def sizes(self) -> dict[str, int]:
        sizes = {}
        with translate_errors(self._folder):
            for file in os.listdir(self._folder) if self._folder.exists() else []:
                with suppress(FileNotFoundError):
                    if file.endswith(".blob"):
                        size = (self._folder / file).stat().st_size
                        sizes[unquote(file.removesuffix(".blob"))] = size - _CHECKSUM_BYTES
        return sizes

    def has_space(self, size: int) -> bool:
        with translate_errors(self._folder):
            return disk_space.has_space(self._folder if self._folder.exists() else self._folder.parent, size)

    def delete(self, name: str) -> None:
        with translate_errors(self._folder):
            self._path(name).unlink(missing_ok=True)

    def drop_ballast_if_full(self) -> None:
        with suppress(OSError):
            if disk_space.free_bytes(self._ballast) < _FULL_BELOW_BYTES:
                self._ballast.unlink()
                log.warning("The disk is full, so the ballast file %s was deleted. Free some space.", self._ballast)

    def _path(self, name: str) -> Path:
        return self._folder / f"{quote(name, safe='')}.blob"

    def _store(self, path: Path, pieces: Iterable[bytes], size: int) -> None:
        disk_space.require_space(self._folder, size)
        descriptor, upload = tempfile.mkstemp(dir=self._uploads)
        try:
            _write(descriptor, pieces, self._folder)
            os.replace(upload, path)
        except BaseException:
            os.unlink(upload)
            raise
        sync_folder(self._folder)

    def _remove_abandoned_uploads(self) -> None:
        for upload in self._uploads.iterdir():
            with suppress(FileNotFoundError):
                if upload.stat().st_mtime < time.time() - ABANDONED_SECONDS:
                    upload.unlink()


def _write(descriptor: int, pieces: Iterable[bytes], folder: Path) -> None:
    checksum = unsynced = 0
    with open(descriptor, "wb") as file:
        file.seek(_CHECKSUM_BYTES)
        for piece in pieces:
            disk_space.require_space(folder, len(piece))  # Other uploads may have taken it since this one began.
            checksum = zlib.crc32(piece, checksum)
            unsynced += file.write(piece)
            # One sync of the whole would make the log's own commits queue behind it at the disk.
            if unsynced >= _SYNC_BYTES:
                os.fsync(descriptor)
                unsynced = 0
        file.seek(0)
        file.write(checksum.to_bytes(_CHECKSUM_BYTES))
        file.flush()
        os.fsync(descriptor)
