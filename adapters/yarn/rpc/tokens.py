"""Wraps Clew's tokens in Hadoop's `Token` message.

The password is the whole Clew token. The identifier, which clients send in the clear, holds it without its signature.
"""

import socket
from collections.abc import Iterable, Iterator
from contextlib import suppress

from google.protobuf.message import DecodeError

from clew.adapters.yarn.credentials import DELEGATION_KIND, MASTER_KIND, HadoopCredentials, HadoopToken
from clew.adapters.yarn.delegation_tokens import InvalidTokenError
from clew.adapters.yarn.rpc.messages.schema import M
from clew.adapters.yarn.rpc.messages.security import ClewIdentifier, Token, YARNDelegationTokenIdentifier


def user_token(token: str, owner: str, renewer: str = "") -> Token:
    hadoop_fields = YARNDelegationTokenIdentifier(owner=owner, renewer=renewer).SerializeToString()
    return _wrap(token, DELEGATION_KIND, hadoop_fields)


def master_token(token: str, reported_position: int = 0) -> Token:
    return _wrap(token, MASTER_KIND.decode(), reported_position=reported_position)


def node_token(token: str) -> Token:
    """The master's own token, under the kind that Hadoop's client looks for when it calls a node."""
    return _wrap(token, "NMToken")


def credentials_file(token: str, owner: str, addresses: Iterable[tuple[str, int]]) -> bytes:
    """The file for HADOOP_TOKEN_FILE_LOCATION. A client offers the token only to the servers at these addresses."""
    wrapped = user_token(token, owner)
    service = ",".join(
        dict.fromkeys(f"{name}:{port}" for host, port in addresses for name in _host_and_addresses(host))
    )
    entry = HadoopToken(wrapped.identifier, wrapped.password, wrapped.kind.encode(), service.encode())
    return HadoopCredentials({entry.service: entry}).encode()


def read_identifier(kind: type[M], identifier: bytes) -> M:
    try:
        return kind.FromString(identifier)
    except DecodeError:
        raise InvalidTokenError from None


def _wrap(token: str, kind: str, hadoop_fields: bytes = b"", reported_position: int = 0) -> Token:
    identifier = (
        hadoop_fields
        + ClewIdentifier(name=token.rpartition(".")[0], reported_position=reported_position).SerializeToString()
    )
    return Token(identifier=identifier, password=token.encode(), kind=kind, service="")


def _host_and_addresses(host: str) -> Iterator[str]:
    """Hadoop matches a token to a server by IP address, or by name if `hadoop.security.token.service.use_ip` is off."""
    yield host
    with suppress(OSError):
        yield from socket.gethostbyname_ex(host)[2]
