"""Tokens, their identifiers, and the messages that get, renew and cancel them."""

from google.protobuf.message import Message

from clew.adapters.yarn.rpc.messages.records import ContainerId
from clew.adapters.yarn.rpc.messages.schema import Int64, UInt64, field, message


@message
class Token(Message):
    identifier: bytes = field(1)
    password: bytes = field(2)
    kind: str = field(3)
    service: str = field(4)


@message
class CredentialsKV(Message):
    alias: str = field(1)
    token: Token = field(2)
    secret: bytes = field(3)


@message
class Credentials(Message):
    tokens: list[CredentialsKV] = field(1)
    secrets: list[CredentialsKV] = field(2)


@message
class ContainerTokenIdentifier(Message):
    container_id: ContainerId = field(1)


@message
class GetDelegationTokenRequest(Message):
    renewer: str = field(1)


@message
class GetDelegationTokenResponse(Message):
    token: Token = field(1)


@message
class RenewDelegationTokenRequest(Message):
    """Also used for cancelDelegationToken, whose request has the same fields."""

    token: Token = field(1)


@message
class RenewDelegationTokenResponse(Message):
    new_expiry_time: UInt64 = field(1)


@message
class YARNDelegationTokenIdentifier(Message):
    owner: str = field(1)
    renewer: str = field(2)


@message
class ClewIdentifier(Message):
    """Clew's fields in a token's identifier. They follow Hadoop's, with field numbers that its clients ignore."""

    name: str = field(15)
    """Clew's token without its signature."""
    reported_position: Int64 = field(16)
    """In a master's token: the log position up to which its containers' completions had been reported to it."""
