"""Blobs as files in a folder beside the log: writing one takes no lock, and deleting one frees its space at once."""

import os
import tempfile
import time
import zlib
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote

from clew.adapters.log.sqlite.database import explained, sync_folder
from clew.core.errors import DamagedLogError

ABANDONED_SECONDS = 3600
_SYNC_BYTES = 2**22


class FolderBlobs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._uploads = folder / "uploads"

    def put(self, name: str, data: bytes) -> None:
        with explained(self._folder):
            if not self._uploads.exists():
                self._folder.mkdir(mode=0o700, exist_ok=True)
                self._uploads.mkdir(mode=0o700, exist_ok=True)
                sync_folder(self._folder.parent)
            self._remove_abandoned_uploads()
            descriptor, upload = tempfile.mkstemp(dir=self._uploads)
            try:
                _write(descriptor, data)
                os.replace(upload, self._path(name))
            except OSError:
                os.unlink(upload)
                raise
            sync_folder(self._folder)

    def get(self, name: str) -> bytes | None:
        path = self._path(name)
        with explained(path):
            try:
                with path.open("rb", buffering=0) as file:
                    checksum, data = file.read(4), file.readall()
            except FileNotFoundError:
                return None
        if checksum != _checksum(data):
            raise DamagedLogError(f"{path} is damaged: it fails its checksum. Restore it from a backup.")
        return data

    def names(self) -> set[str]:
        with explained(self._folder):
            files = os.listdir(self._folder) if self._folder.exists() else []
        return {unquote(file.removesuffix(".blob")) for file in files if file.endswith(".blob")}

    def delete(self, name: str) -> None:
        with explained(self._folder):
            self._path(name).unlink(missing_ok=True)

    def _path(self, name: str) -> Path:
        return self._folder / f"{quote(name, safe='')}.blob"

    def _remove_abandoned_uploads(self) -> None:
        for upload in self._uploads.iterdir():
            with suppress(FileNotFoundError):
                if upload.stat().st_mtime < time.time() - ABANDONED_SECONDS:
                    upload.unlink()


def _write(descriptor: int, data: bytes) -> None:
    with open(descriptor, "wb") as file:
        file.write(_checksum(data))
        # One sync of the whole would make the log's own commits queue behind it at the disk.
        for start in range(0, len(data) or 1, _SYNC_BYTES):
            file.write(memoryview(data)[start : start + _SYNC_BYTES])
            file.flush()
            os.fsync(descriptor)


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4)
