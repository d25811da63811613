"""The headers of calls and responses, and the messages of the connection handshake."""

from google.protobuf.message import Message

from clew.adapters.yarn.rpc.messages.schema import ProtoEnum, SInt32, UInt32, UInt64, field, message


@message
class RpcRequestHeader(Message):
    call_id: SInt32 = field(3)
    client_id: bytes = field(4)
    retry_count: SInt32 = field(5, unset=-1)


class RpcStatus(ProtoEnum):
    SUCCESS = 0
    ERROR = 1
    FATAL = 2


class RpcErrorCode(ProtoEnum):
    ERROR_APPLICATION = 1
    ERROR_NO_SUCH_METHOD = 2
    ERROR_NO_SUCH_PROTOCOL = 3
    FATAL_INVALID_RPC_HEADER = 12
    FATAL_VERSION_MISMATCH = 14
    FATAL_UNAUTHORIZED = 15


@message
class RpcResponseHeader(Message):
    call_id: UInt32 = field(1)
    status: RpcStatus = field(2)
    server_ipc_version_num: UInt32 = field(3)
    exception_class_name: str = field(4)
    error_msg: str = field(5)
    error_detail: RpcErrorCode = field(6)
    client_id: bytes = field(7)
    retry_count: SInt32 = field(8, unset=-1)


@message
class RequestHeader(Message):
    method_name: str = field(1)
    declaring_class_protocol_name: str = field(2)
    client_protocol_version: UInt64 = field(3)


@message
class UserInformation(Message):
    effective_user: str = field(1)


@message
class IpcConnectionContext(Message):
    user_info: UserInformation = field(2)


class SaslState(ProtoEnum):
    SUCCESS = 0
    NEGOTIATE = 1
    INITIATE = 2


@message
class SaslAuth(Message):
    method: str = field(1)
    mechanism: str = field(2)
    protocol: str = field(3)
    server_id: str = field(4)
    challenge: bytes = field(5)


@message
class RpcSasl(Message):
    state: SaslState = field(2)
    token: bytes = field(3)
    auths: list[SaslAuth] = field(4)
