"""The client protocol's messages for applications, their attempts and their containers."""

from google.protobuf.message import Message

from clew.adapters.yarn.rpc.messages.containers import ContainerLaunchContext
from clew.adapters.yarn.rpc.messages.records import (
    ApplicationAttemptId,
    ApplicationId,
    ContainerId,
    ContainerState,
    FinalApplicationStatus,
    NodeId,
    Priority,
    ReservationId,
    Resource,
    ResourceRequest,
)
from clew.adapters.yarn.rpc.messages.schema import Int32, Int64, ProtoEnum, field, message
from clew.adapters.yarn.rpc.messages.security import Token


@message
class GetNewApplicationResponse(Message):
    application_id: ApplicationId = field(1)
    maximum_capability: Resource = field(2)


class ApplicationTimeoutType(ProtoEnum):
    LIFETIME = 1


@message
class ApplicationTimeoutMap(Message):
    application_timeout_type: ApplicationTimeoutType = field(1)
    timeout: Int64 = field(2)


@message
class ApplicationSubmissionContext(Message):
    application_id: ApplicationId = field(1)
    application_name: str = field(2, unset="N/A")
    queue: str = field(3, unset="default")
    priority: Priority = field(4)
    am_container_spec: ContainerLaunchContext = field(5)
    unmanaged_am: bool = field(7)
    max_app_attempts: Int32 = field(8)
    resource: Resource = field(9)
    application_type: str = field(10, unset="YARN")
    keep_containers_across_application_attempts: bool = field(11)
    application_tags: list[str] = field(12)
    attempt_failures_validity_interval: Int64 = field(13, unset=-1)
    reservation_id: ReservationId = field(15)
    node_label_expression: str = field(16)
    am_container_resource_request: list[ResourceRequest] = field(17)
    application_timeouts: list[ApplicationTimeoutMap] = field(18)


@message
class SubmitApplicationRequest(Message):
    application_submission_context: ApplicationSubmissionContext = field(1)


class YarnApplicationState(ProtoEnum):
    NEW = 1
    NEW_SAVING = 2
    SUBMITTED = 3
    ACCEPTED = 4
    RUNNING = 5
    FINISHED = 6
    FAILED = 7
    KILLED = 8


@message
class StringLongMap(Message):
    key: str = field(1)
    value: Int64 = field(2)


@message
class ApplicationResourceUsageReport(Message):
    num_used_containers: Int32 = field(1)
    num_reserved_containers: Int32 = field(2)
    used_resources: Resource = field(3)
    reserved_resources: Resource = field(4)
    needed_resources: Resource = field(5)
    memory_seconds: Int64 = field(6)
    vcore_seconds: Int64 = field(7)
    queue_usage_percentage: float = field(8)
    cluster_usage_percentage: float = field(9)
    application_resource_usage_map: list[StringLongMap] = field(12)


@message
class ApplicationTimeout(Message):
    application_timeout_type: ApplicationTimeoutType = field(1)
    expire_time: str = field(2)
    remaining_time: Int64 = field(3)


@message
class AppTimeoutsMap(Message):
    application_timeout_type: ApplicationTimeoutType = field(1)
    application_timeout: ApplicationTimeout = field(2)


class LogAggregationStatus(ProtoEnum):
    DISABLED = 1


@message
class ApplicationReport(Message):
    application_id: ApplicationId = field(1)
    user: str = field(2)
    queue: str = field(3)
    name: str = field(4)
    host: str = field(5)
    rpc_port: Int32 = field(6)
    yarn_application_state: YarnApplicationState = field(8)
    tracking_url: str = field(9)
    diagnostics: str = field(10, unset="N/A")
    start_time: Int64 = field(11)
    finish_time: Int64 = field(12)
    final_application_status: FinalApplicationStatus = field(13)
    app_resource_usage: ApplicationResourceUsageReport = field(14)
    original_tracking_url: str = field(15)
    current_application_attempt_id: ApplicationAttemptId = field(16)
    progress: float = field(17)
    application_type: str = field(18)
    am_rm_token: Token | None = field(19)
    application_tags: list[str] = field(20)
    log_aggregation_status: LogAggregationStatus = field(21)
    unmanaged_application: bool = field(22)
    priority: Priority = field(23)
    app_node_label_expression: str = field(24)
    am_node_label_expression: str = field(25)
    app_timeouts: list[AppTimeoutsMap] = field(26)
    launch_time: Int64 = field(27)
    submit_time: Int64 = field(28)


@message
class GetApplicationReportRequest(Message):
    """Also used for getApplicationAttempts, whose request has the same fields."""

    application_id: ApplicationId = field(1)


@message
class GetApplicationReportResponse(Message):
    application_report: ApplicationReport = field(1)


class ApplicationsRequestScope(ProtoEnum):
    ALL = 0
    VIEWABLE = 1
    OWN = 2


@message
class GetApplicationsRequest(Message):
    application_types: list[str] = field(1)
    application_states: list[YarnApplicationState] = field(2)
    users: list[str] = field(3)
    queues: list[str] = field(4)
    limit: Int64 = field(5)
    start_begin: Int64 = field(6)
    start_end: Int64 = field(7)
    finish_begin: Int64 = field(8)
    finish_end: Int64 = field(9)
    application_tags: list[str] = field(10)
    scope: ApplicationsRequestScope = field(11)
    name: str = field(12)


@message
class GetApplicationsResponse(Message):
    applications: list[ApplicationReport] = field(1)


@message
class KillApplicationRequest(Message):
    application_id: ApplicationId = field(1)
    diagnostics: str = field(2)


@message
class KillApplicationResponse(Message):
    is_kill_completed: bool = field(1)


@message
class MoveApplicationAcrossQueuesRequest(Message):
    application_id: ApplicationId = field(1)
    target_queue: str = field(2)


@message
class UpdateApplicationPriorityRequest(Message):
    application_id: ApplicationId = field(1)
    application_priority: Priority = field(2)


@message
class UpdateApplicationPriorityResponse(Message):
    application_priority: Priority = field(1)


@message
class ApplicationUpdateTimeoutMap(Message):
    application_timeout_type: ApplicationTimeoutType = field(1)
    expire_time: str = field(2)


@message
class UpdateApplicationTimeoutsRequest(Message):
    application_id: ApplicationId = field(1)
    application_timeouts: list[ApplicationUpdateTimeoutMap] = field(2)


@message
class UpdateApplicationTimeoutsResponse(Message):
    application_timeouts: list[ApplicationUpdateTimeoutMap] = field(1)


class YarnApplicationAttemptState(ProtoEnum):
    NEW = 1
    SUBMITTED = 2
    SCHEDULED = 3
    ALLOCATED_SAVING = 4
    ALLOCATED = 5
    LAUNCHED = 6
    FAILED = 7
    RUNNING = 8
    FINISHING = 9
    FINISHED = 10
    KILLED = 11


@message
class ApplicationAttemptReport(Message):
    application_attempt_id: ApplicationAttemptId = field(1)
    host: str = field(2)
    rpc_port: Int32 = field(3)
    tracking_url: str = field(4)
    diagnostics: str = field(5, unset="N/A")
    yarn_application_attempt_state: YarnApplicationAttemptState = field(6)
    am_container_id: ContainerId | None = field(7)
    original_tracking_url: str = field(8)
    start_time: Int64 = field(9)
    finish_time: Int64 = field(10)


@message
class GetApplicationAttemptReportRequest(Message):
    """Also used for getContainers, whose request has the same fields."""

    application_attempt_id: ApplicationAttemptId = field(1)


@message
class GetApplicationAttemptReportResponse(Message):
    application_attempt_report: ApplicationAttemptReport = field(1)


@message
class GetApplicationAttemptsResponse(Message):
    application_attempts: list[ApplicationAttemptReport] = field(1)


@message
class ContainerReport(Message):
    container_id: ContainerId = field(1)
    resource: Resource = field(2)
    node_id: NodeId = field(3)
    priority: Priority = field(4)
    creation_time: Int64 = field(5)
    finish_time: Int64 = field(6)
    diagnostics_info: str = field(7, unset="N/A")
    log_url: str = field(8)
    container_exit_status: Int32 = field(9)
    container_state: ContainerState = field(10)
    node_http_address: str = field(11)


@message
class GetContainerReportRequest(Message):
    container_id: ContainerId = field(1)


@message
class GetContainerReportResponse(Message):
    container_report: ContainerReport = field(1)


@message
class GetContainersResponse(Message):
    containers: list[ContainerReport] = field(1)
