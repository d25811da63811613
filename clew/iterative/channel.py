"""An encrypted connection between a worker and its master, authenticated by the job's secret.

Each end sends a random challenge. A key for each direction is derived from both challenges and the secret, and messages
are encrypted with AES-GCM using a counter as the nonce. A forged, altered, replayed or reflected message is therefore
rejected before anything unpickles it.
"""

import hmac
import secrets
import socket
import struct
from itertools import count

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

MAX_MESSAGE_BYTES = 2**30
HANDSHAKE_TIMEOUT = 10.0

_CHALLENGE_BYTES = 32
_MAX_HANDSHAKE_BYTES = 256
_TAG_BYTES = 16
_LENGTH = struct.Struct("!I")
_ONE_WRITE_BYTES = 2**16
# A machine that loses power closes no connections. Keepalives detect that in about half a minute.
_KEEPALIVE = {"TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}


class Channel:
    """A broken connection, and a peer that does not have the secret, both raise `OSError`."""

    def __init__(self, sock: socket.socket, secret: bytes, *, as_master: bool) -> None:
        self._socket = sock
        sock.settimeout(HANDSHAKE_TIMEOUT)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEPALIVE.items():
            if hasattr(socket, name):
                sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        own = secrets.token_bytes(_CHALLENGE_BYTES)
        sock.sendall(own)
        other = self._read(_CHALLENGE_BYTES)
        challenges = own + other if as_master else other + own
        down, up = (
            AESGCM(hmac.digest(secret, direction + challenges, "sha256")) for direction in (b"to worker", b"to master")
        )
        self._encryptor, self._decryptor = (down, up) if as_master else (up, down)
        self._sent, self._received = count(), count()
        self._limit = _MAX_HANDSHAKE_BYTES

    def send(self, message: bytes) -> None:
        encrypted = self._encryptor.encrypt(next(self._sent).to_bytes(12), message, None)
        if len(encrypted) <= _ONE_WRITE_BYTES:
            self._socket.sendall(_LENGTH.pack(len(encrypted)) + encrypted)
        else:
            self._socket.sendall(_LENGTH.pack(len(encrypted)))
            self._socket.sendall(encrypted)

    def receive(self) -> bytes:
        """The first message must be short, so that an unauthenticated peer cannot use up memory."""
        (length,) = _LENGTH.unpack(self._read(_LENGTH.size))
        if length > self._limit + _TAG_BYTES:
            raise ConnectionError("the other end does not speak this protocol")
        try:
            message = self._decryptor.decrypt(next(self._received).to_bytes(12), self._read(length), None)
        except InvalidTag:
            raise ConnectionError("the other end does not have this job's secret") from None
        self._limit = MAX_MESSAGE_BYTES
        return message

    def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        rest = memoryview(data)
        while rest:
            if not (got := self._socket.recv_into(rest)):
                raise ConnectionError("the other end closed the connection")
            rest = rest[got:]
        return data
