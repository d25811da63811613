"""The key file, which stays outside the log, and all that is signed and sealed with it.

It holds one key a line, in hexadecimal. The last is used for new values, and each value names the key that made it.
"""

import hashlib
import hmac
import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from clew.adapters.home import write_privately
from clew.adapters.log.blob_file import PIECE_BYTES, BlobFile
from clew.core.errors import ClewError

_KEY_BYTES, _ID_BYTES, _SALT_BYTES, _TAG_BYTES = 32, 4, 16, 16
_HEADER_BYTES = _ID_BYTES + _SALT_BYTES
SEAL_BYTES = _HEADER_BYTES + _TAG_BYTES
"""What sealing adds to a value: the key's id and a salt before it, and AES-GCM's tag after it."""
_NONCE = bytes(12)
"""Each value has a key of its own, derived with a random salt, so the nonce need not vary."""


class KeyFileError(ClewError):
    """The key file is missing, malformed, or not this cluster's."""


class Keys:
    def __init__(self, keys: list[bytes], random: Callable[[int], bytes] = secrets.token_bytes) -> None:
        self._random = random
        self._keys = {hashlib.sha256(key).digest()[:_ID_BYTES].hex(): key for key in keys}
        self.ids = list(self._keys)
        self.current = self.ids[-1]

    @staticmethod
    def load(path: Path, *, create: bool) -> "Keys":
        try:
            if create and not path.exists():
                _create(path)
            keys = [bytes.fromhex(line) for line in path.read_text(encoding="utf-8-sig").split()]
        except OSError as error:
            raise KeyFileError(
                f"The key file {path} cannot be used: {error.strerror}. All of a cluster's servers need the one that "
                "was made with its log: name a copy with --key-file."
            ) from None
        except ValueError:
            keys = []
        if not keys or any(len(key) != _KEY_BYTES for key in keys):
            raise KeyFileError(f"{path} is not a key file, in which each line is 64 hexadecimal digits.")
        return Keys(keys)

    def derive(self, purpose: str, data: bytes, key_id: str | None = None) -> bytes:
        key = self._keys.get(key_id or self.current)
        if key is None:
            raise KeyFileError(f"The key file lacks key {key_id}. Use the file that the other servers have.")
        return hmac.digest(key, purpose.encode() + b"\0" + data, "sha256")

    def digest(self, purpose: str, data: bytes) -> str:
        """A hash that cannot be guessed at without the key. It uses the first key, so that it never changes."""
        return self.digest_of_hash(purpose, hashlib.sha256(data).digest())

    def digest_of_hash(self, purpose: str, sha256: bytes) -> str:
        return self.derive(purpose, sha256, self.ids[0])[:16].hex()

    def seal(self, data: bytes, belongs_to: str) -> bytes:
        header = self._new_header()
        return header + AESGCM(self._key_for(header)).encrypt(_NONCE, data, belongs_to.encode())

    def unseal(self, value: bytes, belongs_to: str) -> bytes:
        key = self._key_for(value[:_HEADER_BYTES])
        try:
            return AESGCM(key).decrypt(_NONCE, memoryview(value)[_HEADER_BYTES:], belongs_to.encode())
        except InvalidTag:
            raise _altered(belongs_to) from None

    def seal_in_pieces(self, pieces: Iterable[bytes], belongs_to: str) -> Iterator[bytes]:
        """In the same format as `seal`."""
        header = self._new_header()
        cipher = Cipher(algorithms.AES(self._key_for(header)), modes.GCM(_NONCE)).encryptor()
        cipher.authenticate_additional_data(belongs_to.encode())
        yield header
        yield from map(cipher.update, pieces)
        yield cipher.finalize() + cipher.tag

    def unseal_in_pieces(self, blob: BlobFile, belongs_to: str) -> Iterator[bytes]:
        """One tag covers the whole, so trust no piece until the last has come. That is withheld if the tag is wrong."""
        if blob.size < SEAL_BYTES:
            raise _altered(belongs_to)
        key, offset, end = self._key_for(blob.read(0, _HEADER_BYTES)), _HEADER_BYTES, blob.size - _TAG_BYTES
        cipher = Cipher(algorithms.AES(key), modes.GCM(_NONCE, blob.read(end, _TAG_BYTES))).decryptor()
        cipher.authenticate_additional_data(belongs_to.encode())
        while end - offset > PIECE_BYTES:
            yield cipher.update(blob.read(offset, PIECE_BYTES))
            offset += PIECE_BYTES
        try:
            yield cipher.update(blob.read(offset, end - offset)) + cipher.finalize()
        except InvalidTag:
            raise _altered(belongs_to) from None

    def _new_header(self) -> bytes:
        return bytes.fromhex(self.current) + self._random(_SALT_BYTES)

    def _key_for(self, header: bytes) -> bytes:
        if (key_id := header[:_ID_BYTES].hex()) not in self._keys:
            raise KeyFileError(
                f"It was sealed under key {key_id}, which the server's key file no longer has. Put the key back, or "
                "submit the work again."
            )
        return self.derive("seal", header[_ID_BYTES:], key_id)


def _altered(belongs_to: str) -> KeyFileError:
    return KeyFileError(f"What was sealed for {belongs_to} has been altered, and cannot be opened.")


def _create(path: Path) -> None:
    """Of two servers that start together, both get the file of the first."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    write_privately(draft, f"{secrets.token_hex(_KEY_BYTES)}\n".encode())
    with suppress(FileExistsError):
        os.link(draft, path)
    draft.unlink()
