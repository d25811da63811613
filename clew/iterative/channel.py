"""A connection between a worker and its master, on which every message proves that its sender has the job's secret.

Each end sends a random challenge. From the two and the secret come a key for each direction, and messages are sealed
with AES-GCM under a counter. So a message that was forged, altered, replayed or reflected is never handed on.
"""

import hmac
import secrets
import socket
import struct
from itertools import count

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

MAX_MESSAGE_BYTES = 2**30
GREETING_TIMEOUT = 10.0

_CHALLENGE_BYTES = 32
_MAX_GREETING_BYTES = 256
_TAG_BYTES = 16
_LENGTH = struct.Struct("!I")
_ONE_WRITE_BYTES = 2**16
# A machine that vanishes closes no connection. These find that out in about half a minute.
_KEEPALIVE = {"TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}


class Channel:
    """A broken connection, and a peer that does not have the secret, both raise `OSError`."""

    def __init__(self, link: socket.socket, secret: bytes, *, as_master: bool) -> None:
        self._link = link
        link.settimeout(GREETING_TIMEOUT)
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEPALIVE.items():
            if hasattr(socket, name):
                link.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        own = secrets.token_bytes(_CHALLENGE_BYTES)
        link.sendall(own)
        other = self._read(_CHALLENGE_BYTES)
        challenges = own + other if as_master else other + own
        down, up = (AESGCM(hmac.digest(secret, way + challenges, "sha256")) for way in (b"to worker", b"to master"))
        self._sealer, self._opener = (down, up) if as_master else (up, down)
        self._sent, self._received = count(), count()
        self._limit = _MAX_GREETING_BYTES

    def send(self, message: bytes) -> None:
        sealed = self._sealer.encrypt(next(self._sent).to_bytes(12), message, None)
        if len(sealed) <= _ONE_WRITE_BYTES:
            self._link.sendall(_LENGTH.pack(len(sealed)) + sealed)
        else:
            self._link.sendall(_LENGTH.pack(len(sealed)))
            self._link.sendall(sealed)

    def receive(self) -> bytes:
        """The first message must be short, so that a stranger cannot take up memory."""
        (length,) = _LENGTH.unpack(self._read(_LENGTH.size))
        if length > self._limit + _TAG_BYTES:
            raise ConnectionError("the other end does not speak this protocol")
        try:
            message = self._opener.decrypt(next(self._received).to_bytes(12), self._read(length), None)
        except InvalidTag:
            raise ConnectionError("the other end does not have this job's secret") from None
        self._limit = MAX_MESSAGE_BYTES
        return message

    def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        rest = memoryview(data)
        while rest:
            if not (got := self._link.recv_into(rest)):
                raise ConnectionError("the other end closed the connection")
            rest = rest[got:]
        return data
