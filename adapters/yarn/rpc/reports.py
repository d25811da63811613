"""Converts application and attempt reports to Hadoop's messages."""

from clew.adapters.yarn.application_fields import resource_seconds, usage_percentages, yarn_tags
from clew.adapters.yarn.labels import label_expression
from clew.adapters.yarn.lifetimes import lifetime_of
from clew.adapters.yarn.rpc import convert
from clew.adapters.yarn.rpc.calls import RpcCall
from clew.adapters.yarn.rpc.large_replies import fill_in_steps
from clew.adapters.yarn.rpc.messages import applications as wire
from clew.adapters.yarn.rpc.messages.applications import ApplicationTimeoutType
from clew.adapters.yarn.rpc.messages.records import ApplicationAttemptId, FinalApplicationStatus, Priority
from clew.adapters.yarn.rpc.messages.security import Token
from clew.core.applications.reports import HIDDEN, ApplicationReport, AttemptReport
from clew.core.applications.spec import Kind
from clew.core.ids import AttemptId
from clew.core.resources import ZERO


def application_report(
    call: RpcCall, app: ApplicationReport, now: int, master_token: Token | None = None
) -> wire.ApplicationReport:
    application_id, (expiry, remaining) = convert.application_id(app.application_id), lifetime_of(app, now)
    lifetime = wire.ApplicationTimeout(
        application_timeout_type=ApplicationTimeoutType.LIFETIME, expire_time=expiry, remaining_time=remaining
    )
    labels = label_expression(app.labels) or "<Not set>"
    return wire.ApplicationReport(
        application_id=application_id,
        user=app.user,
        queue=app.queue,
        name=app.name,
        host=app.host or HIDDEN,
        rpc_port=app.rpc_port,
        yarn_application_state=wire.YarnApplicationState[app.state],
        tracking_url=call.masters_url(app) or app.tracking_url,
        diagnostics=app.diagnostics,
        start_time=app.start_time,
        finish_time=app.finish_time,
        final_application_status=FinalApplicationStatus[app.final_status],
        app_resource_usage=_usage(call, app),
        original_tracking_url=app.original_tracking_url or HIDDEN,
        current_application_attempt_id=convert.attempt_id(app.current_attempt_id)
        if app.current_attempt_id
        else ApplicationAttemptId(application_id=application_id, attempt_id=-1),
        progress=app.progress,
        application_type=app.application_type,
        am_rm_token=master_token,
        application_tags=list(yarn_tags(app.tags)),
        log_aggregation_status=wire.LogAggregationStatus.DISABLED,
        unmanaged_application=app.kind is Kind.UNMANAGED,
        priority=Priority(priority=app.priority),
        app_node_label_expression=labels,
        am_node_label_expression=labels,
        app_timeouts=[
            wire.AppTimeoutsMap(application_timeout_type=ApplicationTimeoutType.LIFETIME, application_timeout=lifetime)
        ],
        launch_time=app.launch_time,
        submit_time=app.start_time,
    )


async def add_reports(call: RpcCall, repeated: list[wire.ApplicationReport], apps: list[ApplicationReport]) -> None:
    now = call.now
    await call.in_steps(fill_in_steps(repeated, lambda app: application_report(call, app, now), apps))


def attempt_report(call: RpcCall, attempt: AttemptReport) -> wire.ApplicationAttemptReport:
    master, application_id = attempt.master_container_id, AttemptId(attempt.attempt_id).application_id
    return wire.ApplicationAttemptReport(
        application_attempt_id=convert.attempt_id(attempt.attempt_id),
        host=attempt.host or HIDDEN,
        rpc_port=attempt.rpc_port,
        tracking_url=call.tracking_url(application_id, attempt.tracking_url, not attempt.finish_time) or HIDDEN,
        diagnostics=attempt.diagnostics,
        yarn_application_attempt_state=wire.YarnApplicationAttemptState[attempt.state],
        am_container_id=convert.container_id(master) if master else None,
        original_tracking_url=attempt.tracking_url or HIDDEN,
        start_time=attempt.start_time,
        finish_time=attempt.finish_time,
    )


def _usage(call: RpcCall, app: ApplicationReport) -> wire.ApplicationResourceUsageReport:
    usage, used = app.usage, convert.resource(app.used)
    of_queue, of_cluster = usage_percentages(call.service.server.cluster, app)
    return wire.ApplicationResourceUsageReport(
        num_used_containers=app.containers,
        num_reserved_containers=min(app.containers, 0),
        used_resources=used,
        reserved_resources=convert.resource(app.used.min(ZERO)),
        needed_resources=used,
        memory_seconds=int(usage.memory_mb_seconds),
        vcore_seconds=int(usage.vcore_seconds),
        queue_usage_percentage=of_queue,
        cluster_usage_percentage=of_cluster,
        application_resource_usage_map=[
            wire.StringLongMap(key=name, value=seconds) for name, seconds in resource_seconds(app).items()
        ],
    )
