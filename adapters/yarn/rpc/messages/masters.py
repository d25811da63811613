"""The messages of the master protocol."""

from google.protobuf.message import Message

from clew.adapters.yarn.rpc.messages.cluster import NodeReport
from clew.adapters.yarn.rpc.messages.containers import ApplicationACLMap
from clew.adapters.yarn.rpc.messages.records import (
    ContainerId,
    ContainerStatus,
    FinalApplicationStatus,
    NodeId,
    Priority,
    Resource,
    ResourceRequest,
    ResourceTypeInfo,
)
from clew.adapters.yarn.rpc.messages.schema import Int32, Int64, ProtoEnum, field, message
from clew.adapters.yarn.rpc.messages.security import Token


@message
class Container(Message):
    id: ContainerId = field(1)
    node_id: NodeId = field(2)
    node_http_address: str = field(3)
    resource: Resource = field(4)
    priority: Priority = field(5)
    container_token: Token = field(6)
    allocation_request_id: Int64 = field(8, unset=-1)
    version: Int32 = field(9)


@message
class NMToken(Message):
    node_id: NodeId = field(1)
    token: Token = field(2)


@message
class RegisterApplicationMasterRequest(Message):
    host: str = field(1)
    rpc_port: Int32 = field(2)
    tracking_url: str = field(3)


class SchedulerResourceTypes(ProtoEnum):
    MEMORY = 0
    CPU = 1


@message
class RegisterApplicationMasterResponse(Message):
    maximum_capability: Resource = field(1)
    application_acls: list[ApplicationACLMap] = field(3)
    containers_from_previous_attempts: list[Container] = field(4)
    queue: str = field(5)
    nm_tokens_from_previous_attempts: list[NMToken] = field(6)
    scheduler_resource_types: list[SchedulerResourceTypes] = field(7)
    resource_types: list[ResourceTypeInfo] = field(9)


@message
class ResourceBlacklistRequest(Message):
    blacklist_additions: list[str] = field(1)
    blacklist_removals: list[str] = field(2)


class ContainerUpdateType(ProtoEnum):
    INCREASE_RESOURCE = 0
    DECREASE_RESOURCE = 1
    PROMOTE_EXECUTION_TYPE = 2
    DEMOTE_EXECUTION_TYPE = 3


@message
class UpdateContainerRequest(Message):
    container_version: Int32 = field(1)
    container_id: ContainerId = field(2)
    update_type: ContainerUpdateType = field(3)
    capability: Resource = field(4)


@message
class SchedulingRequest(Message):
    allocation_request_id: Int64 = field(1)


@message
class AllocateRequest(Message):
    ask: list[ResourceRequest] = field(1)
    release: list[ContainerId] = field(2)
    blacklist_request: ResourceBlacklistRequest = field(3)
    response_id: Int32 = field(4)
    progress: float = field(5)
    update_requests: list[UpdateContainerRequest] = field(7)
    scheduling_requests: list[SchedulingRequest] = field(10)
    tracking_url: str = field(11)


@message
class UpdatedContainer(Message):
    update_type: ContainerUpdateType = field(1)
    container: Container = field(2)


@message
class UpdateContainerError(Message):
    reason: str = field(1)
    update_request: UpdateContainerRequest = field(2)
    current_container_version: Int32 = field(3)


@message
class PreemptionContainer(Message):
    id: ContainerId = field(1)


@message
class StrictPreemptionContract(Message):
    container: list[PreemptionContainer] = field(1)


@message
class PreemptionMessage(Message):
    strict_contract: StrictPreemptionContract = field(1)


@message
class AllocateResponse(Message):
    response_id: Int32 = field(2)
    allocated_containers: list[Container] = field(3)
    completed_container_statuses: list[ContainerStatus] = field(4)
    limit: Resource = field(5)
    updated_nodes: list[NodeReport] = field(6)
    num_cluster_nodes: Int32 = field(7)
    preempt: PreemptionMessage | None = field(8)
    nm_tokens: list[NMToken] = field(9)
    am_rm_token: Token | None = field(12)
    application_priority: Priority = field(13)
    update_errors: list[UpdateContainerError] = field(15)
    updated_containers: list[UpdatedContainer] = field(16)


@message
class FinishApplicationMasterRequest(Message):
    diagnostics: str = field(1)
    tracking_url: str = field(2)
    final_application_status: FinalApplicationStatus = field(3)


@message
class FinishApplicationMasterResponse(Message):
    is_unregistered: bool = field(1)
