"""Clew's tokens in Hadoop's form. The password is the token itself, and the identifier names it."""

import socket
from collections.abc import Iterable, Iterator
from contextlib import suppress

from google.protobuf.message import DecodeError

from clew.adapters.yarn.credentials import DELEGATION_KIND, MASTER_KIND, Credentials, HadoopToken
from clew.adapters.yarn.delegation_tokens import InvalidTokenError
from clew.adapters.yarn.rpc.messages.schema import M
from clew.adapters.yarn.rpc.messages.security import ClewIdentifier, Token, YARNDelegationTokenIdentifier


def user_token(token: str, owner: str, renewer: str = "") -> Token:
    shown = YARNDelegationTokenIdentifier(owner=owner, renewer=renewer).SerializeToString()
    return _wrap(token, DELEGATION_KIND, shown)


def master_token(token: str, told: int = 0) -> Token:
    return _wrap(token, MASTER_KIND.decode(), told=told)


def node_token(token: str) -> Token:
    """A master's token again, under the kind that Hadoop looks for when it calls a node."""
    return _wrap(token, "NMToken")


def credentials_file(token: str, owner: str, addresses: Iterable[tuple[str, int]]) -> bytes:
    """For HADOOP_TOKEN_FILE_LOCATION. A client offers the token only to the servers at these addresses."""
    wrapped = user_token(token, owner)
    service = ",".join(dict.fromkeys(f"{name}:{port}" for host, port in addresses for name in _names(host)))
    entry = HadoopToken(wrapped.identifier, wrapped.password, wrapped.kind.encode(), service.encode())
    return Credentials({entry.service: entry}).encode()


def read_identifier(kind: type[M], identifier: bytes) -> M:
    try:
        return kind.FromString(identifier)
    except DecodeError:
        raise InvalidTokenError from None


def _wrap(token: str, kind: str, shown: bytes = b"", told: int = 0) -> Token:
    identifier = shown + ClewIdentifier(name=token.rpartition(".")[0], told=told).SerializeToString()
    return Token(identifier=identifier, password=token.encode(), kind=kind, service="")


def _names(host: str) -> Iterator[str]:
    """Hadoop knows a server by its address, or by its name if `hadoop.security.token.service.use_ip` is off."""
    yield host
    with suppress(OSError):
        yield from socket.gethostbyname_ex(host)[2]
