"""Copies the submission and launch messages of Hadoop RPC into the records that `yarn.submission` builds from."""

from urllib.parse import quote

from clew.adapters.yarn.credentials import HadoopToken
from clew.adapters.yarn.local_resources import LocalResource, ResourceType
from clew.adapters.yarn.rpc import convert
from clew.adapters.yarn.rpc.credentials_reader import read_credentials
from clew.adapters.yarn.rpc.messages.applications import ApplicationSubmissionContext
from clew.adapters.yarn.rpc.messages.containers import (
    ApplicationAccessType,
    ContainerLaunchContext,
    LocalResourceType,
    StringLocalResourceMap,
)
from clew.adapters.yarn.submission import LaunchContext, SubmissionContext
from clew.adapters.yarn.writables import WritableReader
from clew.core.errors import InvalidRequestError

SHUFFLE_SERVICE = "mapreduce_shuffle"


def submission_context(message: ApplicationSubmissionContext) -> SubmissionContext:
    acls = {each.access_type: each.acl for each in message.am_container_spec.application_acls}
    # Newer clients describe the master's container with resource requests, which differ only in preferred location.
    requests = message.am_container_resource_request
    return SubmissionContext(
        application_id=convert.application_text(message.application_id),
        name=message.application_name,
        queue=message.queue,
        application_type=message.application_type,
        tags=list(message.application_tags),
        priority=message.priority.priority if message.HasField("priority") else None,
        unmanaged=message.unmanaged_am,
        master_launch=launch_context(message.am_container_spec),
        master_resource=convert.resource_of(requests[-1].capability if requests else message.resource),
        label_expression=message.node_label_expression,
        master_label_expression=next(filter(None, (each.node_label_expression for each in requests)), ""),
        max_attempts=message.max_app_attempts,
        failure_window_ms=message.attempt_failures_validity_interval,
        keep_containers=message.keep_containers_across_application_attempts,
        lifetime_seconds=next((each.timeout for each in message.application_timeouts), 0),
        reservation_id=convert.reservation_text(message.reservation_id),
        view_acl=acls.get(ApplicationAccessType.VIEW_APP, ""),
        modify_acl=acls.get(ApplicationAccessType.MODIFY_APP, ""),
    )


def launch_context(message: ContainerLaunchContext) -> LaunchContext:
    return LaunchContext(
        commands=list(message.command),
        environment={variable.key: variable.value for variable in message.environment},
        local_resources=[_local_resource(entry) for entry in message.local_resources],
        credentials=read_credentials(message.tokens),
        shuffle_secret=next(
            (_secret(each.value) for each in message.service_data if each.key == SHUFFLE_SERVICE), None
        ),
    )


def _local_resource(entry: StringLocalResourceMap) -> LocalResource:
    url = entry.value.resource
    authority = f"{url.user_info}@" * bool(url.user_info) + url.host + f":{url.port}" * (url.port > 0)
    return LocalResource(
        entry.key,
        f"{url.scheme or 'file'}://{quote(authority, safe='@:')}{quote(url.file)}",
        ResourceType[LocalResourceType(entry.value.type).name],
        entry.value.timestamp,
    )


def _secret(service_data: bytes) -> bytes:
    try:
        return HadoopToken.read(WritableReader(service_data)).password
    except EOFError:
        raise InvalidRequestError(f"The service data for {SHUFFLE_SERVICE} is not a job token.") from None
