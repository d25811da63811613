"""Seal a request: encrypt it under a key derived from a token, which hides it and proves who sent it.

docs/building/producers.md specifies the bytes.
"""

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from clew.adapters.producer.requests import SealedRequest

NONCE_BYTES = 12


def token_id_of(token: str) -> str:
    return token.partition(".")[2].rpartition(".")[0]


def sealing_key(token: str, cluster_id: str) -> bytes:
    return HKDF(SHA256(), 32, salt=cluster_id.encode(), info=b"clew request").derive(token.encode())


def seal(request: bytes, key: bytes, token_id: str, sent_time: int, expiry_time: int, nonce: bytes) -> SealedRequest:
    payload = AESGCM(key).encrypt(nonce, request, _associated_data(token_id, sent_time, expiry_time))
    return SealedRequest(token_id=token_id, sent_time=sent_time, expiry_time=expiry_time, nonce=nonce, payload=payload)


def unseal(sealed: SealedRequest, key: bytes) -> bytes | None:
    """Decrypt a request. Returns None if it was sealed under another key, or has been altered."""
    if len(sealed.nonce) != NONCE_BYTES:
        return None
    associated = _associated_data(sealed.token_id, sealed.sent_time, sealed.expiry_time)
    try:
        return AESGCM(key).decrypt(sealed.nonce, sealed.payload, associated)
    except InvalidTag:
        return None


def _associated_data(token_id: str, sent_time: int, expiry_time: int) -> bytes:
    return f"{token_id} {sent_time} {expiry_time}".encode()
