"""The messages that several protocols share, such as ids and resources."""

from google.protobuf.message import Message

from clew.adapters.yarn.rpc.messages.schema import Int32, Int64, ProtoEnum, field, message


@message
class ApplicationId(Message):
    id: Int32 = field(1)
    cluster_timestamp: Int64 = field(2)


@message
class ApplicationAttemptId(Message):
    application_id: ApplicationId = field(1)
    attempt_id: Int32 = field(2)


@message
class ContainerId(Message):
    app_attempt_id: ApplicationAttemptId = field(2)
    id: Int64 = field(3)


@message
class ReservationId(Message):
    id: Int64 = field(1)
    cluster_timestamp: Int64 = field(2)


@message
class NodeId(Message):
    host: str = field(1)
    port: Int32 = field(2)


@message
class Priority(Message):
    priority: Int32 = field(1)


@message
class ResourceInformation(Message):
    key: str = field(1)
    value: Int64 = field(2)


@message
class Resource(Message):
    memory: Int64 = field(1)
    virtual_cores: Int32 = field(2)
    resource_value_map: list[ResourceInformation] = field(3)


@message
class ResourceTypeInfo(Message):
    name: str = field(1)
    units: str = field(2)


@message
class ResourceRequest(Message):
    priority: Priority = field(1)
    resource_name: str = field(2)
    capability: Resource = field(3)
    num_containers: Int32 = field(4)
    relax_locality: bool = field(5, unset=True)
    node_label_expression: str = field(6)
    allocation_request_id: Int64 = field(8, unset=-1)


class FinalApplicationStatus(ProtoEnum):
    UNDEFINED = 0
    SUCCEEDED = 1
    FAILED = 2
    KILLED = 3
    ENDED = 4


class ContainerState(ProtoEnum):
    NEW = 1
    RUNNING = 2
    COMPLETE = 3


@message
class ContainerStatus(Message):
    container_id: ContainerId = field(1)
    state: ContainerState = field(2)
    diagnostics: str = field(3, unset="N/A")
    exit_status: Int32 = field(4, unset=-1000)
    capability: Resource = field(5)
