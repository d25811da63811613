"""The container launch context, and the messages of the container management protocol."""

from google.protobuf.message import Message

from clew.adapters.yarn.rpc.messages.records import ContainerId, ContainerStatus
from clew.adapters.yarn.rpc.messages.schema import Int32, Int64, ProtoEnum, field, message
from clew.adapters.yarn.rpc.messages.security import Token


@message
class URL(Message):
    scheme: str = field(1)
    host: str = field(2)
    port: Int32 = field(3)
    file: str = field(4)
    user_info: str = field(5)


class LocalResourceType(ProtoEnum):
    ARCHIVE = 1
    FILE = 2
    PATTERN = 3


@message
class LocalResource(Message):
    resource: URL = field(1)
    timestamp: Int64 = field(3)
    type: LocalResourceType = field(4)


@message
class StringLocalResourceMap(Message):
    key: str = field(1)
    value: LocalResource = field(2)


@message
class StringStringMap(Message):
    key: str = field(1)
    value: str = field(2)


@message
class StringBytesMap(Message):
    key: str = field(1)
    value: bytes = field(2)


class ApplicationAccessType(ProtoEnum):
    VIEW_APP = 1
    MODIFY_APP = 2


@message
class ApplicationACLMap(Message):
    access_type: ApplicationAccessType = field(1)
    acl: str = field(2, unset=" ")


@message
class ContainerLaunchContext(Message):
    local_resources: list[StringLocalResourceMap] = field(1)
    tokens: bytes = field(2)
    service_data: list[StringBytesMap] = field(3)
    environment: list[StringStringMap] = field(4)
    command: list[str] = field(5)
    application_acls: list[ApplicationACLMap] = field(6)


@message
class StartContainerRequest(Message):
    container_launch_context: ContainerLaunchContext = field(1)
    container_token: Token = field(2)


@message
class StartContainersRequest(Message):
    start_container_request: list[StartContainerRequest] = field(1)


@message
class SerializedException(Message):
    message: str = field(1)
    trace: str = field(2)
    class_name: str = field(3)


@message
class ContainerExceptionMap(Message):
    container_id: ContainerId = field(1)
    exception: SerializedException = field(2)


@message
class StartContainersResponse(Message):
    services_meta_data: list[StringBytesMap] = field(1)
    succeeded_requests: list[ContainerId] = field(2)
    failed_requests: list[ContainerExceptionMap] = field(3)


@message
class StopContainersRequest(Message):
    """Also used for getContainerStatuses, whose request has the same fields."""

    container_id: list[ContainerId] = field(1)


@message
class StopContainersResponse(Message):
    """Also used for updateContainer, whose response has the same fields."""

    succeeded_requests: list[ContainerId] = field(1)
    failed_requests: list[ContainerExceptionMap] = field(2)


@message
class GetContainerStatusesResponse(Message):
    status: list[ContainerStatus] = field(1)
    failed_requests: list[ContainerExceptionMap] = field(2)


class SignalContainerCommand(ProtoEnum):
    OUTPUT_THREAD_DUMP = 1
    GRACEFUL_SHUTDOWN = 2
    FORCEFUL_SHUTDOWN = 3


@message
class SignalContainerRequest(Message):
    container_id: ContainerId = field(1)
    command: SignalContainerCommand = field(2)


@message
class ContainerUpdateRequest(Message):
    update_container_token: list[Token] = field(1)
