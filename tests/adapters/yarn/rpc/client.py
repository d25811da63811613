"""A small RPC client, which can also send malformed frames. The Java tests check the server against Hadoop's own."""

import hashlib
import re
import socket
from base64 import b64encode
from typing import NoReturn, get_type_hints

from clew.adapters.yarn.rpc import tokens
from clew.adapters.yarn.rpc.frames import Frame, framed
from clew.adapters.yarn.rpc.messages import transport
from clew.adapters.yarn.rpc.messages.schema import Empty
from clew.adapters.yarn.rpc.methods import CLIENT_PROTOCOL, MethodTable

SERVED = MethodTable().served
PLAIN, WITH_SASL = b"hrpc\x09\x00\x00", b"hrpc\x09\x00\xdf"
CHOSEN_AUTH = {"method": "TOKEN", "mechanism": "DIGEST-MD5", "protocol": "", "server_id": "default"}
KIND_AND_OPERATION = b"\x08\x02\x10\x00"
"""Two fields of a request's header that Hadoop's server needs, and Clew's does not read."""


class RemoteError(Exception):
    """An exception from the server, as `JavaClassName: message`."""


def header(call_id):
    made = transport.RpcRequestHeader(call_id=call_id, client_id=bytes(16), retry_count=0)
    made.MergeFromString(KIND_AND_OPERATION)
    return made


def context_frame(user="ann"):
    return framed(header(-3), transport.IpcConnectionContext(user_info={"effective_user": user}))


def protocol_of(method):
    """`signalToContainer` is in two. It is taken as a master's call to a node."""
    return next((protocol for protocol, methods in reversed(SERVED.items()) if method in methods), CLIENT_PROTOCOL)


def call_frame(method, request, call_id=0, protocol=None):
    named = transport.RequestHeader(
        method_name=method, declaring_class_protocol_name=protocol or protocol_of(method), client_protocol_version=1
    )
    return framed(header(call_id), named, request)


def digest_answer(challenge, token):
    def md5(*parts):
        return hashlib.md5(b":".join(parts))

    def text(*parts):
        return md5(*parts).hexdigest().encode()

    user, nonce = b64encode(token.identifier), re.search(rb'nonce="(.*?)"', challenge)[1]
    session = text(md5(user, b"default", b64encode(token.password)).digest(), nonce, b"abc")
    response = text(session, nonce, b"00000001", b"abc", b"auth", text(b"AUTHENTICATE", b"/default"))
    fixed = b'realm="default",nc=00000001,qop=auth,cnonce="abc",digest-uri="/default"'
    return b'username="%s",nonce="%s",%s,response=%s' % (user, nonce, fixed, response)


class RpcClient:
    def __init__(self, server):
        self.socket = socket.create_connection(("127.0.0.1", server.rpc_port), timeout=60)
        self._input = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._input.close()
        self.socket.close()

    def negotiate(self):
        self.socket.sendall(WITH_SASL + framed(header(-33), transport.RpcSasl(state=transport.SaslState.NEGOTIATE)))
        return self.receive(transport.RpcSasl).auths[0].challenge

    def initiate(self, answer):
        step = transport.RpcSasl(state=transport.SaslState.INITIATE, token=answer, auths=[CHOSEN_AUTH])
        self.socket.sendall(framed(header(-33), step))
        self.receive(transport.RpcSasl)
        self.socket.sendall(framed(header(-3), transport.IpcConnectionContext()))

    def log_in(self, token):
        """Authenticate with a Clew token, or with Hadoop's `Token` message."""
        token = tokens.user_token(token, "") if isinstance(token, str) else token
        self.initiate(digest_answer(self.negotiate(), token))
        return self

    def call(self, method, **fields):
        served = SERVED[protocol_of(method)].get(method)
        self.socket.sendall(call_frame(method, served.request(**fields) if served else Empty()))
        response = get_type_hints(served.handler)["return"] if served else NoReturn
        return self.receive(Empty if response is NoReturn else response)

    def receive(self, kind=Empty):
        frame = Frame(self._input.read(int.from_bytes(self._input.read(4))))
        self.header = frame.take(transport.RpcResponseHeader)
        if self.header.status != transport.RpcStatus.SUCCESS:
            raise RemoteError(f"{self.header.exception_class_name.rpartition('.')[2]}: {self.header.error_msg}")
        return frame.take(kind)

    def rest(self):
        """Read until the server closes the connection."""
        try:
            return self._input.read()
        except ConnectionResetError:
            return b""
