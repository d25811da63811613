"""The one builder of submissions: from YARN's application submission context to Clew's `Submit` request.

Each protocol copies its message into a `SubmissionContext` field by field, and interprets nothing. Every default and
every normalisation is in `build_submission`.
"""

from base64 import b64encode
from collections.abc import Mapping, Sequence

from msgspec import Struct

from clew.adapters.agent.supervision.yarn_launch import CREDENTIALS_VARIABLE, SHUFFLE_VARIABLE
from clew.adapters.api_contract.requests import Submit
from clew.adapters.web_proxy.links import proxy_path
from clew.adapters.yarn.application_fields import yarn_tags
from clew.adapters.yarn.calls import YarnCall
from clew.adapters.yarn.credentials import NO_CREDENTIALS, HadoopCredentials, master_setup, worker_setup
from clew.adapters.yarn.labels import parse_label_expression
from clew.adapters.yarn.launch_script import launch_of
from clew.adapters.yarn.local_resources import LocalResource
from clew.adapters.yarn.resources import container_size
from clew.core.access.acl import Acl
from clew.core.applications.spec import ApplicationSpec, Kind, Launch
from clew.core.resources import DEFAULT_CONTAINER, Resource
from clew.core.values.units import SECOND


class LaunchContext(Struct, frozen=True, kw_only=True):
    """YARN's `ContainerLaunchContext`, for a master or a worker."""

    commands: Sequence[str] = ()
    environment: Mapping[str, str] = {}
    local_resources: Sequence[LocalResource] = ()
    credentials: HadoopCredentials = NO_CREDENTIALS
    shuffle_secret: bytes | None = None
    """Set if the container is a MapReduce task, and so needs its node's shuffle service."""


class SubmissionContext(Struct, frozen=True, kw_only=True):
    """YARN's `ApplicationSubmissionContext`. Empty text means unset, and so does a count or duration of 0 or less."""

    application_id: str | None
    """None has the server issue one."""
    name: str
    queue: str
    application_type: str
    tags: Sequence[str]
    priority: int | None
    unmanaged: bool
    master_launch: LaunchContext
    master_resource: Resource
    label_expression: str
    master_label_expression: str
    max_attempts: int
    failure_window_ms: int
    keep_containers: bool
    lifetime_seconds: int
    reservation_id: str
    view_acl: str
    """In Hadoop's form: `user1,user2 group1,group2`."""
    modify_acl: str


def build_submission(call: YarnCall, context: SubmissionContext) -> Submit:
    labels = parse_label_expression(context.label_expression)
    if context.unmanaged:
        # The master runs outside the cluster, so all that describes its container is ignored.
        kind, resource, launch, env = Kind.UNMANAGED, DEFAULT_CONTAINER, Launch(), dict[str, str]()
    else:
        kind, resource = Kind.MASTER, container_size(context.master_resource)
        launch, env = build_launch(call, context.master_launch, master=True)
        # A Clew application has one set of labels, for its master and its workers.
        labels = labels or parse_label_expression(context.master_label_expression)
    spec = ApplicationSpec(
        kind=kind,
        launch=launch,
        resource=resource,
        # These three defaults are those of YARN's protobuf message.
        name=context.name or "N/A",
        queue=context.queue or "default",
        application_type=context.application_type or "YARN",
        tags=yarn_tags(context.tags),
        labels=labels,
        priority=context.priority,
        attempts=_if_positive(context.max_attempts),
        failure_window_ms=_if_positive(context.failure_window_ms),
        keep_containers=context.keep_containers,
        lifetime_ms=_if_positive(context.lifetime_seconds * SECOND),
        reservation_id=context.reservation_id or None,
        view_acl=Acl.parse(context.view_acl),
        modify_acl=Acl.parse(context.modify_acl),
    )
    return Submit(spec, env, context.application_id)


def build_launch(call: YarnCall, context: LaunchContext, *, master: bool) -> tuple[Launch, dict[str, str]]:
    """Return the launch, and the environment that goes with it."""
    setup = (master_setup if master else worker_setup)(context.credentials)
    if master:
        base = proxy_path("$CLEW_APPLICATION_ID") if call.service.server.settings.proxy_port else ""
        setup.append(f'export APPLICATION_WEB_PROXY_BASE="{base}" APP_SUBMIT_TIME_ENV="$(date +%s)000"')
    if call.port:
        setup.append(f"export NM_PORT={call.port} NM_HTTP_PORT=0")
    # Clients send a map in no fixed order, and a retry must build the same submission.
    local_resources = sorted(context.local_resources, key=lambda each: each.name)
    launch, env = launch_of(context.commands, context.environment, local_resources, setup)
    if any(each.is_remote for each in local_resources):
        env[CREDENTIALS_VARIABLE] = b64encode(context.credentials.encode()).decode()
    if context.shuffle_secret:
        env[SHUFFLE_VARIABLE] = context.shuffle_secret.hex()
    return launch, env


def _if_positive(number: int) -> int | None:
    return number if number > 0 else None
