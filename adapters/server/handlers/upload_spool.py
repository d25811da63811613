"""Buffers an upload on disk until it can be stored as a blob.

A blob's encryption is bound to its digest, which is unknown until the last byte has arrived. Meanwhile the upload is
kept in an unlinked temporary file, encrypted with a key that exists only in memory.
"""

import hashlib
import secrets
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from clew.adapters.log.blob_file import PIECE_BYTES
from clew.adapters.log.disk_space import NoSpaceError, require_space


class UploadSpool:
    """Its methods block. On a full disk it keeps hashing, since a file that is already stored needs no space."""

    def __init__(self, folder: Path) -> None:
        self.size, self.sha256 = 0, hashlib.sha256()
        self._folder = folder
        self._cipher = Cipher(algorithms.AES(secrets.token_bytes(32)), modes.CTR(bytes(16)))
        self._encryptor = self._cipher.encryptor()
        self._file: IO[bytes] | None = None
        self._failure: NoSpaceError | None = None

    def write(self, piece: bytes) -> None:
        self.size += len(piece)
        self.sha256.update(piece)
        if self._failure is None:
            try:
                self._append(piece)
            except NoSpaceError as error:
                self._failure = error
                self.close()

    def pieces(self) -> Iterator[bytes]:
        """The upload's content. Raises if there was no space to buffer it."""
        if self._failure:
            raise self._failure
        if self._file is None:
            return iter(())
        self._file.seek(0)
        return map(self._cipher.decryptor().update, iter(partial(self._file.read, PIECE_BYTES), b""))

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _append(self, piece: bytes) -> None:
        try:
            require_space(self._folder, len(piece))
            self._file = self._file or tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
            rest = self._encryptor.update(piece)
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            raise NoSpaceError(f"The server cannot write the file in {self._folder}: {error.strerror}.") from error
