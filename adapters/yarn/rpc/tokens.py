"""Wraps Clew's tokens in Hadoop's `Token` message.

The password is the whole Clew token. The identifier, which clients send in the clear, holds it without its signature.
"""

import socket
from collections.abc import Iterator, Sequence
from contextlib import suppress

from google.protobuf.message import DecodeError

from clew.adapters.yarn.credentials import DELEGATION_KIND, MASTER_KIND, HadoopCredentials, HadoopToken
from clew.adapters.yarn.delegation_tokens import InvalidTokenError
from clew.adapters.yarn.rpc.messages.schema import M
from clew.adapters.yarn.rpc.messages.security import ClewIdentifier, Token, YARNDelegationTokenIdentifier
from clew.adapters.yarn.rpc.site_files import Endpoint
from clew.adapters.yarn.writables import encode_strings


def user_token(token: str, owner: str, renewer: str = "") -> Token:
    hadoop_fields = YARNDelegationTokenIdentifier(owner=owner, renewer=renewer).SerializeToString()
    return _wrap(token, DELEGATION_KIND, hadoop_fields)


def master_token(token: str, reported_position: int = 0) -> Token:
    return _wrap(token, MASTER_KIND.decode(), reported_position=reported_position)


def node_token(token: str) -> Token:
    """The master's own token, under the kind that Hadoop's client looks for when it calls a node."""
    return _wrap(token, "NMToken")


def credentials_file(token: str, owner: str, servers: Sequence[Endpoint]) -> bytes:
    """The file for HADOOP_TOKEN_FILE_LOCATION. A client offers the token only to these servers.

    It holds the token for RPC, and again for the WebHDFS interface from which `yarn logs` reads.
    """
    wrapped = user_token(token, owner)
    service = ",".join(dict.fromkeys(name for each in servers for name in _service_names(*each.address)))
    entries = [HadoopToken(wrapped.identifier, wrapped.password, wrapped.kind.encode(), service.encode())]
    # Its format's version, its owner, no renewer or real user, and four numbers that only HDFS would read.
    identifier = b"\0" + encode_strings(owner.encode(), b"", b"") + bytes(4)
    for each in servers:
        kind = f"{each.webhdfs_scheme.upper()} delegation".encode()
        names = _service_names(each.address[0], each.web_port)
        entries += (HadoopToken(identifier, wrapped.password, kind, name.encode()) for name in names)
    return HadoopCredentials({entry.service: entry for entry in entries}).encode()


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


def _service_names(host: str, port: int) -> Iterator[str]:
    """Hadoop matches a token to a server by IP address, or by name if `hadoop.security.token.service.use_ip` is off."""
    yield f"{host}:{port}"
    with suppress(OSError):
        yield from (f"{address}:{port}" for address in socket.gethostbyname_ex(host)[2])
