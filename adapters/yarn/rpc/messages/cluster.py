"""The client protocol's messages for nodes and queues."""

from google.protobuf.message import Message

from clew.adapters.yarn.rpc.messages.applications import ApplicationReport
from clew.adapters.yarn.rpc.messages.records import NodeId, Resource, ResourceTypeInfo
from clew.adapters.yarn.rpc.messages.schema import Int32, Int64, ProtoEnum, UInt32, field, message


@message
class YarnClusterMetrics(Message):
    num_node_managers: Int32 = field(1)
    num_decommissioned_nms: Int32 = field(2)
    num_active_nms: Int32 = field(3)
    num_lost_nms: Int32 = field(4)
    num_unhealthy_nms: Int32 = field(5)
    num_rebooted_nms: Int32 = field(6)
    num_decommissioning_nms: Int32 = field(7)
    num_shutdown_nms: Int32 = field(8)


@message
class GetClusterMetricsResponse(Message):
    cluster_metrics: YarnClusterMetrics = field(1)


class NodeState(ProtoEnum):
    NEW = 1
    RUNNING = 2
    UNHEALTHY = 3
    DECOMMISSIONED = 4
    LOST = 5
    REBOOTED = 6
    DECOMMISSIONING = 7
    SHUTDOWN = 8


class NodeUpdateType(ProtoEnum):
    NODE_USABLE = 0
    NODE_UNUSABLE = 1
    NODE_DECOMMISSIONING = 2


@message
class NodeReport(Message):
    node_id: NodeId = field(1)
    http_address: str = field(2)
    rack_name: str = field(3)
    used: Resource = field(4)
    capability: Resource = field(5)
    num_containers: Int32 = field(6)
    node_state: NodeState = field(7)
    health_report: str = field(8)
    last_health_report_time: Int64 = field(9)
    node_labels: list[str] = field(10)
    decommissioning_timeout: UInt32 | None = field(13)
    node_update_type: NodeUpdateType | None = field(14)


@message
class GetClusterNodesRequest(Message):
    node_states: list[NodeState] = field(1)


@message
class GetClusterNodesResponse(Message):
    node_reports: list[NodeReport] = field(1)


@message
class NodeLabel(Message):
    name: str = field(1)
    is_exclusive: bool = field(2, unset=True)


@message
class GetClusterNodeLabelsResponse(Message):
    node_labels: list[NodeLabel] = field(2)


@message
class NodeIdToLabels(Message):
    node_id: NodeId = field(1)
    node_labels: list[str] = field(2)


@message
class GetNodesToLabelsResponse(Message):
    node_to_labels: list[NodeIdToLabels] = field(1)


@message
class GetLabelsToNodesRequest(Message):
    node_labels: list[str] = field(1)


@message
class LabelsToNodeIds(Message):
    node_labels: str = field(1)
    node_id: list[NodeId] = field(2)


@message
class GetLabelsToNodesResponse(Message):
    labels_to_nodes: list[LabelsToNodeIds] = field(1)


@message
class GetAllResourceTypeInfoResponse(Message):
    resource_type_info: list[ResourceTypeInfo] = field(1)


class QueueState(ProtoEnum):
    STOPPED = 1
    RUNNING = 2
    DRAINING = 3


@message
class QueueStatistics(Message):
    num_apps_submitted: Int64 = field(1)
    num_apps_running: Int64 = field(2)
    num_apps_pending: Int64 = field(3)
    num_apps_completed: Int64 = field(4)
    num_apps_killed: Int64 = field(5)
    num_apps_failed: Int64 = field(6)
    num_active_users: Int64 = field(7)
    available_memory_mb: Int64 = field(8)
    allocated_memory_mb: Int64 = field(9)
    pending_memory_mb: Int64 = field(10)
    reserved_memory_mb: Int64 = field(11)
    available_vcores: Int64 = field(12)
    allocated_vcores: Int64 = field(13)
    pending_vcores: Int64 = field(14)
    reserved_vcores: Int64 = field(15)
    allocated_containers: Int64 = field(16)
    pending_containers: Int64 = field(17)
    reserved_containers: Int64 = field(18)


@message
class QueueInfo(Message):
    queue_name: str = field(1)
    capacity: float = field(2)
    maximum_capacity: float = field(3)
    current_capacity: float = field(4)
    state: QueueState = field(5)
    child_queues: list["QueueInfo"] = field(6)
    applications: list[ApplicationReport] = field(7)
    accessible_node_labels: list[str] = field(8)
    queue_statistics: QueueStatistics = field(10)
    preemption_disabled: bool = field(11)
    weight: float = field(14)
    queue_path: str = field(15)
    max_parallel_apps: Int32 = field(16)


@message
class GetQueueInfoRequest(Message):
    queue_name: str = field(1)
    include_applications: bool = field(2)
    include_child_queues: bool = field(3)
    recursive: bool = field(4)


@message
class GetQueueInfoResponse(Message):
    queue_info: QueueInfo | None = field(1)


class QueueACL(ProtoEnum):
    SUBMIT_APPLICATIONS = 1
    ADMINISTER_QUEUE = 2


@message
class QueueUserACLInfo(Message):
    queue_name: str = field(1)
    user_acls: list[QueueACL] = field(2)


@message
class GetQueueUserAclsInfoResponse(Message):
    queue_user_acls: list[QueueUserACLInfo] = field(1)
