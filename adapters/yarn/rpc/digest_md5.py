"""The server's side of DIGEST-MD5 (RFC 2831), by which a client proves that it has a token without sending it."""

import hashlib
import hmac
import re
import secrets
from base64 import b64decode, b64encode

from clew.adapters.yarn.rpc.frames import ProtocolError

REALM = "default"
_PAIR = re.compile(rb'\s*([\w-]+)=(?:"([^"]*)"|([^,]*))')


class Challenge:
    def __init__(self) -> None:
        self.nonce = b64encode(secrets.token_bytes(30))
        self.text = b'realm="%s",nonce="%s",qop="auth",charset=utf-8,algorithm=md5-sess' % (REALM.encode(), self.nonce)


class Response:
    """The client's response. Hadoop's user name is the token's identifier. It and the password are in base 64."""

    def __init__(self, challenge: Challenge, text: bytes) -> None:
        pairs = {match[1]: match[2] or match[3] or b"" for part in text.split(b",") if (match := _PAIR.match(part))}
        try:
            self._user, self._response, self._uri = pairs[b"username"], pairs[b"response"], pairs[b"digest-uri"]
            # Use the nonce that this server sent, and not the one in the response, so that a captured response cannot
            # be replayed.
            self._nonces = challenge.nonce, pairs[b"cnonce"]
            self.identifier = b64decode(self._user, validate=True)
        except (KeyError, ValueError):
            raise ProtocolError("The answer to the challenge is not DIGEST-MD5's. Use Hadoop's own client.") from None

    def proves(self, password: bytes) -> bool:
        return hmac.compare_digest(self._response, self._digest(password, b"AUTHENTICATE"))

    def server_proof(self, password: bytes) -> bytes:
        """Proves to the client that the server knows the password too."""
        return b"rspauth=" + self._digest(password, b"")

    def _digest(self, password: bytes, method: bytes) -> bytes:
        nonce, client_nonce = self._nonces
        secret = hashlib.md5(b":".join([self._user, REALM.encode(), b64encode(password)])).digest()
        session = _hash(secret, nonce, client_nonce)
        return _hash(session, nonce, b"00000001", client_nonce, b"auth", _hash(method, self._uri))


def _hash(*parts: bytes) -> bytes:
    return hashlib.md5(b":".join(parts)).hexdigest().encode()
