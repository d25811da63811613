"""An application submission context, as Clew's own submission."""

from msgspec.structs import replace

from clew.adapters.api_contract.requests import Submit
from clew.adapters.yarn.rpc import convert
from clew.adapters.yarn.rpc.launch_context import launch_for
from clew.adapters.yarn.rpc.messages.applications import ApplicationSubmissionContext
from clew.adapters.yarn.rpc.messages.containers import ApplicationAccessType
from clew.core.access.acl import NOBODY, Acl
from clew.core.applications.spec import ApplicationSpec, Kind
from clew.core.values.units import SECOND


def submission_of(context: ApplicationSubmissionContext, port: int) -> Submit:
    application_id = convert.application_text(context.application_id)
    acls = {each.access_type: Acl.parse(each.acl) for each in context.am_container_spec.application_acls}
    spec = ApplicationSpec(
        kind=Kind.UNMANAGED,
        name=context.application_name,
        queue=context.queue,
        application_type=context.application_type,
        tags=tuple(sorted(context.application_tags)),
        labels=convert.labels_of(context.node_label_expression),
        priority=context.priority.priority if context.HasField("priority") else None,
        attempts=_if_set(context.max_app_attempts),
        failure_window_ms=_if_set(context.attempt_failures_validity_interval),
        keep_containers=context.keep_containers_across_application_attempts,
        lifetime_ms=next((lifetime.timeout * SECOND for lifetime in context.application_timeouts), None),
        reservation_id=convert.reservation_text(context.reservation_id) or None,
        view_acl=acls.get(ApplicationAccessType.VIEW_APP, NOBODY),
        modify_acl=acls.get(ApplicationAccessType.MODIFY_APP, NOBODY),
    )
    if context.unmanaged_am:
        return Submit(spec, application_id=application_id)
    launch, env = launch_for(context.am_container_spec, port, master=True)
    spec = replace(spec, kind=Kind.MASTER, launch=launch, resource=convert.size_of(context.resource))
    # The newer way to size a master. Its rows differ only in where they would like it to be.
    for row in context.am_container_resource_request:
        labels = convert.labels_of(row.node_label_expression)
        spec = replace(spec, resource=convert.size_of(row.capability), labels=spec.labels or labels)
    return Submit(spec, env, application_id)


def _if_set(number: int) -> int | None:
    return number if number > 0 else None
