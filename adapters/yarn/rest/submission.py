"""The routes that submit an application, and the JSON of their body. `yarn.submission` gives the fields a meaning."""

from msgspec import Struct, field
from starlette.responses import Response

from clew.adapters.api_contract.requests import NewApplicationId
from clew.adapters.yarn.local_resources import LocalResource, ResourceType
from clew.adapters.yarn.resources import GetLargestContainer
from clew.adapters.yarn.rest.calls import RestCall
from clew.adapters.yarn.rest.error_responses import as_bad_request
from clew.adapters.yarn.rest.json_types import Json, MapJson, ResourceJson, as_list, resource
from clew.adapters.yarn.submission import LaunchContext, SubmissionContext, build_submission
from clew.core.errors import AccessDeniedError, NotFoundError


class _LocalResourceJson(Struct):
    resource: str
    type: ResourceType = ResourceType.FILE
    timestamp: int = 0


class _CommandsJson(Struct, forbid_unknown_fields=True):
    command: list[str] | str = []


class _TagsJson(Struct, forbid_unknown_fields=True):
    tag: list[str] | str = []


class _LaunchJson(Struct, rename="kebab"):
    commands: _CommandsJson = field(default_factory=_CommandsJson)
    environment: MapJson[str | int] = field(default_factory=MapJson)
    local_resources: MapJson[_LocalResourceJson] = field(default_factory=MapJson)
    application_acls: MapJson[str] = field(default_factory=MapJson)

    def as_context(self) -> LaunchContext:
        return LaunchContext(
            commands=as_list(self.commands.command),
            environment={name: str(value) for name, value in self.environment.as_dict().items()},
            local_resources=[
                LocalResource(name, file.resource, file.type, file.timestamp)
                for name, file in self.local_resources.as_dict().items()
            ],
        )


class _SubmissionJson(Struct, rename="kebab"):
    application_id: str | None = None
    application_name: str = ""
    application_type: str = ""
    application_tags: _TagsJson = field(default_factory=_TagsJson)
    queue: str = ""
    priority: int | None = None
    am_container_spec: _LaunchJson = field(default_factory=_LaunchJson)
    resource: ResourceJson = field(default_factory=ResourceJson)
    unmanaged: bool = field(default=False, name="unmanaged-AM")
    max_app_attempts: int = 0
    attempt_failures_validity_interval: int = -1
    keep_containers_across_application_attempts: bool = False
    reservation_id: str = ""
    app_node_label_expression: str = ""
    am_container_node_label_expression: str = ""

    def as_context(self) -> SubmissionContext:
        acls = self.am_container_spec.application_acls.as_dict()
        return SubmissionContext(
            application_id=self.application_id,
            name=self.application_name,
            queue=self.queue,
            application_type=self.application_type,
            tags=as_list(self.application_tags.tag),
            priority=self.priority,
            unmanaged=self.unmanaged,
            master_launch=self.am_container_spec.as_context(),
            master_resource=self.resource.as_resource(),
            label_expression=self.app_node_label_expression,
            master_label_expression=self.am_container_node_label_expression,
            max_attempts=self.max_app_attempts,
            failure_window_ms=self.attempt_failures_validity_interval,
            keep_containers=self.keep_containers_across_application_attempts,
            # YARN's JSON has no such field. Its clients set a lifetime afterwards, at `apps/ID/timeout`.
            lifetime_seconds=0,
            reservation_id=self.reservation_id,
            view_acl=acls.get("VIEW_APP", ""),
            modify_acl=acls.get("MODIFY_APP", ""),
        )


async def new_application(call: RestCall) -> Json:
    application_id, largest = await call.send(NewApplicationId()), await call.send(GetLargestContainer())
    return {"application-id": application_id, "maximum-resource-capability": resource(largest)}


async def submit(call: RestCall) -> Response:
    context = (await call.body(_SubmissionJson, "application-submission-context")).as_context()
    with as_bad_request(NotFoundError, AccessDeniedError):
        application_id = await call.send(build_submission(call, context))
    collection = str(call.http.url.replace(query="")).rstrip("/")
    return Response(status_code=202, headers={"Location": f"{collection}/{application_id}"})
