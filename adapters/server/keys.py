"""The cluster's key file, which is kept outside the log, and the signing and encryption that use it.

To seal a value is to encrypt it with AES-GCM, bound to the id of what it belongs to. Environments and shipped files are
sealed before they are stored.

The file holds one key per line, in hexadecimal. New values use the last key. Each value names the key that it used, so
a key can be added without rewriting anything.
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
from msgspec import json

from clew.adapters.home import write_privately
from clew.adapters.log.blob_file import PIECE_BYTES, BlobFile
from clew.core.errors import ClewError

_KEY_BYTES, _ID_BYTES, _SALT_BYTES, _TAG_BYTES = 32, 4, 16, 16
_HEADER_BYTES = _ID_BYTES + _SALT_BYTES
SEAL_BYTES = _HEADER_BYTES + _TAG_BYTES
"""The bytes that sealing adds to a value: the key's id and a salt before it, and AES-GCM's tag after it."""
_NONCE = bytes(12)
"""The nonce can be constant, because each value has its own key, derived with a random salt."""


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
        """An HMAC of the data, separate for each purpose. It uses the newest key unless one is named."""
        key = self._keys.get(key_id or self.current)
        if key is None:
            raise KeyFileError(f"The key file lacks key {key_id}. Use the file that the other servers have.")
        return hmac.digest(key, purpose.encode() + b"\0" + data, "sha256")

    def digest(self, purpose: str, data: bytes) -> str:
        """A keyed hash. It always uses the first key, so adding a key does not change it."""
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
            raise _tampered_error(belongs_to) from None

    def unseal_env(self, value: bytes, belongs_to: str) -> dict[str, str]:
        """An empty environment is stored as no bytes at all."""
        return json.decode(self.unseal(value, belongs_to), type=dict[str, str]) if value else {}

    def seal_in_pieces(self, pieces: Iterable[bytes], belongs_to: str) -> Iterator[bytes]:
        """The streaming form of `seal`. The output has the same format."""
        header = self._new_header()
        cipher = Cipher(algorithms.AES(self._key_for(header)), modes.GCM(_NONCE)).encryptor()
        cipher.authenticate_additional_data(belongs_to.encode())
        yield header
        yield from map(cipher.update, pieces)
        yield cipher.finalize() + cipher.tag

    def unseal_in_pieces(self, blob: BlobFile, belongs_to: str) -> Iterator[bytes]:
        """The streaming form of `unseal`.

        One tag covers the whole value, so trust no piece before the last. If the tag is wrong, this raises instead of
        yielding the last piece.
        """
        if blob.size < SEAL_BYTES:
            raise _tampered_error(belongs_to)
        key, offset, end = self._key_for(blob.read(0, _HEADER_BYTES)), _HEADER_BYTES, blob.size - _TAG_BYTES
        cipher = Cipher(algorithms.AES(key), modes.GCM(_NONCE, blob.read(end, _TAG_BYTES))).decryptor()
        cipher.authenticate_additional_data(belongs_to.encode())
        while end - offset > PIECE_BYTES:
            yield cipher.update(blob.read(offset, PIECE_BYTES))
            offset += PIECE_BYTES
        try:
            yield cipher.update(blob.read(offset, end - offset)) + cipher.finalize()
        except InvalidTag:
            raise _tampered_error(belongs_to) from None

    def uses_newest(self, blob: BlobFile) -> bool:
        return blob.read(0, _ID_BYTES).hex() == self.current

    def _new_header(self) -> bytes:
        return bytes.fromhex(self.current) + self._random(_SALT_BYTES)

    def _key_for(self, header: bytes) -> bytes:
        if (key_id := header[:_ID_BYTES].hex()) not in self._keys:
            raise KeyFileError(
                f"It was encrypted with key {key_id}, which the server's key file no longer has. Put the key back, or "
                "submit the work again."
            )
        return self.derive("seal", header[_ID_BYTES:], key_id)


def _tampered_error(belongs_to: str) -> KeyFileError:
    return KeyFileError(f"The encrypted data of {belongs_to} has been altered, and cannot be decrypted.")


def _create(path: Path) -> None:
    """Create the file atomically. If two servers race, both end up with the winner's key."""
    temporary = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    write_privately(temporary, f"{secrets.token_hex(_KEY_BYTES)}\n".encode())
    with suppress(FileExistsError):
        os.link(temporary, path)
    temporary.unlink()
